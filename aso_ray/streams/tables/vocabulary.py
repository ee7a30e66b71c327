"""The names behind feature and class indices."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import numpy as np

from aso_ray.errors import InputError
from aso_ray.streams.tables.rows import Rows

MAX_FEATURES = 1_000_000
MAX_CATEGORIES = 100_000
MAX_CLASSES = 10_000
LARGEST_VALUE = float(np.finfo(np.float32).max)

Task = Literal["classification", "regression"]
Label = str | int | float | bool
Row = Mapping[Any, Any]
PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32})
TEXTS = str, bool, np.bool_


class Feature(NamedTuple):
    """A column of numbers, or one category of a column of text."""

    column: str
    category: str | None = None

    def __str__(self) -> str:
        return self.column if self.category is None else f"{self.column}={self.category}"


def fold(name: Label) -> str:
    """What spellings of one class or category share: ` Yes` and `yes`; `+1`, `1` and `1.0`."""
    return _fold_text(str(name))


@lru_cache(maxsize=4096)
def _fold_text(text: str) -> str:
    text = text.strip().casefold()
    with suppress(ValueError):
        number = float(text)
        if abs(number) < 2**53 and "_" not in text:
            return str(int(number)) if number.is_integer() else repr(number)
    return text


class Vocabulary:
    """Gives each feature and class the next free index when it is first asked for."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.features: list[Feature] = []
        self.classes: list[Label] = []
        """Each as it was first spelled."""
        self._feature_indices: dict[tuple[str, str | None], int] = {}
        self._class_indices: dict[str, int] = {}
        self._category_counts: Counter[str] = Counter()
        self._is_category = bytearray()
        self._number_columns: dict[Any, int] = {}
        """A short cut from a plain row's keys, as they are, to their features."""

    def feature_index(self, column: str, category: Label | None = None) -> int:
        key = column, None if category is None else fold(category)
        index = self._feature_indices.get(key)
        return self._add_feature(Feature(*key)) if index is None else index

    def class_index(self, label: Label) -> int:
        key = fold(label)
        if key not in self._class_indices:
            if len(self.classes) == MAX_CLASSES:
                raise InputError(
                    f"the label has more than {MAX_CLASSES:,} classes: "
                    "check data.target, or set data.task=regression"
                )
            self._class_indices[key] = len(self.classes)
            self.classes.append(label)
        return self._class_indices[key]

    def entries(self, row: Row, grow: bool) -> tuple[list[int], list[float]]:
        """Features and values. Text and booleans are categories; None, NaN and "" are missing.

        Without `grow`, features that are not yet known are left out.
        """
        values, known = list(row.values()), self._number_columns
        if PLAIN_NUMBERS.issuperset(map(type, values)):
            try:  # The usual row, of known and finite numbers, needs no loop in Python.
                if math.hypot(*values) <= LARGEST_VALUE:
                    return list(map(known.__getitem__, row)), values
            except (KeyError, OverflowError):
                pass
        features, values = [], []
        for column, value in row.items():
            usual = type(value) in PLAIN_NUMBERS and abs(value) <= LARGEST_VALUE
            index = known.get(column) if usual else None
            if index is None:
                if _is_missing(value):
                    continue
                category = isinstance(value, TEXTS)
                name = str(column), fold(value) if category else None
                if not grow and name not in self._feature_indices:
                    continue
                index = self.feature_index(*name)
                value = 1.0 if category else _number(value, column)
                if not category:
                    known[column] = index
            features.append(index)
            values.append(value)
        return features, values

    def label_number(self, label: Any) -> float:
        """A class's index or an amount, and NaN for a missing label."""
        if _is_missing(label):
            return math.nan
        if self.task == "regression":
            return _number(label, "the label")
        return self.class_index(label.item() if isinstance(label, np.generic) else label)

    def encode(
        self, rows: Iterable[Row], labels: Iterable[Any] | None = None, grow: bool = True
    ) -> Rows:
        """The `entries` of each row, as a block."""
        first_entry, features, values = [0], array("i"), array("d")
        for row in rows:
            indices, numbers = self.entries(row, grow)
            features.fromlist(indices)
            values.fromlist(numbers)
            first_entry.append(len(features))
        count = len(first_entry) - 1
        labels = [None] * count if labels is None else list(labels)
        if len(labels) != count:
            raise ValueError(f"{count:,} rows have {len(labels):,} labels")
        return Rows(
            np.array(first_entry, np.int64),
            np.array(features, np.int32),
            np.array(values, np.float64),
            np.frombuffer(self._is_category, np.bool_)[features],
            np.array([self.label_number(label) for label in labels], np.float64),
        )

    def to_json(self, features: int | None = None, classes: int | None = None) -> dict[str, Any]:
        """Plain data; given counts, the vocabulary as it was when it had that many."""
        return {
            "task": self.task,
            "features": [list(feature) for feature in self.features[:features]],
            "classes": self.classes[:classes],
        }

    def extend(self, saved: Mapping[str, Any]) -> None:
        """Take in the features and classes of `to_json`, in their order."""
        for column, category in saved["features"]:
            self.feature_index(column, category)
        for label in saved["classes"]:
            self.class_index(label)

    def _add_feature(self, feature: Feature) -> int:
        if len(self.features) == MAX_FEATURES:
            raise InputError(
                f"the table has more than {MAX_FEATURES:,} features: "
                "keep fewer with data.features or data.ignore"
            )
        if feature.category is not None:
            if self._category_counts[feature.column] == MAX_CATEGORIES:
                raise InputError(
                    f"column {feature.column!r} has more than {MAX_CATEGORIES:,} categories: "
                    "leave it out with data.ignore, or name it as data.id"
                )
            self._category_counts[feature.column] += 1
        self._feature_indices[feature] = len(self.features)
        self.features.append(feature)
        self._is_category.append(feature.category is not None)
        return len(self.features) - 1


def _is_missing(value: Any) -> bool:
    return value is None or value != value or value == ""


def _number(value: Any, column: object) -> float:
    try:
        if abs(number := float(value)) <= LARGEST_VALUE:
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{column}: {value!r} is not a finite number")
