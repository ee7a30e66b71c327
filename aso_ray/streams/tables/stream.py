"""A table as a stream: read, shuffled if asked, cut short, thinned, and numbered."""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.kernels.randomness import derive
from aso_ray.streams.ahead import one_ahead
from aso_ray.streams.base import Position
from aso_ray.streams.chunked import ChunkedStream
from aso_ray.streams.tables.cells.pairs import PairEncoder
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats.base import Chunk
from aso_ray.streams.tables.missingness import Extent, hide, measure
from aso_ray.streams.tables.reader import Reader
from aso_ray.streams.tables.rows import Origins, Rows, first_rows, shuffle
from aso_ray.streams.tables.vocabulary import Label, Vocabulary

# Children of the seed, far from the step numbers that the methods derive their keys from.
SHUFFLE, SHUFFLED, MISSINGNESS = range(1 << 60, (1 << 60) + 3)


class Bookmark(NamedTuple):
    """How the reader stood after a block. By the time that is learned from, it has read on."""

    chunk: Chunk
    schema: dict[str, Any]
    known: tuple[int, int]
    """How many features and classes came before the block."""
    malformed_rows: int
    malformed_lines: list[int]
    """Those of the block's skipped rows."""


class TableStream(ChunkedStream):
    """The first `limit` rows, in random order if `shuffled`.

    `earlier` is a position in another table, whose task, label column, features and classes this
    one takes over. It may then lack the label column.

    A file is read a block ahead, on a thread. A live feed is not: its read may never end.
    """

    chunk: Rows
    vocabulary: Vocabulary
    """It may be ahead of the rows handed out. The one in `position` is not."""
    origins: Origins
    """Of the rows of the last `read`."""
    first_classes: list[Label]
    """Those in the table's first block."""
    absent_is_zero: bool
    """An absent entry is a zero, not a missing value."""
    _blocks: Generator[tuple[Bookmark, Rows], None, None]
    _bookmark: Bookmark

    def __init__(
        self,
        config: TableConfig,
        seed: int,
        limit: int | None = None,
        shuffled: bool = False,
        earlier: Position | None = None,
    ) -> None:
        self._config, self._seed, self._limit, self._shuffled = config, seed, limit, shuffled
        self._in_order = not (config.shuffle or shuffled)
        self._reader = reader = Reader(config, earlier["schema"] if earlier else None)
        self.live, self.repeatable = reader.file.live, not reader.file.live
        if self.live and (config.shuffle or (shuffled and limit is None)):
            reader.file.close()
            raise InputError(f"{reader.file.name} may never end, so it cannot be shuffled whole")
        self.length = min((it for it in (reader.length, limit) if it is not None), default=None)
        sparse = isinstance(reader.encoder, PairEncoder)
        # A model that has learned from LIBSVM's zeros as values is given them from then on.
        extent = earlier["extent"] if sparse and earlier else None
        self._filled_columns = Extent(*extent).columns if extent else 0
        self._thinned = config.missingness.simulated or self._filled_columns > 0
        self.absent_is_zero = sparse and not self._thinned
        self.task, self.vocabulary = reader.task, Vocabulary(reader.task, config.feature_budget)
        if earlier:
            self.vocabulary.extend(earlier["vocabulary"])
        self.has_clock, self.first_classes = bool(reader.encoder.time), reader.first_classes
        self._served: Position = {}
        """How far `serve` has learned its own journal."""
        self._extent: Extent | None = None
        if self._filled_columns and not config.missingness.simulated:
            self._extent = Extent(0, self._filled_columns)
        self._start(rows=0, line=0)

    def next_chunk(self) -> Rows | None:
        if (following := next(self._blocks, None)) is None:
            return None
        self._line = self._last_line()
        self._bookmark, block = following
        return block

    def ready(self) -> int:
        if not (rows := self.left_in_chunk()) and self._failure:
            raise self._failure
        return rows

    def read(self, count: int) -> Rows:
        pieces = []
        while count > 0 and (size := min(count, self.ready())):
            pieces += self.pieces(size)
            self._rows += size
            count -= size
        rows = Rows.concatenate(pieces)
        # Shuffling loses where in the file a row is.
        self.origins = Origins.taken_from(rows, self._reader.carried, self._in_order)
        return rows

    def position(self) -> Position:
        return {
            "rows": self._rows,
            "place": None if self.live else self._bookmark.chunk.place(self._last_line()),
            "schema": self._bookmark.schema,
            "vocabulary": self.vocabulary.to_json(*self._handed_out()),
            "extent": list(self._extent) if self._extent else None,
            "malformed_rows": self._malformed_rows(),
        } | self._served

    def seek(self, position: Position) -> None:
        """A live feed goes on with what arrives next."""
        rows, place = position["rows"], None if self.live else position["place"]
        replayed = place is not None and not self._in_order
        self._served = {key: position[key] for key in position.keys() & {"served"}}
        self._blocks.close()
        self._reader.seek(position["schema"], None if replayed else place)
        self._reader.malformed_rows += 0 if replayed else position["malformed_rows"]
        self.task = self.vocabulary.task = self._reader.task
        self.vocabulary.extend(position["vocabulary"])
        self._extent = Extent(*position["extent"]) if position["extent"] else None
        if not replayed:
            self._start(rows, place["line"] if place else 0)
            return
        # A shuffled order depends on every row, so they are all read again.
        self._start(rows=0, line=0)
        while self._rows < rows and self.ready():
            self.read(min(rows - self._rows, self.ready()))
        if rows and self.position()["place"] != place:
            raise self._reader.file.changed()

    def facts(self) -> dict[str, Any]:
        features, classes = self._handed_out()
        facts = {"task": self.task, "target": self._bookmark.schema["target"], "features": features}
        if self.task == "classification":
            facts["classes"] = classes
        if self.live or self._config.bad_rows == "skip":
            facts["malformed_rows"] = self._reader.malformed_rows
        return facts

    def close(self) -> None:
        self._blocks.close()
        self._reader.file.close()

    def _start(self, rows: int, line: int) -> None:
        super().__init__(Rows.empty())
        reader, self._rows, self._line = self._reader, rows, line
        draft, vocabulary = reader.draft, self.vocabulary
        # Labels are refused by how many classes there are, those of an earlier run included.
        draft.labels.extend(vocabulary.to_json(features=0))
        # The first `missingness.base` columns come first, as a network's base inputs do.
        base = reader.encoder.leading_features(self._config.missingness.base)
        draft.final_features(np.array(base, np.int32), vocabulary)

        blocks = reader.blocks()
        if self._in_order:
            blocks = draft.bounded(blocks)
        if self._config.shuffle:
            blocks = shuffle(blocks, derive(self._seed, SHUFFLE))
        if self._limit is not None:
            blocks = first_rows(blocks, self._limit - rows)
        if self._thinned:
            blocks = self._hide(blocks, rows)
        if self._shuffled:
            blocks = shuffle(blocks, derive(self._seed, SHUFFLED))
        marked = ((self._mark(), draft.final_rows(block, vocabulary)) for block in blocks)
        self._bookmark, self._blocks = self._mark(), marked if self.live else one_ahead(marked)

    def _mark(self) -> Bookmark:
        known = len(self.vocabulary.features), len(self.vocabulary.classes)
        reader = self._reader
        malformed = reader.malformed_rows, reader.malformed_lines
        return Bookmark(reader.file.chunk, reader.schema(), known, *malformed)

    def _last_line(self) -> int:
        lines = self.chunk.lines
        return int(lines[self.taken - 1]) if self.taken and lines is not None else self._line

    def _malformed_rows(self) -> int:
        """But for those that a resumed run will meet again."""
        ahead = [] if self.live else self._bookmark.malformed_lines
        return self._bookmark.malformed_rows - sum(line > self._last_line() for line in ahead)

    def _handed_out(self) -> tuple[int, int]:
        """How many features and classes the rows handed out so far have brought."""
        rows, (features, classes) = self.chunk[: self.taken], self._bookmark.known
        features = max(features, int(rows.features.max(initial=-1)) + 1)
        if self.task == "regression":
            return features, 0
        return features, max(classes, int(np.nanmax(rows.labels, initial=-1)) + 1)

    def _hide(self, blocks: Iterator[Rows], row: int) -> Iterator[Rows]:
        reader, config, key = self._reader, self._config, derive(self._seed, MISSINGNESS)
        extent = self._extent or measure(reader, config, self._limit, self._filled_columns)
        self._extent = extent
        if isinstance(reader.encoder, PairEncoder):
            blocks = reader.encoder.with_zeros(blocks, extent.columns)
        for block in blocks:
            yield hide(block, row, reader.draft.ordinals, config.missingness, extent, key)
            row += len(block)


open_table = TableStream
