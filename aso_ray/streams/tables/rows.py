"""A block of table rows, each holding only the features that it has."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from aso_ray.streams.tables.cells.spelling import stable_hash

NO_ID = -1
BLOCK_ENTRIES = 1 << 19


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
    lines: np.ndarray | None = None
    """int64[rows]: the line up to which the file had to be read. Only the stream keeps these."""
    times: np.ndarray | None = None
    """float64[rows]: seconds on the table's clock, or NaN."""
    keys: np.ndarray | None = None
    """int64[rows]: a hash of the columns that name the row's series."""
    weights: np.ndarray | None = None
    """float64[rows], none negative."""
    cells: np.ndarray | None = None
    """object[rows, columns]: the text that its prediction carries. Only the stream keeps these."""

    @staticmethod
    def empty() -> "Rows":
        return Rows(np.zeros(1, np.int64), np.empty(0, np.int32), np.empty(0), np.empty(0))

    @staticmethod
    def concatenate(blocks: Sequence["Rows"]) -> "Rows":
        blocks = [block for block in blocks if len(block)]
        if len(blocks) <= 1:
            return blocks[0] if blocks else Rows.empty()
        fields = ((it.sizes, it.features, it.values, *it._by_row()) for it in blocks)
        columns = zip(*fields, strict=True)
        joined: list[Any] = [None if it[0] is None else np.concatenate(it) for it in columns]
        return Rows(first_entries(joined[0]), *joined[1:])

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
        by_row: list[Any] = [None if it is None else it[rows] for it in self._by_row()]
        return Rows(first_entry, self.features[entries], self.values[entries], *by_row)

    def _by_row(self) -> tuple[np.ndarray | None, ...]:
        return self.labels, self.ids, self.lines, self.times, self.keys, self.weights, self.cells


class Origins(NamedTuple):
    """What ties some rows' predictions to their table."""

    lines: np.ndarray | None
    cells: dict[str, np.ndarray]

    @classmethod
    def taken_from(cls, rows: Rows, names: list[str], with_lines: bool) -> "Origins":
        """The rows lose them, since no learner needs them."""
        lines, cells, rows.lines, rows.cells = rows.lines, rows.cells, None, None
        columns = {} if cells is None else dict(zip(names, cells.T, strict=True))
        return cls(lines if with_lines else None, columns)


def first_rows(blocks: Iterator[Rows], count: int) -> Iterator[Rows]:
    while count > 0 and (block := next(blocks, None)) is not None:
        yield block[:count]
        count -= len(block)


def shuffle(blocks: Iterator[Rows], key: int) -> Iterator[Rows]:
    rows = Rows.concatenate(list(blocks))
    if rows.lines is not None:
        rows.lines = np.broadcast_to(rows.lines[-1], len(rows))
    order = np.random.default_rng(key).permutation(len(rows))
    most = len(rows) // (len(rows.features) // BLOCK_ENTRIES + 1) + 1
    # Small blocks come first, since nothing is learned until one is ready.
    size = most // 8 + 1
    while len(order):
        yield rows.take(order[:size])
        order, size = order[size:], min(2 * size, most)


def first_entries(sizes: np.ndarray) -> np.ndarray:
    """`Rows.first_entry` for rows with that many entries each."""
    first_entry = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=first_entry[1:])
    return first_entry


def hash_id(name: object) -> int:
    """A non-negative int64 for an id. Whole numbers stand for themselves; NO_ID for none."""
    if name is None or not (text := str(name).strip()):
        return NO_ID
    return int(text) if text.isdecimal() and len(text) < 19 else stable_hash(text) >> 1
