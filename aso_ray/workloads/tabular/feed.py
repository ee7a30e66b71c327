"""Rows that come from Python as mappings, learned one after the other by plain steps."""

import math
import operator
import struct
from collections import deque
from collections.abc import Iterable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from aso_ray.core.plan import NO_SLOT, Updates
from aso_ray.kernels.args import KernelArgs
from aso_ray.methods.base import MethodSetup, update_keys
from aso_ray.methods.fixed import FixedRate
from aso_ray.streams.tables.rows import NO_ID, Rows
from aso_ray.streams.tables.vocabulary import PLAIN_NUMBERS, Row, Vocabulary
from aso_ray.workloads.tabular.learner import Predictions, TableLearner, packed_steps
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore
from aso_ray.workloads.tabular.pipeline.late_labels import MatchById, Schedule
from aso_ray.workloads.tabular.unanswered import Unanswered, fingerprint

KEYS_AHEAD = 256


class Feed:
    """A prediction changes nothing in the model, and only learning makes a feature known.

    A row whose label comes late must be learned with the inputs that it was predicted from. So
    predicted rows are noted, and once a label proves late they enter the learner, which has not
    changed since, to wait there under an id.

    Single rows refill one block, since making its arrays costs more than learning it.
    """

    def __init__(self, learner: TableLearner, state: dict[str, Any] | None = None) -> None:
        """The learner must be fresh, with one slot, with ids and without a delay of its own."""
        assert isinstance(learner.labels, MatchById)
        self.learner, self._labels = learner, learner.labels
        most, regression = learner.problem.labels.max_waiting, learner.problem.regression
        self.method = FixedRate(MethodSetup(batch_size=1, seed=learner.problem.seed), kappa=1)
        self.vocabulary = Vocabulary("regression" if regression else "classification")
        self._unanswered = Unanswered(most)
        self._asked: deque[tuple[Row, Row]] = deque(maxlen=most)
        """Each row that was predicted since the last label, and a copy."""
        self._late = False
        if state:
            learner.load_state(state["learner"])
            vars(self).update(state["feed"])
        slot, key = np.zeros((1, 1), np.int64), np.zeros(1, np.int64)
        self._step = packed_steps(Updates.plain(slot, key), arrived=np.ones(1, np.int64))
        self._keys: list[int] = []
        self._pending_index = np.full(1, self._labels.free_index())
        self._held: Row | None = None
        self._plain: list[int] = []
        self._make_room(0)

    def state(self) -> dict[str, Any]:
        """Rows that were only predicted are left out, unless labels are known to be late."""
        kept = ["method", "vocabulary", "_unanswered", "_late"]
        kept += ["_asked"] if self._unanswered else []
        return {"learner": self.learner.state(), "feed": {name: vars(self)[name] for name in kept}}

    def learn_many(self, rows: Iterable[Row], labels: Iterable[Any]) -> None:
        rows, self._keys, self._held = list(rows), [], None
        if rows and self._is_late(rows[0]):
            self._late = True
            self._enter_asked()
            ids = [self._unanswered.answer(fingerprint(row)) for row in rows]
            # A record that has an id and no features brings a label.
            rows = [row if name == NO_ID else {} for row, name in zip(rows, ids, strict=True)]
            encoded = replace(self.vocabulary.encode(rows, labels), ids=np.array(ids))
        else:
            encoded = self.vocabulary.encode(rows, labels)
        self._asked.clear()
        self.learner.follow(encoded, self.method.propose(len(encoded)))
        self._pending_index[0] = self._labels.free_index()

    def predict_many(self, rows: Iterable[Row]) -> Predictions:
        rows = list(rows)
        predict = self.learner.predictor(self._late) if len(rows) > 1 else self.learner.predict
        predictions = predict(self.vocabulary.encode(rows, grow=False))
        latest = rows[-self.learner.problem.labels.max_waiting :]
        self._asked.extend((row, dict(row)) for row in latest)
        return predictions

    def learn_one(self, row: Row, label: Any) -> None:
        if (len(self._asked) > 1 or self._unanswered) and self._is_late(row):
            self.learn_many([row], [label])
            return
        if not self._holds(row):
            self._fill(row, grow=True)
        number = self.vocabulary.label_number(label)
        if math.isnan(number):
            self.learn_many([row], [None])
            return
        self._asked.clear()
        self._step.value.updates.keys[0] = self._next_key()
        self._records.value.labels[0] = number
        while not self.learner.proceed(self._records, self._step, 0, 0)[0]:
            self._fill(row, grow=True)  # The learner has grown, and the block with it.
            self._records.value.labels[0] = number

    def predict_one(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        """The Predictions of a block of one, which the next call may overwrite."""
        copy = dict(row)
        if self._is_whole(row, self._fill(row, grow=False)):
            self._held = copy
        self._asked.append((row, copy))
        self.learner.fill_in(self._records, self._spare)
        return self._records.value.guesses, self._records.value.probabilities

    def _is_late(self, row: Row) -> bool:
        """Whether rows are waiting for labels, or others were predicted after this one."""
        asked = self._asked
        just_asked = len(asked) > 0 and asked[-1][0] is row
        if self._unanswered:
            return not (just_asked and len(asked) == 1)
        if just_asked or len(asked) < 2:
            return False
        key = fingerprint(row)
        if len(asked) == 2 and fingerprint(asked[1][1]) == key:
            return False  # One row, asked for its class and for its probabilities.
        return any(fingerprint(copy) == key for _, copy in islice(asked, len(asked) - 1))

    def _enter_asked(self) -> None:
        """Each was predicted as if it came next, so none may see another ahead of it."""
        copies = [copy for _, copy in self._asked]
        self._asked.clear()
        encoded = self.vocabulary.encode(copies)
        encoded.ids = np.array([self._unanswered.add(fingerprint(row)) for row in copies])
        for rows, simultaneous in (encoded[:-1], True), (encoded[-1:], False):
            self.learner.pipeline.table.simultaneous = simultaneous
            if len(rows):
                self.learner.ingest(rows, np.full(len(rows), NO_SLOT))
        self._pending_index[0] = self._labels.free_index()

    def _next_key(self) -> int:
        method = self.method
        if not self._keys:
            self._keys = update_keys(method.setup.seed, method.steps, KEYS_AHEAD, 1)[::-1].tolist()
        method.seen += 1
        method.steps += 1
        return self._keys.pop()

    def _is_whole(self, row: Row, features: list[int]) -> bool:
        """Whether each value made an entry. A date makes several, so a count is not enough."""
        if len(features) != len(row):
            return False
        if features is self._plain or PLAIN_NUMBERS.issuperset(map(type, row.values())):
            self._plain = features  # The vocabulary gives the same list for the next such row.
            return True
        names = self.vocabulary.features
        numbers = sum(names[index].category is None for index in features)
        return numbers == sum(type(value) in PLAIN_NUMBERS for value in row.values())

    def _holds(self, row: Row) -> bool:
        """A row is usually learned just after it is predicted, and need not be encoded again."""
        held = self._held
        return (
            held is not None
            and self.learner.capacity is self._capacity
            and list(held) == list(row)
            and all(map(operator.is_, held.values(), row.values()))
        )

    def _fill(self, row: Row, grow: bool) -> list[int]:
        """Returns the row's features."""
        features, values = self.vocabulary.entries(row, grow)
        size, self._held = len(features), None
        if size > self._room or self.learner.capacity is not self._capacity:
            self._make_room(2 * size)
        records = self._records.value
        records.first_entry[1] = size
        struct.pack_into(f"{size}i", records.features.data, 0, *features)
        struct.pack_into(f"{size}d", records.values.data, 0, *values)
        return features

    def _make_room(self, entries: int) -> None:
        self._room, self._capacity = entries, self.learner.capacity
        features, values = np.zeros(entries, np.int32), np.zeros(entries)
        row = Rows(np.zeros(2, np.int64), features, values, labels=np.zeros(1))
        index, slot = self._pending_index, np.zeros(1, np.int64)
        records = self.learner.records_of(row, slot, Schedule(index, index, index))
        self._records = KernelArgs(records)
        self._spare = KernelArgs(ExampleStore.empty(1, self.learner.width_for(entries)))
