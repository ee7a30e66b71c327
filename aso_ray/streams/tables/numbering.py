"""Final indices, in order of first appearance, so that no row tells of a later one."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from aso_ray.streams.tables.cells.entries import Draft
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Vocabulary


class Numbering:
    """Maps a draft's indices to a vocabulary's, adding to that as rows need it."""

    def __init__(self, draft: Draft, vocabulary: Vocabulary) -> None:
        self._draft, self._vocabulary = draft, vocabulary
        # Labels are refused by how many classes there are, those of an earlier run included.
        draft.labels.extend(vocabulary.to_json(features=0))
        self._features = _Translation(lambda it: vocabulary.feature_index(*draft.features[it]))
        self._classes = _Translation(lambda it: vocabulary.class_index(draft.labels.classes[it]))
        self._clearings = draft.clearings

    def features(self, drafts: np.ndarray) -> np.ndarray:
        if self._clearings != self._draft.clearings:
            self._clearings = self._draft.clearings
            self._features.clear()
        return self._features.apply(drafts, len(self._draft.features))

    def rows(self, rows: Rows) -> Rows:
        labels = rows.labels
        if self._vocabulary.task == "classification":
            labels, known = labels.copy(), ~np.isnan(labels)
            drafts = labels[known].astype(np.int32)
            labels[known] = self._classes.apply(drafts, len(self._draft.labels.classes))
        rows = replace(rows, features=self.features(rows.features), labels=labels)
        return _without_repeats(rows) if self._vocabulary.shares_slots else rows


def _without_repeats(rows: Rows) -> Rows:
    """Of a row's features that share a slot, the first counts."""
    keys = np.repeat(np.arange(len(rows)), rows.sizes) << 32 | rows.features
    first = np.zeros(len(keys), np.bool_)
    first[np.unique(keys, return_index=True)[1]] = True
    return rows.with_entries(first)


class _Translation:
    def __init__(self, look_up: Callable[[int], int]) -> None:
        self._look_up = look_up
        self.clear()

    def clear(self) -> None:
        self._table = np.empty(0, np.int32)

    def apply(self, drafts: np.ndarray, size: int) -> np.ndarray:
        if size > len(self._table):
            self._table = np.pad(self._table, (0, size), constant_values=-1)
        finals = self._table.take(drafts)
        if finals.min(initial=0) >= 0:
            return finals
        for draft in pa.array(drafts[finals < 0]).unique().to_pylist():  # in order of appearance
            self._table[draft] = self._look_up(draft)
        return self._table.take(drafts)
