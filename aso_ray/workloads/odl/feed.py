"""Rows that come from Python as mappings, learned one after the other by plain steps."""

import math
import operator
import struct
from collections.abc import Iterable
from typing import Any

import numpy as np

from aso_ray.methods.base import MethodSetup, update_keys
from aso_ray.methods.fixed import FixedRate
from aso_ray.plan import Updates
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.vocabulary import Row, Vocabulary
from aso_ray.workloads.odl import loop
from aso_ray.workloads.odl.compiled_learner import CompiledLearner, pinned_steps
from aso_ray.workloads.odl.examples import empty_shelf
from aso_ray.workloads.odl.late_labels import Schedule
from aso_ray.workloads.odl.pinned import Pinned
from aso_ray.workloads.odl.table_learner import Predictions, TableLearner

KEYS_AHEAD = 256


def feed_for(learner: TableLearner) -> "Feed":
    """The learner must have one slot, and get its labels at once."""
    return CompiledFeed(learner) if isinstance(learner, CompiledLearner) else Feed(learner)


class Feed:
    """Only learning makes a feature known."""

    def __init__(self, learner: TableLearner) -> None:
        self.learner = learner
        self.method = FixedRate(MethodSetup(batch_size=1, seed=learner.problem.seed), kappa=1)
        self.vocabulary = Vocabulary(
            "regression" if learner.problem.regression else "classification"
        )

    def learn_many(self, rows: Iterable[Row], labels: Iterable[Any]) -> None:
        encoded = self.vocabulary.encode(rows, labels)
        self.learner.follow(encoded, self.method.propose(len(encoded)))

    def predict_many(self, rows: Iterable[Row]) -> Predictions:
        return self.learner.predict(self.vocabulary.encode(rows, grow=False))

    def learn_one(self, row: Row, label: Any) -> None:
        self.learn_many([row], [label])

    def predict_one(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        """The Predictions of a block of one, which the next call may overwrite."""
        return self.predict_many([row])


class CompiledFeed(Feed):
    """Refills one block of a single row, since making its arrays costs more than learning it."""

    learner: CompiledLearner

    def __init__(self, learner: CompiledLearner) -> None:
        super().__init__(learner)
        slot, key = np.zeros((1, 1), np.int64), np.zeros(1, np.int64)
        self._step = pinned_steps(Updates.plain(slot, key), arrived=np.ones(1, np.int64))
        self._keys: list[int] = []
        self._columns: list[Any] | None = None
        self._cells: list[Any] = []
        self._make_room(0)

    def learn_many(self, rows: Iterable[Row], labels: Iterable[Any]) -> None:
        self._keys.clear()
        super().learn_many(rows, labels)

    def learn_one(self, row: Row, label: Any) -> None:
        if not self._holds(row):
            self._fill(row, grow=True)
        number = self.vocabulary.label_number(label)
        if math.isnan(number):
            super().learn_one(row, None)
            return
        self._step.value.updates.keys[0] = self._next_key()
        self._records.value.labels[0] = number
        while not self.learner.proceed(self._records, self._step, 0, 0)[0]:
            self._fill(row, grow=True)  # The learner has grown, and the block with it.
            self._records.value.labels[0] = number

    def predict_one(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        self._fill(row, grow=False)
        loop.predict_all(*self.learner.pinned, self._records, self._shelf)
        return self._records.value.guesses, self._records.value.probabilities

    def _next_key(self) -> int:
        method = self.method
        if not self._keys:
            self._keys = update_keys(method.setup.seed, method.steps, KEYS_AHEAD, 1)[::-1].tolist()
        method.seen += 1
        method.steps += 1
        return self._keys.pop()

    def _holds(self, row: Row) -> bool:
        """A row is usually learned just after it is predicted, and need not be encoded again."""
        return (
            self.learner.capacity is self._capacity
            and self._columns == list(row)
            and all(map(operator.is_, self._cells, row.values()))
        )

    def _fill(self, row: Row, grow: bool) -> None:
        features, values = self.vocabulary.entries(row, grow)
        size = len(features)
        if size > self._room or self.learner.capacity is not self._capacity:
            self._make_room(2 * size)
        records = self._records.value
        records.first_entry[1] = size
        struct.pack_into(f"{size}i", records.features.data, 0, *features)
        struct.pack_into(f"{size}f", records.values.data, 0, *values)
        whole = not grow and size == len(row)
        self._columns, self._cells = (list(row), list(row.values())) if whole else (None, [])

    def _make_room(self, entries: int) -> None:
        self._room, self._capacity = entries, self.learner.capacity
        features, values = np.zeros(entries, np.int32), np.zeros(entries, np.float32)
        row = Rows(np.zeros(2, np.int64), features, values, values > 0, np.zeros(1))
        first = np.zeros(1, np.int64)
        self._records = Pinned(self.learner.records_of(row, Schedule(first, first, first), first))
        self._shelf = Pinned(empty_shelf(1, self.learner.width_for(entries)))
