"""The user's samples as rows of one structured array, which can be sliced, shipped and saved."""

import itertools
import logging
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, IterableDataset

from aso_ray.core.errors import InputError, RunStopped
from aso_ray.streams.base import Position, Stream

log = logging.getLogger(__name__)

SKIP_SAMPLES = 1024
# From here on, float32 cannot tell whole numbers apart.
COARSE_FLOAT32 = 2**24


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

    def __init__(self, first: Any, floats: type[np.floating]) -> None:
        self.dtype = np.dtype(
            [
                ("", floats if leaf.dtype.kind == "f" else leaf.dtype, leaf.shape)
                for leaf in leaves_of(first)
            ]
        )
        self._watch_rounding = floats is np.float32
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
        if self._watch_rounding:
            self._warn_of_rounding(samples, block)
        return block

    def _warn_of_rounding(self, samples: list[Any], block: np.ndarray) -> None:
        for place, name in enumerate(self.dtype.names or ()):
            kept = block[name]
            if kept.dtype.kind == "f" and (abs(kept) > COARSE_FLOAT32).any():
                given = np.stack([leaves_of(sample)[place] for sample in samples])
                if (error := np.abs(given - kept)[np.isfinite(given)].max(initial=0)) >= 1:
                    log.warning(
                        "The model is float32, which moves a sample's values by up to %g. If that "
                        "matters, subtract their offset first, or pass model.double()",
                        error,
                    )
                    self._watch_rounding = False
                    return

    def unpack(self, block: np.ndarray, to_tensor: Callable[[np.ndarray], Any]) -> Any:
        """One batch, nested like a sample."""
        return map_leaves(lambda name: to_tensor(block[name].copy()), self._nesting)


class IterableStream(Stream):
    """An iterable cannot seek, so a resumed run reads past what it has seen, and checks it."""

    def __init__(self, samples: Iterator[Any], form: SampleForm, length: int | None) -> None:
        self._samples, self._form, self.length = samples, form, length
        self._read = self._crc = 0
        self._taken: list[Any] = []
        self._failure: Exception | None = None

    def ready(self) -> int:
        self._take(1)
        return sys.maxsize if self._taken or self._failure else 0

    def read(self, count: int) -> np.ndarray:
        self._take(count)
        if self._failure and not self._taken:
            raise self._failure
        samples, self._taken = self._taken[:count], self._taken[count:]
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

    def _take(self, count: int) -> None:
        """Copied as they come, since a generator may hand out one buffer again and again."""
        missing = 0 if self._failure else max(count - len(self._taken), 0)
        try:
            for sample in itertools.islice(self._samples, missing):
                self._taken.append(map_leaves(_as_array, sample))
        except Exception as error:  # raised once the samples before it are handed out
            self._failure = error
        except KeyboardInterrupt:  # a second Ctrl-C, on a generator that stays silent
            self._failure = RunStopped("stopped")


def single_samples(source: Iterable[Any]) -> Iterator[Any]:
    """A DataLoader's batches are taken apart, since the method draws its own."""
    # The flag of a loader and of its iterator alike, which is off under batch_size=None.
    if not getattr(source, "_auto_collation", False):
        yield from source
        return
    for batch in source:
        arrays = map_leaves(_as_array, batch)
        sizes = {leaf.shape[:1] for leaf in leaves_of(arrays)}
        if len(sizes) != 1 or sizes == {()}:
            raise InputError(
                "the DataLoader's batches must have their samples along the first axis of every "
                "tensor. Otherwise pass its dataset"
            )
        for index in range(sizes.pop()[0]):
            yield map_leaves(itemgetter(index), arrays)


def count_samples(source: Iterable[Any]) -> int | None:
    with suppress(TypeError):  # a loader has `len` even where its dataset has none
        if isinstance(source, DataLoader) and source.batch_size is not None:
            unindexed = isinstance(source.dataset, IterableDataset)
            count = len(source.dataset if unindexed else source.sampler)  # type: ignore[arg-type]
            return count - count % source.batch_size if source.drop_last else count
        if isinstance(source, Sized) and not getattr(source, "_auto_collation", False):
            return len(source)
    return None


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
        leaf = (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy(force=True)
    array = np.array(leaf)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"a sample may hold tensors, arrays and numbers, not {type(leaf).__name__}"
        )
    return array
