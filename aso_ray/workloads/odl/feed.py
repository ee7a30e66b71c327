"""Rows that come from Python as mappings, learned one after the other by plain steps."""

import math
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
        self._make_room(0)

    def learn_one(self, row: Row, label: Any) -> None:
        method, entries = self.method, self.vocabulary.entries(row, grow=True)
        number = self.vocabulary.label_number(label)
        if math.isnan(number):
            super().learn_one(row, None)
            return
        self._step.value.updates.keys[0] = update_keys(method.setup.seed, method.steps, 1, 1)[0]
        done = 0
        while not done:
            self._fill(*entries)
            self._records.value.labels[0] = number
            done, _ = self.learner.proceed(self._records, self._step, 0, 0)
        method.seen += 1
        method.steps += 1

    def predict_one(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        self._fill(*self.vocabulary.entries(row, grow=False))
        loop.predict_all(self.learner.pinned, self._records, self._shelf)
        return self._records.value.guesses, self._records.value.probabilities

    def _fill(self, features: list[int], values: list[float]) -> None:
        size = len(features)
        if size > self._room or self.learner.capacity is not self._capacity:
            self._make_room(2 * size)
        records = self._records.value
        records.first_entry[1] = size
        records.features[:size] = features
        records.values[:size] = values

    def _make_room(self, entries: int) -> None:
        self._room, self._capacity = entries, self.learner.capacity
        features, values = np.zeros(entries, np.int32), np.zeros(entries, np.float32)
        row = Rows(np.zeros(2, np.int64), features, values, values > 0, np.zeros(1))
        first = np.zeros(1, np.int64)
        self._records = Pinned(self.learner.records_of(row, Schedule(first, first, first), first))
        self._shelf = Pinned(empty_shelf(1, self.learner.width_for(entries)))
