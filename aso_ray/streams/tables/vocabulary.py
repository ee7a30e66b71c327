"""The names behind feature and class indices."""

import logging
import math
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells.mappings import ColumnOrder, ValueReader, amount, is_missing_class
from aso_ray.streams.tables.cells.numbers import LARGEST_VALUE
from aso_ray.streams.tables.cells.spelling import LONGEST_NAME, fold, stable_hash
from aso_ray.streams.tables.rows import Rows

# The learner's arrays double, so these keep one endless column under 2**15 features and a whole
# table under 2**17.
FEATURE_BUDGET = 100_000
COLUMN_SHARE = 0.2
SHARED_SLOTS = 12_000
"""For categories, and as many for numbers, which are scaled otherwise."""
SHARED = "(shared)"
MAX_CLASSES = 10_000

TaskName = Literal["classification", "regression"]
Label = str | int | float | bool
Row = Mapping[Any, Any]
PLAIN_NUMBERS = frozenset({float, int, np.float64, np.float32})
TEXTS = frozenset({str, bool})
logger = logging.getLogger(__name__)


class Feature(NamedTuple):
    """A column of numbers, or one category of a column of text."""

    column: str
    category: str | None = None

    def __str__(self) -> str:
        return self.column if self.category is None else f"{self.column}={self.category}"


