"""LIBSVM's indices as features."""

from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells.base import CellEncoder
from aso_ray.streams.tables.cells.entries import Entries, assemble
from aso_ray.streams.tables.formats.base import Cells
from aso_ray.streams.tables.rows import BLOCK_ENTRIES, Rows

MAX_FILLED = 1_000_000


class PairEncoder(CellEncoder):
    """Indices count from 1, or from 0 where the first block has that index."""

    time = times = None

    def __post_init__(self) -> None:
        config = self.config
        for key in "categories", "id", "time", "key", "weight", "carry":
            if getattr(config, key):
                raise InputError(f"data.{key}: a LIBSVM file has only numbers and labels")
        if not all(str(column).isdecimal() for column in config.ignore):
            raise InputError("data.ignore: the features of a LIBSVM file go by their index")
        self._most, self._ignored = config.features, [int(column) for column in config.ignore]
        self._first_index: int | None = self.schema.get("first_index")
        self.width = config.features or 0

    def state(self) -> dict[str, Any]:
        return {"first_index": self._first_index}

    def meet(self, cells: Cells) -> None:
        assert cells.pairs is not None
        indices, _ = cells.pairs
        if self._first_index is None:
            self._first_index = int(indices.min(initial=1))
        if self._most is None:
            self.width = max(self.width, int(indices.max(initial=0)) - self._first_index + 1)

    def leading_features(self, columns: int) -> list[int]:
        columns = min(columns, self._most or columns)
        if columns > MAX_FILLED:
            raise InputError(
                f"data.missingness: cannot fill in the zeros of {columns:,} features: "
                f"keep at most {MAX_FILLED:,} with data.features"
            )
        indices = np.arange(columns) + (self._first_index or 0)
        return self._features_of(indices[~np.isin(indices, self._ignored)]).tolist()

    def encode(self, cells: Cells) -> list[Entries]:
        self.meet(cells)
        assert cells.pairs is not None
        indices, column = cells.pairs
        values, bad = self.notation.parse(column.values)
        kept = (indices < (self._first_index or 0) + self.width) & ~np.isin(indices, self._ignored)
        cells.reject(column, bad & kept, "a feature", "is not a finite number")
        if kept.all():
            return [Entries(column.rows, self._features_of(indices), values)]
        return [Entries(column.rows[kept], self._features_of(indices[kept]), values[kept])]

    def with_zeros(self, blocks: Iterator[Rows], width: int) -> Iterator[Rows]:
        """Each row with an entry for each of the first `width` columns, which makes blocks huge."""
        step = BLOCK_ENTRIES // max(width, 1) + 1
        for block in blocks:
            for start in range(0, len(block), step):
                yield self._fill_zeros(block[start : start + step], width)

    def _fill_zeros(self, rows: Rows, width: int) -> Rows:
        leading = np.array(self.leading_features(width), np.int64)
        slot_of = np.full(len(self.draft.features), -1)
        slot_of[leading] = np.arange(len(leading))
        owners, slots = np.repeat(np.arange(len(rows)), rows.sizes), slot_of[rows.features]
        inside = slots >= 0
        dense = np.zeros((len(rows), len(leading)))
        dense[owners[inside], slots[inside]] = rows.values[inside]
        every_row = np.repeat(np.arange(len(rows)), len(leading))
        filled = Entries(every_row, np.tile(leading, len(rows)), dense.ravel())
        others = owners[~inside], rows.features[~inside].astype(np.int64), rows.values[~inside]
        return assemble([filled, Entries(*others)], rows.labels, rows.ids, rows.lines)

    def _features_of(self, indices: np.ndarray) -> np.ndarray:
        encoded = pa.array(indices).dictionary_encode()
        distinct = encoded.dictionary.to_numpy()
        known = self.draft.numbered
        features = np.array(list(map(known.get, distinct.tolist(), repeat(-1))), np.int64)
        first, new = self._first_index or 0, np.flatnonzero(features < 0)
        for place, index in zip(new.tolist(), distinct[new].tolist(), strict=True):
            features[place] = known[index] = self.draft.index(index - first, str(index))
        return features[encoded.indices.to_numpy()]
