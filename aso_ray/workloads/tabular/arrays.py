"""Saves, restores and enlarges the nested tuples of arrays that the kernels work on."""

from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.core.plan import Arrays


def leaves(name: str, part: Any, skip: Container[str] = ()) -> Iterator[tuple[str, np.ndarray]]:
    """Live views of the arrays in `part`, by dotted name. A record is an array of one."""
    if isinstance(part, np.void):
        part = part.base
    if isinstance(part, np.ndarray):
        yield name, part
    elif isinstance(part, tuple):
        for field, child in zip(part._fields, part, strict=True):  # type: ignore[attr-defined]
            if field not in skip:
                yield from leaves(f"{name}.{field}", child, skip)


def by_field(arrays: Arrays) -> Arrays:
    """Live views, with one for each field of a record, so that a layout is free to change."""
    views: Arrays = {}
    for name, array in arrays.items():
        fields = array.dtype.names
        views |= {f"{name}.{field}": array[field] for field in fields} if fields else {name: array}
    return views


def restore(arrays: Arrays, saved: Arrays) -> None:
    """Write a saved `by_field` into fresh arrays. What it lacks keeps its starting value."""
    targets = by_field(arrays)
    for name, source in saved.items():
        if name not in targets:
            raise InputError(f"the saved model has {name}, which this model lacks")
        if source.shape != targets[name].shape:
            raise InputError(
                f"the saved model's {name} has the shape {source.shape}, "
                f"where this model has {targets[name].shape}"
            )
        targets[name][...] = source


def fill(targets: dict[str, Any], sources: dict[str, Any]) -> None:
    """Copy each source into the leading corner of the target of its name: arrays or tensors."""
    for name, target in targets.items():
        source = sources[name]
        if getattr(target.dtype, "names", None):  # NumPy would copy records field by field.
            target, source = target.view(np.uint8), source.view(np.uint8)
        target[tuple(map(slice, source.shape))] = source


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {prefix + name: array for name, array in arrays.items()}


def unprefixed(prefix: str, arrays: Arrays) -> Arrays:
    return {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
