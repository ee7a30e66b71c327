"""Named columns as features: numbers as they are, categories one by one, dates as cycles."""

from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells import dates
from aso_ray.streams.tables.cells.base import CellEncoder
from aso_ray.streams.tables.cells.entries import Entries
from aso_ray.streams.tables.cells.kinds import Kind, tell_kind
from aso_ray.streams.tables.cells.numbers import is_text
from aso_ray.streams.tables.cells.words import hashed_words
from aso_ray.streams.tables.formats.base import Cells, Column

MAX_KEYS = 10_000
DATED = "day_first", "month_first", "month"
NOT_A_NUMBER = "is not a finite number: see data.missing_markers, data.decimal and data.categories"
NOT_A_DATE = "is not a date or time like those above it: see data.day_first and data.categories"


class ColumnEncoder(CellEncoder):
    """A column's kind is settled by the first block in which it has a value.

    Where rows name their own columns there may be no end of them, so only the first `MAX_KEYS`
    are remembered. A cell of a later one is a number if it reads as one, and otherwise a category.
    """

    def __post_init__(self) -> None:
        self._most = self.config.features or (np.inf if self.file.layout.names else MAX_KEYS)
        columns = [it for it in self.schema.get("columns", []) if self.roles.is_feature(it[0])]
        self._ordinals = {name: ordinal for ordinal, (name, _) in enumerate(columns)}
        self._kinds: dict[str, Kind] = {name: kind for name, kind in columns if kind}
        self.time: str | None = self.roles.time or self.schema.get("time")
        self.times: np.ndarray | None = None
        """Of the block that was last encoded."""
        self._seeks_clock = self.time is None and self.schema.get("is_new", False)
        if self.config.day_first is not None:  # this table's, whatever the earlier one had
            order: Kind = "day_first" if self.config.day_first else "month_first"
            self._kinds |= {name: order for name, kind in columns if str(kind).endswith("_first")}

    @property
    def width(self) -> int:
        return len(self._ordinals)

    def state(self) -> dict[str, Any]:
        columns = [[name, self._kinds.get(name)] for name in self._ordinals]
        return {"columns": columns, "time": self.time}

    def meet(self, cells: Cells) -> None:
        """Take note of the block's new columns."""
        for name, column in cells.columns.items():
            if name in self._kinds or not self.roles.is_feature(name):
                continue
            if name not in self._ordinals and self.width < self._most:
                self._ordinals[name] = self.width
            if name in self._ordinals and (kind := self._tell_kind(name, column.values)):
                self._kinds[name] = kind
        if self._seeks_clock:
            dated = [name for name, kind in self._kinds.items() if kind in DATED]
            self.time, self._seeks_clock = dated[0] if len(dated) == 1 else None, False
        if self.time and self._kinds.get(self.time, "number") not in ("number", *DATED):
            raise InputError(f"data.time: column {self.time!r} holds neither dates nor numbers")

    def leading_features(self, columns: int) -> list[int]:
        """The features of the first columns, but for categories, which are not known ahead."""
        features = []
        for ordinal, name in enumerate(list(self._ordinals)[:columns]):
            kind = self._kinds.get(name, "category")
            if kind != "category" and kind != "mixed" and kind != "text":
                names = [name] if kind == "number" else dates.cycles(name, np.empty(0), kind)
                features += [self.draft.index(ordinal, it) for it in names]
        return features

    def encode(self, cells: Cells) -> list[Entries]:
        self.meet(cells)
        parts = []
        self.times = None if self.time is None else np.full(len(cells.lines), np.nan)
        settled = [name for name in cells.columns if name in self._kinds]
        for name in sorted(settled, key=self._ordinals.__getitem__):
            column, kind, ordinal = cells.columns[name], self._kinds[name], self._ordinals[name]
            if kind == "category" or kind == "mixed":
                parts.append(self._categories(name, column, mixed=kind == "mixed"))
                continue
            if kind == "text":
                parts.append(self._words(name, column))
                continue
            if kind == "number":
                numbers, bad = self.notation.parse(column.values)
                cells.reject(column, bad, f"column {name!r}", NOT_A_NUMBER)
                features = {name: numbers}
            else:
                numbers = self._moments(name, cells, column, kind)
                features = dates.cycles(name, numbers, kind)
            if name == self.time and self.times is not None:
                whole = dates.month_starts(column.values, numbers) if kind == "month" else numbers
                self.times[column.rows] = whole
            for feature, values in features.items():
                parts.append(Entries(column.rows, self.draft.index(ordinal, feature), values))
        if self.config.features is None and self.width >= self._most:
            parts += self._later_keys(cells)
        return parts

    def _tell_kind(self, name: str, values: pa.Array) -> Kind | None:
        where = f"{self.file.name}: column {name!r}"
        if not is_text(values) and not pa.types.is_primitive(values.type):
            raise InputError(f"{where} holds {values.type}: leave it out with data.ignore")
        if name in self.roles.categories:
            return "category"
        return tell_kind(values, self.notation, self.config.day_first, where)

    def _moments(self, name: str, cells: Cells, column: Column, kind: dates.DateKind) -> np.ndarray:
        text = column.values.cast(pa.string())
        seconds = dates.parse_moments(text, kind)
        bad = np.isnan(seconds)
        numbers, is_word = self.notation.parse(text.filter(bad))
        bad[bad] = is_word | ~np.isnan(numbers)  # The others are missing.
        cells.reject(column, bad, f"column {name!r}", NOT_A_DATE)
        return seconds

    def _categories(self, name: str, column: Column, mixed: bool) -> Entries:
        encoded = column.values.cast(pa.string()).fill_null("").dictionary_encode()
        spellings, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        features, values = np.zeros(len(spellings), np.int64), np.full(len(spellings), np.nan)
        for code, cell in enumerate(spellings):
            if not self.notation.is_missing_text(cell):
                category, values[code] = self.notation.category(cell, mixed)
                features[code] = self.draft.index(self._ordinals[name], name, category)
        return Entries(column.rows, features[codes], values[codes])

    def _words(self, name: str, column: Column) -> Entries:
        rows, slots = hashed_words(column.values.cast(pa.string()))
        used, codes = np.unique(slots, return_inverse=True)
        features = [self.draft.index(self._ordinals[name], name, f"word {it}") for it in used]
        return Entries(column.rows[rows], np.array(features, np.int64)[codes], np.ones(len(rows)))

    def _later_keys(self, cells: Cells) -> list[Entries]:
        """All at once, since a block may bring as many keys as it has rows."""
        later = {
            name: cells.columns[name]
            for name in sorted(cells.columns)
            if name not in self._ordinals and self.roles.is_feature(name)
        }
        if not later:
            return []
        names = [name for name, column in later.items() for _ in column.rows]
        rows = np.concatenate([column.rows for column in later.values()])
        text = pa.concat_arrays([column.values.cast(pa.string()) for column in later.values()])
        numbers, is_word = self.notation.parse(text)
        there = np.flatnonzero(is_word | ~np.isnan(numbers))
        features = np.zeros(len(text), np.int64)
        for cell in there:
            category = text[cell].as_py() if is_word[cell] else None
            features[cell] = self.draft.index(self.width, names[cell], category)
        ones = np.where(is_word, 1.0, np.nan)
        return [Entries(rows, features, numbers), Entries(rows, features, ones)]
