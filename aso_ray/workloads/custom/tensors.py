"""Every tensor that a user's model and loss hold: finding them, borrowing them for a run, and
following them when a pass assigns new ones in their place."""

import operator
import sys
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from aso_ray.core.errors import InputError

# Each step copies what a loss may change. Above these sizes, a container or a tensor that is no
# parameter or buffer is taken for data, which it only reads.
MOST_ITEMS, MOST_BYTES = 1000, 2**24
REGISTRIES = ("_parameters", "_buffers", "_modules")
MODULE_INTERNALS = frozenset(vars(nn.Module()))
LIBRARIES = sys.stdlib_module_names | {"numpy", "torch"}


class Attribute(str):
    """A step of a path that is taken with a dot. Any other is taken with brackets."""


Path = tuple[Any, ...]


class Place(NamedTuple):
    """Where a tensor is held."""

    root: Any
    path: Path

    @property
    def registered(self) -> bool:
        return len(self.path) > 1 and self.path[-2] in REGISTRIES

    def read(self) -> Any:
        with suppress(LookupError, AttributeError, TypeError, ValueError):
            return _follow(self.root, self.path)
        return None

    def write(self, tensor: Tensor) -> None:
        holder, step = _follow(self.root, self.path[:-1]), self.path[-1]
        if isinstance(holder, tuple):
            holder[step].data = tensor.data
        else:
            (setattr if isinstance(step, Attribute) else operator.setitem)(holder, step, tensor)


def find_places(model: nn.Module, loss: Any = None) -> dict[str, Place]:
    """By name: through attributes and containers, and a function's closure and globals."""
    places: dict[str, Place] = {}
    seen: set[int] = set()
    for name, root in ("model", model), ("loss", loss):
        waiting: deque[tuple[str, Path, Any]] = deque([(name, (), root)])
        while waiting:
            name, path, value = waiting.popleft()
            if isinstance(value, Tensor):
                if value.is_leaf:  # any other is left over from an earlier pass
                    places[name] = Place(root, path)
            elif id(value) not in seen:
                seen.add(id(value))
                for label, steps in _members(value):
                    with suppress(AttributeError, ValueError):  # such as a variable without a value
                        waiting.append((f"{name}.{label}", path + steps, _follow(value, steps)))
    return places


class Loan:
    """The user's own objects are trained, since a copy of the model would be another than the one
    that a closure or a bound method sees. They get other memory meanwhile."""

    def __init__(self, model: nn.Module, loss: Any) -> None:
        self._places = find_places(model, loss)
        self._tensors = {name: place.read() for name, place in self._places.items()}
        self._given = {name: (each.data, each.grad) for name, each in self._tensors.items()}
        self._modes = [(module, module.training) for module in model.modules()]
        self.changeable = {
            name: tensor
            for name, tensor in self._tensors.items()
            if tensor.layout == torch.strided
            and (self._places[name].registered or tensor.nbytes <= MOST_BYTES)
        }
        self._versions = {
            name: tensor._version
            for name, tensor in self._tensors.items()
            if name not in self.changeable and not tensor.is_inference()
        }
        self._homes: dict[str, Tensor] = {}
        self._empty_buffers = [
            (module, name)
            for module in model.modules()
            for name, buffer in module._buffers.items()
            if buffer is None
        ]

    def move_to(self, device: torch.device) -> None:
        """16 bits would round most steps away, so such tensors are widened."""
        for tensor in self._tensors.values():
            narrow = tensor.dtype in (torch.float16, torch.bfloat16)
            tensor.grad = None
            tensor.data = tensor.data.to(device, torch.float32 if narrow else tensor.dtype)

    def anchor(self) -> None:
        """The memory that the changeable tensors have now is where `rejoin` keeps them."""
        self._homes = {name: tensor.data for name, tensor in self.changeable.items()}

    def rejoin(self) -> None:
        """Take in what a pass assigned rather than changed in place, as `p.data = ...` and an
        RNN's `flatten_parameters` do."""
        for module, name in self._empty_buffers:
            if getattr(module, name) is not None:
                setattr(module, name, None)
                raise InputError(f"the buffer {name} is None at first: give it a tensor beforehand")
        strays = {}
        for name, home in self._homes.items():
            now = self._places[name].read()
            if not isinstance(now, Tensor) or now.shape != home.shape:
                if self._places[name].registered:
                    raise InputError(f"{name} must stay a tensor of shape {tuple(home.shape)}")
            elif now is not self._tensors[name] or now.data_ptr() != home.data_ptr():
                strays[name] = now.detach().clone()  # it may be the home of another
        for name, value in strays.items():
            self._put(name, self._homes[name].copy_(value))
        for name, version in self._versions.items():
            tensor = self._tensors[name]
            if self._places[name].read() is not tensor or tensor._version != version:
                raise InputError(
                    f"{name} changes, and is too large to be tracked unasked: make it a buffer of "
                    "the model"
                )

    def give_back(self) -> None:
        for name, (data, gradient) in self._given.items():
            self._tensors[name].grad = None
            with suppress(LookupError, AttributeError, TypeError):  # its place may be gone
                self._put(name, data)
            self._tensors[name].grad = gradient
        for module, training in self._modes:
            module.training = training

    def _put(self, name: str, data: Tensor) -> None:
        tensor, place = self._tensors[name], self._places[name]
        tensor.data = data
        if place.read() is not tensor:
            place.write(tensor)


def _follow(value: Any, path: Path) -> Any:
    for step in path:
        value = getattr(value, step) if isinstance(step, Attribute) else value[step]
    return value


def _members(value: Any) -> Iterator[tuple[Any, Path]]:
    """A label and a path for everything that `value` holds."""
    if isinstance(value, dict | list | tuple):
        if len(value) <= MOST_ITEMS:
            keys = value if isinstance(value, dict) else range(len(value))
            yield from ((key, (key,)) for key in keys if isinstance(key, str | int))
    elif isinstance(value, nn.Module):
        for registry in REGISTRIES:
            yield from (
                (key, (Attribute(registry), key)) for key, _ in getattr(value, registry).items()
            )
        yield from _attributes(*(key for key in vars(value) if key not in MODULE_INTERNALS))
        yield "forward", (Attribute("__class__"), Attribute("forward"))
    elif isinstance(value, partial):
        yield from _attributes("func", "args", "keywords")
    elif isinstance(value, MethodType):
        yield from _attributes("__self__", "__func__")
    elif isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, SimpleNamespace) or _may_hold_state(value):
        yield from _attributes(*vars(value))


def _attributes(*names: str) -> Iterator[tuple[str, Path]]:
    return ((name, (Attribute(name),)) for name in names)


def _variables(function: FunctionType) -> Iterator[tuple[str, Path]]:
    for index, name in enumerate(function.__code__.co_freevars):
        yield name, (Attribute("__closure__"), index, Attribute("cell_contents"))
    yield from _attributes("__defaults__", "__kwdefaults__")
    if not _from_library(function):
        for name in _names_in(function.__code__):
            if name in function.__globals__:
                yield name, (Attribute("__globals__"), name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _may_hold_state(value: Any) -> bool:
    data_or_code = isinstance(value, torch.utils.data.Dataset | type | ModuleType)
    return hasattr(value, "__dict__") and not data_or_code and not _from_library(type(value))


def _from_library(value: Any) -> bool:
    return str(value.__module__).partition(".")[0] in LIBRARIES
