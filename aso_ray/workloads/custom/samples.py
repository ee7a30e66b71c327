"""The user's samples as rows of one structured array, which can be sliced, shipped and saved."""

import logging
import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from aso_ray.core.errors import InputError
from aso_ray.core.plan import Arrays

log = logging.getLogger(__name__)

USE_COLLATE = "To batch such samples, pass a function as `collate`"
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
    map_leaves(lambda leaf: leaves.append(as_array(leaf)), sample)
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

    def keep(self, sample: Any) -> Any:
        return map_leaves(as_array, sample)

    def pack(self, samples: list[Any], before: int) -> np.ndarray:
        block = np.empty(len(samples), self.dtype)
        fields = [self.dtype[name] for name in self.dtype.names or ()]
        for index, leaves in enumerate(map(leaves_of, samples)):
            if len(leaves) != len(fields) or not all(map(_fits, leaves, fields)):
                found = [(leaf.dtype.name, leaf.shape) for leaf in leaves]
                expected = [(field.base.name, field.shape) for field in fields]
                raise InputError(
                    f"sample {before + index + 1} has {found}; the first has {expected}. "
                    + USE_COLLATE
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

    def checksum(self, block: np.ndarray, crc: int) -> int:
        return zlib.crc32(block.tobytes(), crc)

    def to_arrays(self, block: np.ndarray) -> Arrays:
        return {name: block[name] for name in self.dtype.names or ()}

    def from_arrays(self, arrays: Arrays) -> np.ndarray:
        block = np.empty(len(next(iter(arrays.values()))), self.dtype)
        for name, values in arrays.items():
            block[name] = values
        return block


def _is_vector(sample: tuple[Any, ...] | list[Any]) -> bool:
    return isinstance(sample, list) and all(isinstance(each, int | float) for each in sample)


def _fits(leaf: np.ndarray, field: np.dtype) -> bool:
    return leaf.shape == field.shape and np.can_cast(leaf.dtype, field.base, "same_kind")


def as_array(leaf: Any) -> np.ndarray:
    if isinstance(leaf, torch.Tensor):
        leaf = (leaf.float() if leaf.dtype == torch.bfloat16 else leaf).numpy(force=True)
    array = np.array(leaf)
    if array.dtype.kind not in "biuf":
        raise InputError(
            f"a sample may hold tensors, arrays and numbers, not {type(leaf).__name__}. "
            "Text needs a function as `collate`"
        )
    return array
