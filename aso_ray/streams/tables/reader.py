"""From a file's cells to blocks of rows, in the file's order."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.base import Position
from aso_ray.streams.tables.cells.columns import ColumnEncoder
from aso_ray.streams.tables.cells.context import ContextEncoder
from aso_ray.streams.tables.cells.entries import assemble
from aso_ray.streams.tables.cells.kinds import SAMPLE_CELLS
from aso_ray.streams.tables.cells.labels import LabelEncoder, guess_task
from aso_ray.streams.tables.cells.numbers import Notation, guess_decimal, is_text, matches
from aso_ray.streams.tables.cells.pairs import PairEncoder
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.draft import Draft
from aso_ray.streams.tables.formats.base import Cells, TableFile
from aso_ray.streams.tables.formats.opening import open_file
from aso_ray.streams.tables.roles import assign_roles, compare_columns, known_names, rename_columns
from aso_ray.streams.tables.rows import NO_ID, Rows
from aso_ray.streams.tables.vocabulary import TaskName

MALFORMED_ROWS_LOGGED = 10
logger = logging.getLogger(__name__)


class Reader:
    """Settles how to read the table from its first block, or from an `earlier` reader's schema."""

    def __init__(self, config: TableConfig, earlier: dict[str, Any] | None = None) -> None:
        self._config = config
        self.file = _open_like(config, earlier) if earlier else open_file(config, [])
        self._skips = self.file.live or config.bad_rows == "skip"
        self.malformed_rows = 0
        self.malformed_lines: list[int] = []
        """Those of the last block."""
        try:
            if earlier:
                rename_columns(self.file, earlier)
            first = self._first_cells()
            share = self.file.share_read
            self.length = round(len(first.lines) / share) if share else None
            self._first: Cells | None = first
            self._sparse = first.pairs is not None
            if earlier:
                self._require_like(earlier)
            self._roles = assign_roles(config, self.file, first, earlier)
            self._layout = self._describe_layout(earlier or {})
            if earlier and not self._sparse and (self.file.layout.names or not self.file.live):
                compare_columns(self.file, first, self._roles, earlier)
            decimal = config.decimal or self._guess_decimal(first, earlier)
            notation = Notation(decimal, config.missing_markers)
            told = earlier or self._choose_task(first, notation) | {"is_new": True}
            self._adopt(told | {"decimal": decimal})
            self.encoder.meet(first)
            self.first_classes = self._labels.preview(first)
        except BaseException:
            self.file.close()
            raise

    def schema(self) -> dict[str, Any]:
        """All that was told from the data, which more data must not change."""
        told = {"target": self._roles.target, "task": self.task, "decimal": self._decimal}
        return told | self._layout | self._labels.state() | self.encoder.state()

    def seek(self, schema: dict[str, Any], place: Position | None) -> None:
        """Without a `place`, it stays where it is."""
        if schema["target"] != self._roles.target:
            raise self.file.changed()
        self._adopt(schema)
        if place is not None:
            self.malformed_rows = 0
            self.file.seek(place)
            self._first = None

    def blocks(self) -> Iterator[Rows]:
        """A bad row is skipped, or raises once the stream reaches it."""
        while cells := self._first or self.file.next_cells():
            self._first = None
            rows = self.rows_of(cells)
            kept = (rows.sizes > 0) | ~np.isnan(rows.labels)
            if rows.ids is not None:
                kept |= rows.ids != NO_ID
            if self._skips:
                kept &= ~np.isin(cells.lines, list(cells.faults))
                self._count_malformed(cells.faults)
            elif cells.faults:
                kept &= cells.lines < min(cells.faults)
            yield rows if kept.all() else rows.take(np.flatnonzero(kept))
            self._stop_at(cells.faults)

    def rows_of(self, cells: Cells) -> Rows:
        """All of them. The bad ones are noted in `cells.faults`."""
        entries, context = self.encoder.encode(cells), self.context
        weights = context.weights(cells)
        rows = assemble(entries, self._labels.encode(cells), context.ids(cells), cells.lines)
        rows.times, rows.keys, rows.weights = self.encoder.times, context.keys(cells), weights
        rows.cells = context.text(cells, self.carried)
        return rows

    @property
    def carried(self) -> list[str]:
        """The columns that go with a row's prediction."""
        roles = self._roles
        names = roles.id, self.encoder.time, *roles.key, *roles.carried
        return [name for name in dict.fromkeys(names) if name is not None]

    def _stop_at(self, faults: dict[int, str]) -> None:
        if faults and not self._skips:
            line, fault = min(faults.items())
            raise self.file.error(line, f"{fault}. data.bad_rows=skip passes over such rows")

    def _require_like(self, earlier: dict[str, Any]) -> None:
        name, task = self.file.name, earlier["task"]
        if self._config.task not in ("auto", task):
            raise InputError(f"data.task: the run has learned {task}, not {self._config.task}")
        if self._sparse != ("first_index" in earlier):
            raise InputError(f"{name}: either both or neither of it and the run's table are LIBSVM")

    def _describe_layout(self, earlier: dict[str, Any]) -> dict[str, Any]:
        layout, roles = self.file.layout, self._roles
        named = sorted({roles.target, *roles.ignored, *roles.categories})
        names = [*earlier.get("names", []), *layout.names, *named] if layout.names else []
        return {
            "names": list(dict.fromkeys(names)) or earlier.get("names", []),
            "header": layout.has_header or earlier.get("header", False),
            "numbered": roles.numbered,
        }

    def _adopt(self, schema: dict[str, Any]) -> None:
        self.task: TaskName = schema["task"]
        self._decimal = schema["decimal"]
        self.draft = Draft()
        notation = Notation(self._decimal, self._config.missing_markers)
        shared = self._config, self.file, self._roles, notation, self.draft, schema
        self._labels, self.context = LabelEncoder(*shared), ContextEncoder(*shared)
        self.encoder = PairEncoder(*shared) if self._sparse else ColumnEncoder(*shared)

    def _first_cells(self) -> Cells:
        while cells := self.file.next_cells():
            if len(cells.lines) and cells.columns:
                return cells
            self._stop_at(cells.faults)
            self._count_malformed(cells.faults)
        raise InputError(f"{self.file.name}: has no rows")

    def _guess_decimal(self, first: Cells, earlier: dict[str, Any] | None) -> str:
        roles = self._roles
        texts = [
            column.values[:SAMPLE_CELLS]
            for name, column in first.columns.items()
            if is_text(column.values) and name not in (roles.id, *roles.ignored, *roles.categories)
        ]
        if self._sparse or not texts:
            return "."
        text, separator = pa.concat_arrays(texts), self.file.layout.separator
        decimal, doubtful = guess_decimal(text, separator)
        if earlier and separator and (doubtful or not matches(text, r"\d[.,]\d").any()):
            return earlier["decimal"]
        if doubtful:
            raise InputError(
                f"{self.file.name}: {doubtful!r} could have a decimal mark or a thousands mark: "
                "set data.decimal to '.' or ','"
            )
        return decimal

    def _choose_task(self, first: Cells, notation: Notation) -> dict[str, Any]:
        target = self._roles.target
        labels = first.columns.get(target)
        if labels and pa.types.is_nested(labels.values.type):
            raise InputError(f"data.target: column {target!r} holds {labels.values.type}")
        if self._config.task != "auto":
            return {"task": self._config.task}
        if target in self._roles.categories:
            return {"task": "classification"}
        values = labels.values if labels else pa.nulls(0)
        where = f"{self.file.name}, column {target!r}"
        return guess_task(values, notation, self.file.live, where)

    def _count_malformed(self, faults: dict[int, str]) -> None:
        self.malformed_lines = list(faults)
        for line, fault in sorted(faults.items()):
            self.malformed_rows += 1
            if self.malformed_rows <= MALFORMED_ROWS_LOGGED:
                logger.warning("skipped %s", self.file.error(line, fault))


def _open_like(config: TableConfig, earlier: dict[str, Any]) -> TableFile:
    """A few rows say less about a header than the earlier table did."""
    hints: dict[str, Any] = {"target": earlier["target"]}
    # Format 1 does not say, but without a header it named the columns 1, 2, ...
    named = not all(name.isdecimal() and name != "0" for name in known_names(earlier))
    if not earlier.get("header", named):
        hints = {"header": bool(config.header)}
    return open_file(config.model_copy(update=hints), known_names(earlier))
