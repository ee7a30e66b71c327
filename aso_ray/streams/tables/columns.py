"""Named columns as features: numbers as they are, categories one by one, dates as cycles."""

import re
from collections import Counter
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from aso_ray.errors import InputError
from aso_ray.streams.tables import dates
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.entries import Draft, Entries
from aso_ray.streams.tables.numbers import Notation, is_text, to_floats
from aso_ray.streams.tables.roles import Roles
from aso_ray.streams.tables.source import Cells, Column

Kind = Literal["number", "category"] | dates.DateKind

SAMPLE_CELLS = 1000
MAX_NUMBERLIKE_CATEGORIES = 100
NOT_A_NUMBER = "is not a finite number: see data.missing_markers, data.decimal and data.categories"


class ColumnEncoder:
    """A column's kind is settled by the first block in which it has a value."""

    def __init__(
        self, config: TableConfig, roles: Roles, notation: Notation, draft: Draft, file: str
    ) -> None:
        self._config, self._roles, self._notation = config, roles, notation
        self._draft, self._file = draft, file
        self._ordinals: dict[str, int] = {}
        self._kinds: dict[str, Kind] = {}
        self._numberlike: Counter[str] = Counter()
        self._worded: Counter[str] = Counter()

    @property
    def width(self) -> int:
        return len(self._ordinals)

    def state(self) -> dict[str, Any]:
        return {"columns": [[name, self._kinds.get(name)] for name in self._ordinals]}

    def restore(self, state: dict[str, Any]) -> None:
        columns = [it for it in state.get("columns", []) if self._roles.is_feature(it[0])]
        self._ordinals = {name: ordinal for ordinal, (name, _) in enumerate(columns)}
        self._kinds = {name: kind for name, kind in columns if kind}

    def meet(self, cells: Cells) -> None:
        """Take note of the block's new columns."""
        for name, column in cells.columns.items():
            if name in self._kinds or not self._roles.is_feature(name):
                continue
            if name not in self._ordinals and self.width != self._config.features:
                self._ordinals[name] = self.width
            if name in self._ordinals and (kind := self._tell_kind(name, column.values)):
                self._kinds[name] = kind

    def leading_features(self, columns: int) -> list[int]:
        """The features of the first columns, but for categories, which are not known ahead."""
        names = [name for name in list(self._ordinals)[:columns] if name in self._kinds]
        return [feature for name in names for feature in self._fixed_features(name)]

    def encode(self, cells: Cells) -> list[Entries]:
        self.meet(cells)
        parts = []
        for name in sorted(cells.columns.keys() & self._kinds, key=self._ordinals.__getitem__):
            column, kind = cells.columns[name], self._kinds[name]
            if kind == "category":
                parts.append(self._categories(name, column))
                continue
            if kind == "number":
                numbers, bad = self._notation.parse(column.values)
                cells.reject(column, bad, f"column {name!r}", NOT_A_NUMBER)
                arrays = [numbers]
            else:
                arrays = dates.cycle_values(self._moments(name, cells, column, kind), kind)
            for feature, values in zip(self._fixed_features(name), arrays, strict=True):
                parts.append(Entries(column.rows, feature, values))
        return parts

    def _fixed_features(self, name: str) -> list[int]:
        kind, ordinal = self._kinds[name], self._ordinals[name]
        if kind == "category":
            return []
        if kind == "number":
            return [self._draft.index(ordinal, name)]
        return [self._draft.index(ordinal, f"{name} ({it})") for it in dates.cycle_names(kind)]

    def _tell_kind(self, name: str, values: pa.Array) -> Kind | None:
        if not is_text(values) and not pa.types.is_primitive(values.type):
            raise self._error(name, f"holds {values.type}: leave it out with data.ignore")
        if name in self._roles.categories:
            return "category"
        try:
            return None if np.isnan(to_floats(values)).all() else "number"
        except pa.ArrowInvalid:
            present = self._notation.present(values)
        if not len(present):
            return None
        sample = present[:SAMPLE_CELLS]
        # Before numbers, which 10.03.2004 resembles; a plain 18.30 is no time.
        if self._notation.parse(sample)[1].mean() > 0.5 and dates.best_readings(sample):
            return self._date_kind(name, present)
        return "number" if self._notation.looks_like_numbers(sample).mean() >= 0.5 else "category"

    def _date_kind(self, name: str, present: pa.Array) -> Kind:
        readings = dates.best_readings(present)
        if not readings:
            return "category"
        if self._config.day_first is not None and readings != ["time"]:
            return "day_first" if self._config.day_first else "month_first"
        if len(readings) > 1:
            example = present[0].as_py()
            raise self._error(name, f"has dates like {example!r}: set data.day_first=true or false")
        return readings[0]

    def _moments(self, name: str, cells: Cells, column: Column, kind: dates.DateKind) -> np.ndarray:
        text = column.values.cast(pa.string())
        seconds = dates.parse_moments(text, kind)
        bad = np.isnan(seconds)
        numbers, is_word = self._notation.parse(text.filter(bad))
        bad[bad] = is_word | ~np.isnan(numbers)  # The others are missing.
        cells.reject(column, bad, f"column {name!r}", "is not a date or time like those above it")
        return seconds

    def _categories(self, name: str, column: Column) -> Entries:
        encoded = column.values.cast(pa.string()).fill_null("").dictionary_encode()
        known = len(self._draft.features)
        indices = [
            -1
            if self._notation.is_missing_text(category)
            else self._draft.index(self._ordinals[name], name, category)
            for category in encoded.dictionary.to_pylist()
        ]
        if name not in self._roles.categories:
            self._refuse_numbers(name, [str(it.category) for it in self._draft.features[known:]])
        features = np.array(indices, np.int64)[encoded.indices.to_numpy()]
        return Entries(column.rows, features, np.where(features < 0, np.nan, 1.0), is_category=True)

    def _refuse_numbers(self, name: str, new_categories: list[str]) -> None:
        """Numbers or dates in a form that is not understood must not pass for categories."""
        for category in new_categories:
            counts = self._numberlike if re.match(r"\W*\d", category) else self._worded
            counts[name] += 1
            if self._numberlike[name] > max(MAX_NUMBERLIKE_CATEGORIES, self._worded[name]):
                raise self._error(
                    name,
                    f"has many values like {category!r}, and is not read as numbers or dates: "
                    "mend it, or name it in data.categories, data.ignore or data.id",
                )

    def _error(self, name: str, message: str) -> InputError:
        return InputError(f"{self._file}: column {name!r} {message}")
