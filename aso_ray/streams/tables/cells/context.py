"""What a row has besides its features and its label: an id, a series, a weight, cells to carry."""

import numpy as np
import pyarrow as pa

from aso_ray.streams.tables.cells.base import CellEncoder
from aso_ray.streams.tables.cells.spelling import fold, stable_hash
from aso_ray.streams.tables.formats.base import Cells
from aso_ray.streams.tables.rows import NO_ID, hash_id

# Odd, so that the order of a key's columns counts and no bit is lost.
KEY_MULTIPLIER = 1_000_003


class ContextEncoder(CellEncoder):
    def ids(self, cells: Cells) -> np.ndarray | None:
        if self.roles.id is None:
            return None
        ids = np.full(len(cells.lines), NO_ID, np.int64)
        if column := cells.columns.get(self.roles.id):
            ids[column.rows] = [hash_id(name) for name in column.values.to_pylist()]
        return ids

    def keys(self, cells: Cells) -> np.ndarray | None:
        """Spellings of one name are one series, as they are one category."""
        if not self.roles.key:
            return None
        keys = np.zeros(len(cells.lines), np.int64)
        for name in self.roles.key:
            keys *= KEY_MULTIPLIER
            if column := cells.columns.get(name):
                encoded = _as_written(cells, name).fill_null("").dictionary_encode()
                names = map(fold, encoded.dictionary.to_pylist())
                hashes = np.array([stable_hash(it) >> 1 if it else 0 for it in names], np.int64)
                keys[column.rows] += hashes[encoded.indices.to_numpy()]
        return keys

    def weights(self, cells: Cells) -> np.ndarray | None:
        """A row without one counts once."""
        if (name := self.roles.weight) is None:
            return None
        weights = np.ones(len(cells.lines))
        if column := cells.columns.get(name):
            numbers, bad = self.notation.parse(column.values, finite=True)
            cells.reject(column, bad | (numbers < 0), f"the weight {name!r}", "is not 0 or more")
            weights[column.rows] = np.nan_to_num(numbers, nan=1)
        return weights

    def text(self, cells: Cells, names: list[str]) -> np.ndarray | None:
        if not names:
            return None
        text = np.full((len(cells.lines), len(names)), None)
        for place, name in enumerate(names):
            if column := cells.columns.get(name):
                text[column.rows, place] = _as_written(cells, name).to_numpy(zero_copy_only=False)
        return text


def _as_written(cells: Cells, name: str) -> pa.Array:
    values = cells.columns[name].values
    if cells.as_written and values.null_count:
        return cells.as_written(name)
    return values.cast(pa.string())
