"""The user's samples as rows of one structured array, which can be sliced, shipped and saved."""

import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch

from aso_ray.errors import InputError
from aso_ray.streams.base import Position, Stream

SKIP_SAMPLES = 1024


def map_leaves(change: Callable[[Any], Any], sample: Any) -> Any:
    """A sample is a tensor, an array or a number, or tuples, lists and dicts of them."""
    if isinstance(sample, Mapping):
        return {key: map_leaves(change, sample[key]) for key in sorted(sample, key=str)}
    if isinstance(sample, tuple | list) and not _is_vector(sample):
        parts = [map_leaves(change, part) for part in sample]
        return type(sample)(*parts) if hasattr(sample, "_fields") else tuple(parts)  # type: ignore[arg-type]
    return change(sample)


def leaves_of(sample: Any) -> tuple[np.ndarray, ...]:
    leaves: list[np.ndarray] = []
    map_leaves(lambda leaf: leaves.append(_as_array(leaf)), sample)
    return tuple(leaves)


class SampleForm:
    """The nesting, shapes and types of the first sample, which every other must share."""

    def __init__(self, first: Any) -> None:
        self.dtype = np.dtype([("", leaf.dtype, leaf.shape) for leaf in leaves_of(first)])
        names = iter(self.dtype.names or ())
        self._nesting = map_leaves(lambda _: next(names), first)

    def pack(self, samples: list[Any], before: int) -> np.ndarray:
        block = np.empty(len(samples), self.dtype)
        fields = [self.dtype[name] for name in self.dtype.names or ()]
        for index, leaves in enumerate(map(leaves_of, samples)):
            if len(leaves) != len(fields) or not all(map(_fits, leaves, fields)):
                found = [(leaf.dtype.name, leaf.shape) for leaf in leaves]
                expected = [(field.base.name, field.shape) for field in fields]
                raise InputError(
                    f"sample {before + index + 1} has {found}; the first has {expected}"
                )
            block[index] = leaves
        return block

    def unpack(self, block: np.ndarray, to_tensor: Callable[[np.ndarray], Any]) -> Any:
        """One batch, nested like a sample."""
        return map_leaves(lambda name: to_tensor(block[name].copy()), self._nesting)


class IterableStream(Stream):
    """An iterable cannot seek, so a resumed run reads past what it has seen, and checks it."""

    def __init__(self, samples: Iterator[Any], form: SampleForm, length: int | None) -> None:
        self._samples, self._form, self.length = samples, form, length
        self._read = self._crc = 0

    def read(self, count: int) -> np.ndarray:
        # Copied as they come, since a generator may hand out one buffer again and again.
        samples = [map_leaves(_as_array, each) for each in itertools.islice(self._samples, count)]
        block = self._form.pack(samples, self._read)
        self._read, self._crc = self._read + len(block), zlib.crc32(block.tobytes(), self._crc)
        return block

    def position(self) -> Position:
        return {"read": self._read, "crc32": self._crc}

    def seek(self, position: Position) -> None:
        while len(self.read(min(SKIP_SAMPLES, position["read"] - self._read))):
            pass
        if self.position() != position:
            raise InputError(
                f"the first {position['read']:,} samples are not those that the run read"
            )


def peek(samples: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
    """The first sample, and all of them."""
    iterator = iter(samples)
    for first in iterator:
        return first, itertools.chain([first], iterator)
    raise InputError("there are no samples")


def _is_vector(sample: tuple[Any, ...] | list[Any]) -> bool:
    return isinstance(sample, list) and all(isinstance(each, int | float) for each in sample)


def _fits(leaf: np.ndarray, field: np.dtype) -> bool:
    return leaf.shape == field.shape and np.can_cast(leaf.dtype, field.base, "same_kind")


def _as_array(leaf: Any) -> np.ndarray:
    if isinstance(leaf, torch.Tensor):
        leaf = (leaf.float() if leaf.is_floating_point() else leaf).numpy(force=True)
    array = np.asarray(leaf)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"a sample may hold tensors, arrays and numbers, not {type(leaf).__name__}"
        )
    return array.astype(np.float32 if array.dtype.kind == "f" else array.dtype)
