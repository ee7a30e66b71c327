"""Saves, restores and enlarges the nested tuples of arrays that the kernels work on."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from aso_ray.plan import Arrays


def leaves(name: str, part: Any, skip: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Live views of the arrays in `part`, by dotted name. Records are seen as rows of bytes."""
    if isinstance(part, np.void):
        part = part.base
    if isinstance(part, np.ndarray):
        yield name, part.view(np.uint8).reshape(len(part), -1) if part.dtype.names else part
    elif isinstance(part, tuple):
        for field, child in zip(part._fields, part, strict=True):  # type: ignore[attr-defined]
            if field != skip:
                yield from leaves(f"{name}.{field}", child)


def fill(targets: dict[str, Any], sources: dict[str, Any]) -> None:
    """Copy each source into the leading corner of the target of its name: arrays or tensors."""
    for name, target in targets.items():
        corner = tuple(map(slice, map(min, target.shape, sources[name].shape)))
        target[corner] = sources[name][corner]


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}


def as_kernel_input(array: np.ndarray) -> np.ndarray:
    """Ray hands over read-only arrays, for which Numba would compile everything a second time."""
    return array if array.flags.carray else np.array(array, order="C")
