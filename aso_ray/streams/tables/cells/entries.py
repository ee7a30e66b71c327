"""Gathering feature values, column by column, into rows."""

from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import numpy as np
from numba import float64, int32, int64, types, void

from aso_ray.kernels.jit import jit
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Vocabulary

DRAFT_BYTES = 32 << 20
FEATURE_BYTES = 250
Item = TypeVar("Item")


class Draft:
    """Indices in the order of parsing, before rows are shuffled, hidden or found to be bad."""

    def __init__(self) -> None:
        self.labels = Vocabulary("classification")
        self.features: list[tuple[str, str | None]] = []
        """Each column, and its category as it is spelled."""
        self.ordinals: list[int] = []
        """For each feature, its column's place among the feature columns."""
        self.numbered: dict[int, int] = {}
        """A short cut from LIBSVM's indices."""
        self.clearings = self._bytes = 0
        self._indices: dict[tuple[str, str | None], int] = {}

    def index(self, ordinal: int, column: str, category: str | None = None) -> int:
        feature = column, category
        index = self._indices.setdefault(feature, len(self.features))
        if index == len(self.features):
            self.features.append(feature)
            self.ordinals.append(ordinal)
            self._bytes += FEATURE_BYTES + len(category or column)
        return index

    def bounded(self, blocks: Iterator[Item]) -> Iterator[Item]:
        """Forgets its features when they take too much room, so no block may be kept for later."""
        for block in blocks:
            yield block
            if self._bytes > DRAFT_BYTES:
                self.features, self.ordinals, self.numbered, self._indices = [], [], {}, {}
                self.clearings, self._bytes = self.clearings + 1, 0


class Entries(NamedTuple):
    """Values, NaN where missing, with the row and the draft feature of each."""

    rows: np.ndarray
    features: np.ndarray | int
    values: np.ndarray


def assemble(parts: list[Entries], labels: np.ndarray, ids: np.ndarray | None) -> Rows:
    """Within a row, entries keep the order of `parts`."""
    first_entry = np.zeros(len(labels) + 1, np.int64)
    for part in parts:
        _count(part.rows, part.values, first_entry[1:])
    np.cumsum(first_entry, out=first_entry)
    features, values = np.empty(first_entry[-1], np.int32), np.empty(first_entry[-1])
    free = first_entry[:-1].copy()
    for part in parts:
        _scatter(part.rows, np.atleast_1d(part.features), part.values, free, features, values)
    return Rows(first_entry, features, values, labels, ids)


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
