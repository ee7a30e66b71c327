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
from aso_ray.kernels.args import Pinned
from aso_ray.methods.base import MethodSetup, update_keys
from aso_ray.methods.fixed import FixedRate
from aso_ray.streams.tables.rows import NO_ID, Rows
from aso_ray.streams.tables.vocabulary import PLAIN_NUMBERS, Row, Vocabulary
from aso_ray.workloads.tabular import loop
from aso_ray.workloads.tabular.compiled_learner import CompiledLearner, pinned_steps
from aso_ray.workloads.tabular.learner import Predictions, TableLearner
from aso_ray.workloads.tabular.pipeline.examples import empty_shelf
from aso_ray.workloads.tabular.pipeline.late_labels import MatchById, Schedule
from aso_ray.workloads.tabular.unanswered import Unanswered, fingerprint

KEYS_AHEAD = 256


def feed_for(learner: TableLearner) -> "Feed":
    """The learner must have one slot, and no delay of its own."""
    return CompiledFeed(learner) if isinstance(learner, CompiledLearner) else Feed(learner)


class Feed:
    """A prediction changes nothing in the model, and only learning makes a feature known.

    A row whose label comes late must be learned with the inputs that it was predicted from. So
    predicted rows are noted, and once a label proves late they enter the learner, which has not
    changed since, to wait there under an id.
    """

    def __init__(self, learner: TableLearner) -> None:
        most = learner.problem.labels.max_waiting
        if not isinstance(learner.labels, MatchById):
            learner.problem = learner.problem._replace(has_ids=True)
            learner.labels = MatchById(0, most)
        self.learner, self._seating = learner, learner.labels
        self.method = FixedRate(MethodSetup(batch_size=1, seed=learner.problem.seed), kappa=1)
        self.vocabulary = Vocabulary(
            "regression" if learner.problem.regression else "classification"
        )
        self._unanswered = Unanswered(most)
        self._asked: deque[tuple[Row, Row]] = deque(maxlen=most)
        """Each row that was predicted since the last label, and a copy."""

    def __getstate__(self) -> dict[str, Any]:
        """Rows that were only predicted are left out, unless labels are known to be late."""
        kept = "learner", "method", "vocabulary", "_unanswered"
        state = {name: getattr(self, name) for name in kept}
        return state | ({"_asked": self._asked} if self._unanswered else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        type(self).__init__(self, state["learner"])
        if "_unanswered" in state:
            vars(self).update(state)
        else:  # A pickle of format 1, whose vocabulary is of another make.
            self.method, old = state["method"], state["vocabulary"]
            self.vocabulary.extend({"features": old.features, "classes": old.classes})

    def learn_many(self, rows: Iterable[Row], labels: Iterable[Any]) -> None:
        rows = list(rows)
        if rows and self._is_late(rows[0]):
            self._seat_asked()
            ids = [self._unanswered.answer(fingerprint(row)) for row in rows]
            # A record that has an id and no features brings a label.
            rows = [row if name == NO_ID else {} for row, name in zip(rows, ids, strict=True)]
            encoded = replace(self.vocabulary.encode(rows, labels), ids=np.array(ids))
        else:
            encoded = self.vocabulary.encode(rows, labels)
        self._asked.clear()
        self.learner.follow(encoded, self.method.propose(len(encoded)))

    def predict_many(self, rows: Iterable[Row]) -> Predictions:
        rows = list(rows)
        predictions = self.learner.predict(self.vocabulary.encode(rows, grow=False))
        latest = rows[-self.learner.problem.labels.max_waiting :]
        self._asked.extend((row, dict(row)) for row in latest)
        return predictions

    def learn_one(self, row: Row, label: Any) -> None:
        self.learn_many([row], [label])

    def predict_one(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        """The Predictions of a block of one, which the next call may overwrite."""
        return self.predict_many([row])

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

    def _seat_asked(self) -> None:
        """Each was predicted as if it came next, so none may see another ahead of it."""
        copies = [copy for _, copy in self._asked]
        self._asked.clear()
        encoded = self.vocabulary.encode(copies)
        encoded.ids = np.array([self._unanswered.add(fingerprint(row)) for row in copies])
        for rows, abreast in (encoded[:-1], True), (encoded[-1:], False):
            self.learner.desk.task.abreast = abreast
            if len(rows):
                self.learner.ingest(rows, np.full(len(rows), NO_SLOT))


class CompiledFeed(Feed):
    """Refills one block of a single row, since making its arrays costs more than learning it."""

    learner: CompiledLearner

    def __init__(self, learner: CompiledLearner) -> None:
        super().__init__(learner)
        slot, key = np.zeros((1, 1), np.int64), np.zeros(1, np.int64)
        self._step = pinned_steps(Updates.plain(slot, key), arrived=np.ones(1, np.int64))
        self._keys: list[int] = []
        self._seat = np.full(1, self._seating.free_seat())
        self._held: Row | None = None
        self._plain: list[int] = []
        self._make_room(0)

    def learn_many(self, rows: Iterable[Row], labels: Iterable[Any]) -> None:
        self._keys.clear()
        self._held = None
        try:
            super().learn_many(rows, labels)
        finally:
            self._seat[0] = self._seating.free_seat()

    def learn_one(self, row: Row, label: Any) -> None:
        if (len(self._asked) > 1 or self._unanswered) and self._is_late(row):
            super().learn_one(row, label)
            return
        if not self._holds(row):
            self._fill(row, grow=True)
        number = self.vocabulary.label_number(label)
        if math.isnan(number):
            super().learn_one(row, None)
            return
        self._asked.clear()
        self._step.value.updates.keys[0] = self._next_key()
        self._records.value.labels[0] = number
        while not self.learner.proceed(self._records, self._step, 0, 0)[0]:
            self._fill(row, grow=True)  # The learner has grown, and the block with it.
            self._records.value.labels[0] = number

    def predict_one(self, row: Row) -> tuple[np.ndarray, np.ndarray]:
        copy = dict(row)
        if self._is_whole(row, self._fill(row, grow=False)):
            self._held = copy
        self._asked.append((row, copy))
        loop.predict_all(*self.learner.pinned, self._records, self._shelf)
        return self._records.value.guesses, self._records.value.probabilities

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
        row = Rows.empty()
        row.first_entry, row.labels = np.zeros(2, np.int64), np.zeros(1)
        row.features, row.values = np.zeros(entries, np.int32), np.zeros(entries)
        seat, slot = self._seat, np.zeros(1, np.int64)
        self._records = Pinned(self.learner.records_of(row, Schedule(seat, seat, seat), slot))
        self._shelf = Pinned(empty_shelf(1, self.learner.width_for(entries)))