class Vocabulary:
    """Gives each feature and class the next free index when it is first asked for.

    Past the `budget`, or a column's share of it, new features are hashed to shared slots.
    """

    def __init__(self, task: TaskName, budget: int | None = None) -> None:
        self.task, self._budget = task, budget
        self.features: list[Feature] = []
        self.classes: list[Label] = []
        """Each as it was first spelled."""
        self.shares_slots = False
        self._feature_indices: dict[tuple[str, str | None], int] = {}
        self._class_indices: dict[str, int] = {}
        self._category_counts: Counter[str] = Counter()
        self._values = ValueReader()
        self._number_columns: dict[Any, int] = {}
        """A short cut from a plain row's keys, as they are, to their features."""
        self._texts: dict[tuple[Any, str | bool], int] = {}
        """And from a key and its text to a category."""
        self._order = ColumnOrder()
        self._last_row: tuple[tuple[Any, ...], list[Any], list[int] | None] = (), [], None
        """Its keys as they came, then in order, and their features if all are known numbers."""

    def feature_index(self, column: str, category: Label | None = None) -> int:
        if isinstance(found := self._find(column, category), int):
            return found
        if found.column != column and not self.shares_slots:
            logger.warning(
                f"column {column!r} has reached data.feature_budget: what is new in it now "
                "shares weights. Leave out a column of ids with data.ignore"
            )
        return self._add_feature(found)

    def known_class(self, label: Label) -> int | None:
        index = self._class_indices.get(_plain(label))
        return self._class_indices.get(fold(label)) if index is None else index

    def class_index(self, label: Label) -> int:
        index = self.known_class(label)
        if index is None and len(self.classes) >= MAX_CLASSES:
            raise InputError(f"the label {label!r} is one more than {MAX_CLASSES:,} classes")
        return self._add_class(label) if index is None else index

    def entries(self, row: Row, grow: bool) -> tuple[list[int], list[float]]:
        """Features and values, in the order of the columns' names. Do not write to them.

        Without `grow`, features that are not yet known are left out.
        """
        keys = tuple(row)
        last_keys, columns, features = self._last_row
        if keys != last_keys:
            columns = sorted(keys, key=self._order.__getitem__)
            features = None
        values = list(map(row.__getitem__, columns))
        if PLAIN_NUMBERS.issuperset(map(type, values)):
            try:  # The usual row, of known and finite numbers, needs no loop in Python.
                if math.hypot(*values) <= LARGEST_VALUE:
                    if features is None:
                        features = list(map(self._number_columns.__getitem__, columns))
                        self._last_row = keys, columns, features
                    return features, values
            except (KeyError, OverflowError):
                pass
        self._last_row = keys, columns, features
        found: dict[int, float] = {}
        for column, value in zip(columns, values, strict=True):
            index = None
            if type(value) in PLAIN_NUMBERS and abs(value) <= LARGEST_VALUE:
                if (index := self._number_columns.get(column)) is not None:
                    found[index] = value
            elif type(value) in TEXTS and (index := self._texts.get((column, value))) is not None:
                found[index] = 1.0
            if index is None:
                self._read_value(column, value, grow, found)
        return list(found), list(found.values())

    def label_number(self, label: Any) -> float:
        """A class's index or an amount, and NaN for a missing label."""
        if self.task == "regression":
            plain = type(label) in PLAIN_NUMBERS and abs(label) <= LARGEST_VALUE
            return float(label) if plain else amount(label)
        if type(label) not in (bool, int) and is_missing_class(label):
            return math.nan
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
            np.array([self.label_number(label) for label in labels], np.float64),
        )

    def to_json(self, features: int | None = None, classes: int | None = None) -> dict[str, Any]:
        """Plain data; given counts, the vocabulary as it was when it had that many."""
        return {
            "task": self.task,
            "features": [list(feature) for feature in self.features[:features]],
            "classes": self.classes[:classes],
        } | ({"budget": self._budget} if self._budget else {})

    def extend(self, saved: Mapping[str, Any]) -> None:
        """Take in the features and classes of `to_json`, in their order, whatever the budget.

        A model has weights for each, so two saved names stay apart even where `fold` joins them.
        """
        self._budget = self._budget or saved.get("budget")
        for feature in map(Feature._make, saved["features"]):
            index = self._feature_indices.get(feature)
            if index is None or self.features[index] != feature:
                index = self._add_feature(feature)
            if feature.category is not None:
                self._feature_indices.setdefault((feature.column, fold(feature.category)), index)
        for label in saved["classes"]:
            index = self._class_indices.get(_plain(label))
            if index is None or _plain(self.classes[index]) != _plain(label):
                self._add_class(label)

    def _read_value(self, column: Any, value: Any, grow: bool, found: dict[int, float]) -> None:
        """Of two features in one slot, the first counts."""
        for name, category, number in self._values.read(str(column), value, grow):
            index = self.feature_index(name, category) if grow else self._find(name, category)
            if not isinstance(index, int):
                continue
            found.setdefault(index, number)
            if self.features[index].column != str(column):
                continue  # Short cuts to shared slots would have no end.
            if category is None:
                self._number_columns[column] = index
            elif grow and type(value) in TEXTS and len(category) <= LONGEST_NAME:
                if len(self._texts) >= FEATURE_BUDGET:
                    self._texts.clear()
                self._texts[column, value] = index

    def _find(self, column: str, category: Label | None) -> int | Feature:
        """Its index, or the feature to add: its own while there is room, and then a shared slot."""
        indices, budget = self._feature_indices, self._budget or FEATURE_BUDGET
        if category is not None and (index := indices.get((column, _plain(category)))) is not None:
            return index
        feature = Feature(column, None if category is None else fold(category))
        is_full = category is not None and self._category_counts[column] >= budget * COLUMN_SHARE
        if feature not in indices and (is_full or len(self.features) >= budget):
            slot = str(stable_hash(str(feature)) % SHARED_SLOTS)
            feature = Feature(f"{SHARED} {slot}") if category is None else Feature(SHARED, slot)
        return indices.get(feature, feature)

    def _add_feature(self, feature: Feature) -> int:
        if feature.category is not None:
            self._category_counts[feature.column] += 1
        self.shares_slots |= feature.column.startswith(SHARED)
        self._feature_indices[feature] = len(self.features)
        self.features.append(feature)
        return len(self.features) - 1

    def _add_class(self, label: Label) -> int:
        self._class_indices[_plain(label)] = len(self.classes)
        self._class_indices.setdefault(fold(label), len(self.classes))
        self.classes.append(label)
        return len(self.classes) - 1


def _plain(name: Label) -> str:
    """Looked up before `fold`, which is slower, and may join names that `extend` keeps apart."""
    return str(name).strip().casefold()
