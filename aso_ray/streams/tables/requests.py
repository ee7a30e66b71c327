"""Rows that come in requests, as a stream. A request is taken whole or not at all, and is on disk
before any of it is learned."""

import json
import os
import queue
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.streams.base import Position
from aso_ray.streams.chunked import ChunkedStream
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats.dicts import RowSource
from aso_ray.streams.tables.formats.text import Lines
from aso_ray.streams.tables.reader import Reader
from aso_ray.streams.tables.roles import known_names
from aso_ray.streams.tables.rows import NO_ID, Origins, Rows
from aso_ray.streams.tables.vocabulary import Vocabulary

POLL_SECONDS = 0.05


class UnknownId(InputError):
    """A label's row is not waiting for it."""


class Request(NamedTuple):
    records: list[dict[str, Any]]
    labelled: bool
    """Each record must bring a label. Otherwise none may."""
    answer: Future[Any]


class _Columns(RowSource):
    """One empty row, from which a reader takes the run's way of reading."""

    name: Literal["served"] = "served"  # type: ignore[assignment]
    columns: list[str]

    def rows(self) -> Iterable[Mapping[str, Any]]:
        return [dict.fromkeys(self.columns)]


class RequestStream(ChunkedStream):
    """It goes on from a table's `position`, which it keeps for when that table is resumed.

    The journal has a line for each request, and those after the position are read first.
    """

    live = repeatable = True
    chunk: Rows
    origins: Origins
    knows: Callable[[int], bool]
    """Whether the learner has a row with that id."""

    def __init__(self, data: TableConfig, position: Position, journal: Path) -> None:
        super().__init__(Rows.empty())
        schema, self._position = position["schema"], position
        names, given = known_names(schema), str(data.id)
        spelled = (name for name in names if name.casefold() == given.casefold())
        self._id = schema.get("numbered", {}).get(given) or next(spelled, given)
        source = _Columns(columns=[*names, self._id])
        self._reader = Reader(data.model_copy(update={"source": source, "decimal": "."}), schema)
        self._reader.file.close()
        self.task = self._reader.task
        self.vocabulary = Vocabulary(self.task, data.feature_budget)
        self.vocabulary.extend(position["vocabulary"])
        self._take_back(self._reader.schema())

        self.waiting: queue.Queue[Request | Callable[[], None]] = queue.Queue()
        """A function is called between two requests."""
        self.answer: Future[Any] | None = None
        """Of the request that is being read, unless that comes from the journal."""
        self._journal = journal.open("a+b", buffering=0)
        self._start, self._skipped = position.get("served", (0, 0))
        self._end = self._journal.seek(self._start)
        *lines, _torn = self._journal.read().split(b"\n")
        self._unlearned = deque(lines)
        self._journal.truncate(self._start + sum(len(line) + 1 for line in lines))

    def next_chunk(self) -> Rows:
        self.answer = None
        if self._unlearned:
            line = self._unlearned.popleft()
            rows = self._parsed(json.loads(line))
        else:
            self._start, self._skipped = self._end, 0
            try:
                request = self.waiting.get(timeout=POLL_SECONDS)
            except queue.Empty:
                return Rows.empty()
            if not isinstance(request, Request):
                request()
                return Rows.empty()
            if not request.answer.set_running_or_notify_cancel():
                return Rows.empty()
            schema = self._reader.schema()
            try:
                rows, line = self._accepted(request)
            except (InputError, OSError) as error:
                self._take_back(schema)
                request.answer.set_exception(error)
                return Rows.empty()
            self.answer = request.answer
        self._skipped *= self._start == self._end
        self._start, self._end = self._end, self._end + len(line) + 1
        rows = self._reader.draft.final_rows(rows, self.vocabulary)
        self._reader.draft.trim()
        return rows[self._skipped :]

    def ready(self) -> int:
        return self.left_in_chunk()

    def read(self, count: int) -> Rows:
        [rows] = self.pieces(min(count, self.ready()))
        self.origins = Origins.taken_from(rows, self._reader.carried, with_lines=False)
        return rows

    def position(self) -> Position:
        decimal = self._position["schema"]["decimal"]  # that of the table's own file
        return self._position | {
            "schema": self._reader.schema() | {"decimal": decimal},
            "vocabulary": self.vocabulary.to_json(),
            "served": [self._start, self._skipped + self.taken],
        }

    def seek(self, position: Position) -> None:
        """It was made there."""

    def facts(self) -> dict[str, Any]:
        target, vocabulary = self._reader.schema()["target"], self.vocabulary
        facts = {"task": self.task, "target": target, "features": len(vocabulary.features)}
        return facts | ({"classes": len(vocabulary.classes)} if vocabulary.classes else {})

    def close(self) -> None:
        self._journal.close()

    def _accepted(self, request: Request) -> tuple[Rows, bytes]:
        """A row that has no id is given one, so that its label can follow."""
        records = [
            record | {self._id: f"r{self._end}-{place}"} if record.get(self._id) is None else record
            for place, record in enumerate(request.records)
        ]
        rows = self._parsed(records)
        self._check(rows, request.labelled)
        line = json.dumps(records, separators=(",", ":")).encode()
        try:
            if self._journal.write(line + b"\n") <= len(line):
                raise OSError("the disk is full")
            os.fsync(self._journal.fileno())
        except OSError:
            with suppress(OSError):
                self._journal.truncate(self._end)
            raise
        return rows, line

    def _parsed(self, records: list[dict[str, Any]]) -> Rows:
        lines = "".join(json.dumps(record) + "\n" for record in records)
        cells = self._reader.file.split(Lines(lines.encode(), 0, 0))
        rows = self._reader.rows_of(cells)
        if cells.faults:
            raise InputError("row {}: {}".format(*min(cells.faults.items())))
        return rows

    def _check(self, rows: Rows, labelled: bool) -> None:
        assert rows.ids is not None
        target, entered = self._reader.schema()["target"], set()
        facts = zip(rows.ids.tolist(), rows.sizes.tolist(), np.isnan(rows.labels), strict=True)
        for number, (name, size, unlabelled) in enumerate(facts, start=1):
            if unlabelled == labelled:
                fault = "has no" if labelled else "is for /learn, since it has the"
                raise InputError(f"row {number}: {fault} label {target!r}")
            if name == NO_ID or not (size or labelled):
                raise InputError(f"row {number}: has no {'id' if size else 'feature'}")
            if size:
                entered.add(name)
            elif name not in entered and not self.knows(name):
                raise UnknownId(f"row {number}: no row with that {self._id!r} is waiting")

    def _take_back(self, schema: dict[str, Any]) -> None:
        """Forget the columns and classes that a refused request has brought."""
        self._reader.seek(schema, None)
        self._reader.draft.labels.extend(self.vocabulary.to_json(features=0))
