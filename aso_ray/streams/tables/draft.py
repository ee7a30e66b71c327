"""Indices in the order of parsing, before rows are shuffled, hidden or found to be bad.

The final ones are in order of first appearance, so that no row tells of a later one.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Vocabulary

DRAFT_BYTES = 32 << 20
FEATURE_BYTES = 250


class Draft:
    def __init__(self) -> None:
        self.labels = Vocabulary("classification")
        self._final_classes = _Translation()
        self._forget_features()

    def _forget_features(self) -> None:
        self.features: list[tuple[str, str | None]] = []
        """Each column, and its category as it is spelled."""
        self.ordinals: list[int] = []
        """For each feature, its column's place among the feature columns."""
        self.numbered: dict[int, int] = {}
        """A short cut from LIBSVM's indices."""
        self._indices: dict[tuple[str, str | None], int] = {}
        self._final_features, self._bytes = _Translation(), 0

    def index(self, ordinal: int, column: str, category: str | None = None) -> int:
        feature = column, category
        index = self._indices.setdefault(feature, len(self.features))
        if index == len(self.features):
            self.features.append(feature)
            self.ordinals.append(ordinal)
            self._bytes += FEATURE_BYTES + len(category or column)
        return index

    def bounded(self, blocks: Iterator[Rows]) -> Iterator[Rows]:
        """Forgets its features when they take too much room, so no block may be kept for later."""
        for block in blocks:
            yield block
            self.trim()

    def trim(self) -> None:
        if self._bytes > DRAFT_BYTES:
            self._forget_features()

    def final_features(self, drafts: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
        """The `vocabulary` takes in those that are new."""
        return self._final_features(drafts, self.features, lambda it: vocabulary.feature_index(*it))

    def final_rows(self, rows: Rows, vocabulary: Vocabulary) -> Rows:
        labels = rows.labels
        if vocabulary.task == "classification":
            labels, known = labels.copy(), ~np.isnan(labels)
            drafts = labels[known].astype(np.int32)
            labels[known] = self._final_classes(drafts, self.labels.classes, vocabulary.class_index)
        rows = replace(rows, features=self.final_features(rows.features, vocabulary), labels=labels)
        if not vocabulary.shares_slots:
            return rows
        # Of a row's features that share a slot, the first counts.
        keys = np.repeat(np.arange(len(rows)), rows.sizes) << 32 | rows.features
        first = np.zeros(len(keys), np.bool_)
        first[np.unique(keys, return_index=True)[1]] = True
        return rows.with_entries(first)


class _Translation:
    _table = np.empty(0, np.int32)

    def __call__(self, drafts: np.ndarray, names: list, look_up: Callable[..., int]) -> np.ndarray:
        if len(names) > len(self._table):
            self._table = np.pad(self._table, (0, len(names)), constant_values=-1)
        finals = self._table.take(drafts)
        if finals.min(initial=0) >= 0:
            return finals
        for draft in pa.array(drafts[finals < 0]).unique().to_pylist():  # in order of appearance
            self._table[draft] = look_up(names[draft])
        return self._table.take(drafts)
