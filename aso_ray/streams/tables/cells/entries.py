"""Gathering feature values, column by column, into rows."""

from typing import NamedTuple

import numpy as np
from numba import float64, int32, int64, types, void

from aso_ray.kernels.jit import jit
from aso_ray.streams.tables.rows import Rows, first_entries


class Entries(NamedTuple):
    """Values, NaN where missing, with the row and the draft feature of each."""

    rows: np.ndarray
    features: np.ndarray | int
    values: np.ndarray


def assemble(
    parts: list[Entries], labels: np.ndarray, ids: np.ndarray | None, lines: np.ndarray | None
) -> Rows:
    """Within a row, entries keep the order of `parts`."""
    sizes = np.zeros(len(labels), np.int64)
    for part in parts:
        _count(part.rows, part.values, sizes)
    first_entry = first_entries(sizes)
    features, values = np.empty(first_entry[-1], np.int32), np.empty(first_entry[-1])
    free = first_entry[:-1].copy()
    for part in parts:
        _scatter(part.rows, np.atleast_1d(part.features), part.values, free, features, values)
    return Rows(first_entry, features, values, labels, ids, lines)


# With signatures, the kernels are loaded at start-up, once for Arrow's read-only arrays and ours.
_INTS, _FLOATS = (types.Array(kind, 1, "C", readonly=True) for kind in (int64, float64))


@jit(void(_INTS, _FLOATS, int64[::1]), nogil=True)
def _count(rows: np.ndarray, values: np.ndarray, sizes: np.ndarray) -> None:
    for cell in range(len(rows)):
        sizes[rows[cell]] += not np.isnan(values[cell])


@jit(void(_INTS, _INTS, _FLOATS, int64[::1], int32[::1], float64[::1]), nogil=True)
def _scatter(
    rows: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    free: np.ndarray,
    out_features: np.ndarray,
    out_values: np.ndarray,
) -> None:
    """`features` holds one index for each cell, or one for all."""
    for cell in range(len(rows)):
        if not np.isnan(values[cell]):
            entry = free[rows[cell]]
            free[rows[cell]] += 1
            out_features[entry] = features[min(cell, len(features) - 1)]
            out_values[entry] = values[cell]
