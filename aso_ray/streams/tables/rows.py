"""A block of table rows, each holding only the features that it has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from aso_ray.streams.tables.cells.spelling import stable_hash

NO_ID = -1


@dataclass(slots=True)
class Rows:
    """Compressed sparse rows: row i owns the entries from `first_entry[i]` to `first_entry[i + 1]`.

    A missing value is an absent entry. Where there are ids, a row with a label and no entries
    brings the label of the earlier row with the same id. Slices share memory: do not write to them.
    """

    first_entry: np.ndarray
    """int64[rows + 1], starting at 0."""
    features: np.ndarray
    """int32[entries]: the feature's index, given in order of first appearance in the stream."""
    values: np.ndarray
    """float64[entries], all finite."""
    labels: np.ndarray
    """float64[rows]: a class index in order of first appearance, or the number; NaN for none."""
    ids: np.ndarray | None = None
    """int64[rows]: `hash_id` of the id column, or None for a table without one."""

    @staticmethod
    def empty() -> "Rows":
        return Rows(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0))

    @staticmethod
    def concatenate(blocks: Sequence["Rows"]) -> "Rows":
        blocks = [block for block in blocks if len(block)]
        if len(blocks) <= 1:
            return blocks[0] if blocks else Rows.empty()
        ids = [block.ids for block in blocks if block.ids is not None]
        return Rows(
            first_entries(np.concatenate([block.sizes for block in blocks])),
            np.concatenate([block.features for block in blocks]),
            np.concatenate([block.values for block in blocks]),
            np.concatenate([block.labels for block in blocks]),
            np.concatenate(ids) if ids else None,
        )

    @property
    def sizes(self) -> np.ndarray:
        """How many entries each row has."""
        return np.diff(self.first_entry)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> "Rows":
        start, stop, step = rows.indices(len(self))
        if step != 1:
            return self.take(np.arange(start, stop, step))
        bounds = self.first_entry[start : max(start, stop) + 1]
        return self._select(rows, slice(bounds[0], bounds[-1]), bounds - bounds[0])

    def take(self, indices: np.ndarray | Sequence[int]) -> "Rows":
        """A copy of the rows at `indices`, which may repeat and are not negative."""
        rows = np.asarray(indices, np.int64)
        starts = self.first_entry[rows]
        sizes = self.first_entry[rows + 1] - starts
        first_entry = first_entries(sizes)
        entries = np.arange(first_entry[-1]) + np.repeat(starts - first_entry[:-1], sizes)
        return self._select(rows, entries, first_entry)

    def with_entries(self, kept: np.ndarray) -> "Rows":
        """The same rows, with only the entries where the mask `kept` is true."""
        entries = np.flatnonzero(kept)
        return self._select(slice(None), entries, np.searchsorted(entries, self.first_entry))

    def _select(
        self, rows: slice | np.ndarray, entries: slice | np.ndarray, first_entry: np.ndarray
    ) -> "Rows":
        ids = None if self.ids is None else self.ids[rows]
        features, values = self.features[entries], self.values[entries]
        return Rows(first_entry, features, values, self.labels[rows], ids)


def first_entries(sizes: np.ndarray) -> np.ndarray:
    """`Rows.first_entry` for rows with that many entries each."""
    first_entry = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=first_entry[1:])
    return first_entry


def hash_id(name: object) -> int:
    """A non-negative int64 for an id. Whole numbers stand for themselves; NO_ID for none."""
    text = "" if name is None else str(name).strip()
    if not text:
        return NO_ID
    if text.isdecimal() and len(text) < 19:
        return int(text)
    return stable_hash(text) >> 1
