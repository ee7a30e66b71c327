"""Passing a nest of arrays to a kernel as one pointer.

Numba examines and unpacks each array at each call, which for a whole model takes several times as
long as learning a row. With KernelArgs that is done once.
"""

from typing import Any, Generic, TypeVar

import numpy as np
from numba import types
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from aso_ray.kernels.compiled import kernel

Value = TypeVar("Value")
ROOM = 8192


class KernelArgs(Generic[Value]):
    """Keeps `value` alive. A kernel gets it back with `unpack`, and changes its arrays in place."""

    def __init__(self, value: Value) -> None:
        self.value = value
        self._memory = np.empty(ROOM, np.uint8)
        self._numba_type_, self.address = _pack(value, self._memory)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy's arrays lie elsewhere."""
        return KernelArgs, (self.value,)


def as_kernel_input(array: np.ndarray) -> np.ndarray:
    """Ray hands over read-only arrays, for which Numba would compile everything a second time."""
    return array if array.flags.carray else np.array(array, order="C")


class _ArgsType(types.Type):
    def __init__(self, inner: types.Type) -> None:
        self.inner = inner
        super().__init__(f"KernelArgs({inner})")

    @property
    def key(self) -> types.Type:
        return self.inner


register_model(_ArgsType)(models.OpaqueModel)


@unbox(_ArgsType)
def _unbox(kind: _ArgsType, args: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(args, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


@box(_ArgsType)
def _box(kind: _ArgsType, pointer: Any, c: Any) -> Any:
    """Python gets the type, since it knows the address."""
    return c.pyapi.unserialize(c.pyapi.serialize_object(kind))


@intrinsic
def _write(typing: Any, value: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        layout = context.get_value_type(value)
        assert context.get_abi_sizeof(layout) <= ROOM
        builder.store(arguments[0], builder.inttoptr(arguments[1], layout.as_pointer()))
        return builder.inttoptr(arguments[1], context.get_dummy_type())

    return _ArgsType(value)(value, address), lower


@intrinsic
def _read(typing: Any, args: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        layout = context.get_value_type(args.inner)
        return builder.load(builder.bitcast(arguments[0], layout.as_pointer()))

    return args.inner(args), lower


unpack: Any = _read


@kernel
def _pack(value: Any, memory: np.ndarray) -> tuple[_ArgsType, int]:
    return _write(value, memory.ctypes.data), memory.ctypes.data  # type: ignore[call-arg]
