"""Passing a nest of arrays to a kernel as one pointer.

Numba examines and unpacks each array at each call, which for a whole model takes several times as
long as learning a row. A Pinned has that done once.
"""

from typing import Any, Generic, TypeVar

import numpy as np
from numba import types
from numba.extending import NativeValue, box, intrinsic, models, register_model, unbox

from aso_ray.kernels.compiled import kernel

Value = TypeVar("Value")
ROOM = 8192


class Pinned(Generic[Value]):
    """Keeps `value` alive. A kernel gets it back with `unpin`, and changes its arrays in place."""

    def __init__(self, value: Value) -> None:
        self.value = value
        self._memory = np.empty(ROOM, np.uint8)
        self._numba_type_, self.address = _pin(value, self._memory)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy's arrays lie elsewhere."""
        return Pinned, (self.value,)


class _PinnedType(types.Type):
    def __init__(self, inner: types.Type) -> None:
        self.inner = inner
        super().__init__(f"Pinned({inner})")

    @property
    def key(self) -> types.Type:
        return self.inner


register_model(_PinnedType)(models.OpaqueModel)


@unbox(_PinnedType)
def _unbox(kind: _PinnedType, pinned: Any, c: Any) -> NativeValue:
    address = c.pyapi.object_getattr_string(pinned, "address")
    pointer = c.pyapi.long_as_voidptr(address)
    c.pyapi.decref(address)
    return NativeValue(pointer)


@box(_PinnedType)
def _box(kind: _PinnedType, pointer: Any, c: Any) -> Any:
    """Python gets the type, since it knows the address."""
    return c.pyapi.unserialize(c.pyapi.serialize_object(kind))


@intrinsic
def _write(typing: Any, value: Any, address: Any) -> Any:
    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        layout = context.get_value_type(value)
        assert context.get_abi_sizeof(layout) <= ROOM
        builder.store(arguments[0], builder.inttoptr(arguments[1], layout.as_pointer()))
        return builder.inttoptr(arguments[1], context.get_dummy_type())

    return _PinnedType(value)(value, address), lower


@intrinsic
def _read(typing: Any, pinned: Any) -> Any:
    if pinned == types.none:
        return pinned(pinned), lambda context, *_: context.get_dummy_value()

    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        layout = context.get_value_type(pinned.inner)
        return builder.load(builder.bitcast(arguments[0], layout.as_pointer()))

    return pinned.inner(pinned), lower


unpin: Any = _read


@kernel
def _pin(value: Any, memory: np.ndarray) -> tuple[_PinnedType, int]:
    return _write(value, memory.ctypes.data), memory.ctypes.data  # type: ignore[call-arg]
