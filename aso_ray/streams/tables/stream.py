"""A table as a stream: read, shuffled if asked, cut short, thinned, and numbered."""

import math
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.kernels.randomness import derive
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.tables.ahead import one_ahead
from aso_ray.streams.tables.cells.pairs import PairEncoder
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats.source import Places
from aso_ray.streams.tables.missingness import Extent, hide
from aso_ray.streams.tables.numbering import Numbering
from aso_ray.streams.tables.reader import Block, Reader
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Task, Vocabulary

BLOCK_ENTRIES = 1 << 19
# Children of the seed, far from the step numbers that the methods derive their keys from.
SHUFFLE, SHUFFLED, MISSINGNESS = range(1 << 60, (1 << 60) + 3)


def open_table(
    config: TableConfig,
    seed: int,
    limit: int | None = None,
    shuffled: bool = False,
    earlier: Position | None = None,
) -> "TableStream":
    """The first `limit` rows, in random order if `shuffled`.

    `earlier` is a position in another table, whose task, label column, features and classes this
    one takes over. It may then lack the label column.
    """
    return TableStream(config, seed, limit, shuffled, earlier)


class Bookmark(NamedTuple):
    """How the reader stood after a block. By the time that is learned from, it has read on."""

    places: Places
    schema: dict[str, Any]
    known: tuple[int, int]
    """How many features and classes came before the block."""
    malformed_rows: int
    malformed_lines: list[int]
    """Those of the block's skipped rows."""


