"""Samples of any shapes, each kept as one string of bytes, for a function that collates them."""

import copy
import json
import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aso_ray.core.errors import InputError
from aso_ray.core.plan import Arrays

Collate = Callable[[list[Any]], Any]
# Python's header of a string of bytes, and the pointer to it.
OVERHEAD_BYTES = 48


class RaggedForm:
    """A block is an array of objects, so a slot takes only what its present sample needs.

    A sample is a line of JSON and then its arrays. Pickle would let a checkpoint run code.
    """

    dtype = np.dtype(object)

    def __init__(self, collate: Collate) -> None:
        self._collate = collate
        self._classes: dict[str, Any] = {}
        self.sealed = False
        """Actors have their copy, which learns of no more named tuples and dataclasses."""

    def keep(self, sample: Any) -> bytes:
        data = bytearray()
        line = json.dumps(self._describe(sample, data), separators=(",", ":"))
        return line.encode() + b"\n" + data

    def restore(self, kept: bytes) -> Any:
        line, _, data = kept.partition(b"\n")
        return json.loads(line, object_hook=lambda entry: self._build(data, *entry.popitem()))

    def pack(self, samples: list[bytes], before: int = 0) -> np.ndarray:
        return np.array(samples, object)

    def unpack(self, block: np.ndarray) -> Any:
        return self._collate([self.restore(kept) for kept in block])

    def checksum(self, block: np.ndarray, crc: int) -> int:
        return zlib.crc32(b"".join(block), crc)

    def to_arrays(self, block: np.ndarray) -> Arrays:
        sizes = np.array([len(kept) for kept in block], np.int64)
        return {"bytes": np.frombuffer(b"".join(block), np.uint8), "sizes": sizes}

    def from_arrays(self, arrays: Arrays) -> np.ndarray:
        parts = np.split(arrays["bytes"], arrays["sizes"].cumsum())[:-1]
        return self.pack([part.tobytes() for part in parts])

    def _describe(self, value: Any, data: bytearray) -> Any:
        """What JSON lacks becomes an object with one key, which says what it is."""
        if isinstance(value, Tensor) and value.layout == torch.strided:
            array = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
            return {"tensor": self._describe(array, data)}
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcmMSU":
            start = len(data)
            data += value.tobytes()
            kind = "array" if isinstance(value, np.ndarray) else "number"
            return {kind: [value.dtype.str, value.shape, start]}
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, list):
            return [self._describe(each, data) for each in value]
        if isinstance(value, Mapping):
            return {"dict": [self._describe([*pair], data) for pair in value.items()]}
        if is_dataclass(value):
            members = {field.name: getattr(value, field.name) for field in fields(value)}
            return {"dataclass": [self._name(type(value)), self._describe(members, data)]}
        if isinstance(value, tuple):
            parts = self._describe([*value], data)
            named = hasattr(value, "_fields")
            return {"named": [self._name(type(value)), parts]} if named else {"tuple": parts}
        raise InputError(
            f"a sample may hold tensors, arrays, numbers and text, not {type(value).__name__}"
        )

    def _name(self, kind: type) -> str:
        name = kind.__qualname__
        if self.sealed and name not in self._classes:
            raise InputError(f"a sample holds a {name}, and those of the first batch do not")
        self._classes.setdefault(name, kind)
        return name

    def _build(self, data: bytes, kind: str, content: Any) -> Any:
        match kind:
            case "array" | "number":
                dtype, shape, start = content
                array = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape).copy()
                return array if kind == "array" else array[()]
            case "tensor":
                return torch.from_numpy(content)
            case "bytes":
                return bytes.fromhex(content)
            case "named":
                return self._classes[content[0]]._make(content[1])
            case "dataclass":
                return _with_fields(self._classes[content[0]], content[1])
        return dict(content) if kind == "dict" else tuple(content)


def storable(sample: Any) -> bool:
    try:
        RaggedForm(list).keep(sample)
    except InputError:
        return False
    return True


def map_arrays(change: Callable[[Any], Any], value: Any) -> Any:
    """Nested as it is. `change` gets arrays, and all that has a `to`: tensors, PackedSequences."""
    if isinstance(value, np.ndarray) or callable(getattr(value, "to", None)):
        return change(value)
    if isinstance(value, Mapping):
        made = copy.copy(value) if isinstance(value, dict) else {}
        for key, each in value.items():
            made[key] = map_arrays(change, each)
        return made
    if isinstance(value, tuple | list):
        parts = [map_arrays(change, each) for each in value]
        return getattr(value, "_make", type(value))(parts)
    if is_dataclass(value):
        members = {field.name: getattr(value, field.name) for field in fields(value)}
        return _with_fields(type(value), map_arrays(change, members))
    return value


def _with_fields(kind: type, members: dict[str, Any]) -> Any:
    """Without `__init__`, which has already had its effect on them."""
    made: Any = object.__new__(kind)
    for name, value in members.items():
        object.__setattr__(made, name, value)
    return made