class TableStream(Stream):
    """A file is read a block ahead, on a thread. A live feed is not: its read may never end."""

    vocabulary: Vocabulary
    """It may be ahead of the rows handed out. The one in `position` is not."""
    base_features: list[int]
    """The features of the first `missingness.base` columns, categories aside."""
    absent_is_zero: bool
    """An absent entry is a zero, not a missing value."""
    _blocks: Generator[tuple[Block, Bookmark], None, None]
    _bookmark: Bookmark
    _numbering: Numbering
    _block: Block
    _cursor: int
    _ended: bool
    _lines_read: list[np.ndarray]

    def __init__(
        self,
        config: TableConfig,
        seed: int,
        limit: int | None,
        shuffled: bool,
        earlier: Position | None,
    ) -> None:
        self._config, self._seed, self._limit, self._shuffled = config, seed, limit, shuffled
        self._reader = reader = Reader(config, earlier and earlier["schema"])
        self.live = reader.source.live
        if self.live and (config.shuffle or (shuffled and limit is None)):
            reader.source.close()
            raise InputError(f"{reader.source.name} may never end, so it cannot be shuffled whole")
        self.length = min((it for it in (reader.length, limit) if it is not None), default=None)
        sparse = isinstance(reader.encoder, PairEncoder)
        # A model that has learned from LIBSVM's zeros as values is given them from then on.
        extent = earlier["extent"] if sparse and earlier else None
        self._filled_columns = Extent(*extent).columns if extent else 0
        self._thinned = config.missingness.simulated or self._filled_columns > 0
        self.absent_is_zero = sparse and not self._thinned
        self.vocabulary = Vocabulary(reader.task, config.feature_budget)
        if earlier:
            self.vocabulary.extend(earlier["vocabulary"])
        self._extent: Extent | None = None
        if self._filled_columns and not config.missingness.simulated:
            self._extent = Extent(0, self._filled_columns)
        self._failure: Exception | None = None
        self._start(rows=0, line=0)

    @property
    def task(self) -> Task:
        return self.vocabulary.task

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self._cursor == len(self._block.rows) and not self._ended:
            if time.monotonic() >= deadline:
                return False
            try:
                block, self._bookmark = next(self._blocks)
            except StopIteration:
                self._ended = True
            except Exception as error:  # kept for `ready`, since a generator raises once
                self._ended, self._failure = True, error
            else:
                self._line = self._last_line()
                self._block, self._cursor = block, 0
        return True

    def ready(self) -> int:
        self.wait(math.inf)
        if not (rows := len(self._block.rows) - self._cursor) and self._failure:
            raise self._failure
        return rows

    def read(self, count: int) -> Rows:
        parts, self._lines_read = [], []
        while count > 0 and (size := min(count, self.ready())):
            parts.append(self._block.rows[self._cursor : self._cursor + size])
            self._lines_read.append(self._block.lines[self._cursor : self._cursor + size])
            self._cursor += size
            self._rows += size
            count -= size
        return parts[0] if len(parts) == 1 else Rows.concatenate(parts)

    def lines_read(self) -> np.ndarray | None:
        """Where in the file each row of the last `read` is. Shuffling loses that."""
        if self._config.shuffle or self._shuffled:
            return None
        return np.concatenate(self._lines_read)

    def position(self) -> Position:
        return {
            "rows": self._rows,
            "place": None if self.live else self._bookmark.places(self._last_line()),
            "schema": self._bookmark.schema,
            "vocabulary": self.vocabulary.to_json(*self._handed_out()),
            "extent": self._extent and list(self._extent),
            "malformed_rows": self._malformed_rows(),
        }

    def seek(self, position: Position) -> None:
        """A live feed goes on with what arrives next."""
        rows, place = position["rows"], None if self.live else position["place"]
        replayed = place is not None and (self._config.shuffle or self._shuffled)
        self._blocks.close()
        self._reader.seek(position["schema"], None if replayed else place)
        self._reader.malformed_rows += 0 if replayed else position["malformed_rows"]
        self.vocabulary.task = self._reader.task
        self.vocabulary.extend(position["vocabulary"])
        self._extent = position["extent"] and Extent(*position["extent"])
        if not replayed:
            self._start(rows, place["line"] if place else 0)
            return
        # A shuffled order depends on every row, so they are all read again.
        self._start(rows=0, line=0)
        while self._rows < rows and self.ready():
            self.read(min(rows - self._rows, self.ready()))
        if rows and self.position()["place"] != place:
            raise self._reader.source.changed()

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
        self._reader.source.close()

    def _start(self, rows: int, line: int) -> None:
        reader = self._reader
        self._rows, self._line, self._ended = rows, line, False
        self._numbering = Numbering(reader.draft, self.vocabulary)
        base = reader.encoder.leading_features(self._config.missingness.base)
        self.base_features = self._numbering.features(np.array(base, np.int32)).tolist()
        self._block, self._cursor = Block(Rows.empty(), np.empty(0, np.int64)), 0

        blocks = reader.blocks()
        if not (self._config.shuffle or self._shuffled):
            blocks = reader.draft.bounded(blocks)
        if self._config.shuffle:
            blocks = _shuffle(blocks, derive(self._seed, SHUFFLE))
        if self._limit is not None:
            blocks = _first_rows(blocks, self._limit - rows)
        if self._thinned:
            blocks = self._hide(blocks, rows)
        if self._shuffled:
            blocks = _shuffle(blocks, derive(self._seed, SHUFFLED))
        marked = self._number(blocks)
        self._bookmark, self._blocks = self._mark(), marked if self.live else one_ahead(marked)

    def _mark(self) -> Bookmark:
        known = len(self.vocabulary.features), len(self.vocabulary.classes)
        reader = self._reader
        malformed = reader.malformed_rows, reader.malformed_lines
        return Bookmark(reader.source.places(), reader.schema(), known, *malformed)

    def _number(self, blocks: Iterator[Block]) -> Generator[tuple[Block, Bookmark], None, None]:
        for rows, lines in blocks:
            bookmark = self._mark()
            yield Block(self._numbering.rows(rows), lines), bookmark

    def _last_line(self) -> int:
        return int(self._block.lines[self._cursor - 1]) if self._cursor else self._line

    def _malformed_rows(self) -> int:
        """But for those that a resumed run will meet again."""
        ahead = [] if self.live else self._bookmark.malformed_lines
        return self._bookmark.malformed_rows - sum(line > self._last_line() for line in ahead)

    def _handed_out(self) -> tuple[int, int]:
        """How many features and classes the rows handed out so far have brought."""
        rows, (features, classes) = self._block.rows[: self._cursor], self._bookmark.known
        features = max(features, int(rows.features.max(initial=-1)) + 1)
        if self.task == "regression":
            return features, 0
        return features, max(classes, int(np.nanmax(rows.labels, initial=-1)) + 1)

    def _hide(self, blocks: Iterator[Block], row: int) -> Iterator[Block]:
        reader, key = self._reader, derive(self._seed, MISSINGNESS)
        extent = self._extent = self._extent or self._measure()
        for block in blocks:
            pieces: Iterator[Block] = iter([block])
            if isinstance(reader.encoder, PairEncoder):
                pieces = _with_zeros(block, reader.encoder, extent.columns)
            for rows, lines in pieces:
                ordinals = np.array(reader.draft.ordinals, np.int64)
                yield Block(hide(rows, row, ordinals, self._config.missingness, extent, key), lines)
                row += len(rows)

    def _measure(self) -> Extent:
        """Reads the table once more, if a pattern needs its length or LIBSVM's width is unknown."""
        config, encoder = self._config, self._reader.encoder
        needs_rows = config.missingness.pattern != "random"
        needs_columns = isinstance(encoder, PairEncoder) and config.features is None
        if self.live and needs_rows and self._limit is None:
            raise InputError("data.missingness.pattern: on a live feed it needs max_samples")
        if self.live or not (needs_rows or needs_columns):
            return Extent(self._limit or 0, max(encoder.width, self._filled_columns))
        survey = Reader(config, self._reader.schema())
        with closing(survey.source):
            blocks = survey.draft.bounded(survey.blocks())
            if self._limit is not None and not config.shuffle:
                blocks = _first_rows(blocks, self._limit)
            rows = sum(len(block.rows) for block in blocks)
        return Extent(
            min(rows, self._limit or rows), max(survey.encoder.width, self._filled_columns)
        )


def _first_rows(blocks: Iterator[Block], count: int) -> Iterator[Block]:
    while count > 0 and (block := next(blocks, None)):
        yield block.cut(0, count)
        count -= len(block.rows)


def _shuffle(blocks: Iterator[Block], key: int) -> Iterator[Block]:
    held = [block for block in blocks if len(block.rows)]
    if not held:
        return
    last_line = held[-1].lines[-1]
    rows = Rows.concatenate([block.rows for block in held])
    del held
    order = np.random.default_rng(key).permutation(len(rows))
    most = len(rows) // (len(rows.features) // BLOCK_ENTRIES + 1) + 1
    # Small blocks come first, since nothing is learned until one is ready.
    size = most // 8 + 1
    while len(order):
        chosen, order, size = order[:size], order[size:], min(2 * size, most)
        yield Block(rows.take(chosen), np.full(len(chosen), last_line))


def _with_zeros(block: Block, encoder: PairEncoder, width: int) -> Iterator[Block]:
    """In pieces, since a block of sparse rows may be huge once filled."""
    step = BLOCK_ENTRIES // max(width, 1) + 1
    for start in range(0, len(block.rows), step):
        rows, lines = block.cut(start, start + step)
        yield Block(encoder.fill_zeros(rows, width), lines)
