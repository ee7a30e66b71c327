"""Decides where each row waits, and at which record its label comes and is released.

A record releases at most one labelled row. That, and not the record's own row, takes the record's
slot in the buffer, so a method never needs to know that labels are late.
"""

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Arrays, Ints
from aso_ray.streams.tables.rows import NO_ID, Rows

NOT_PENDING = -1
NONE_DUE = np.zeros(0, np.int64)
MOST_HELD = 1_000_000


class Schedule(NamedTuple):
    """For each record, three indices among the pending rows. Any may be NOT_PENDING."""

    entered: Ints
    """Where the record's own row goes."""
    answered: Ints
    """The row whose label the record holds."""
    released: Ints
    """The row that may be learned from now on."""
    first_due: Ints = NONE_DUE
    due: Ints = NONE_DUE
    """Under a horizon, the rows whose time is up before each record: record i has those from
    `first_due[i]` to `first_due[i + 1]`. They are `released` one by one, and so may lag."""


class FixedDelay:
    """Each row holds its own label or never gets one, so the indices are used in a circle."""

    def __init__(self, delay: int) -> None:
        self._size = delay + 1
        self._records = 0

    def schedule(self, rows: Rows) -> Schedule:
        numbers = np.arange(self._records, self._records + len(rows))
        self._records += len(rows)
        entered = numbers % self._size
        answered = np.where(np.isnan(rows.labels), NOT_PENDING, entered)
        # The next row's index holds the oldest row, or nothing yet.
        return Schedule(entered, answered, (numbers + 1) % self._size)

    def counts(self) -> dict[str, int]:
        return {}

    def clear_counts(self) -> None:
        pass

    def state(self) -> Arrays:
        return {"records": np.array([self._records])}

    def load_state(self, state: Arrays) -> None:
        self._records = int(state["records"][0])


class MatchById:
    """A row without a label waits for a record that has its id, a label and no features. Such a
    record for one of the last `correctable` labelled rows corrects its label."""

    def __init__(self, delay: int, max_waiting: int, correctable: int = 0) -> None:
        self._size = 0  # They are added as they are needed.
        self._max_waiting, self._correctable = max_waiting, correctable
        self._free: list[int] = []
        self._waiting: OrderedDict[int, int] = OrderedDict()
        self._labelled: OrderedDict[int, int] = OrderedDict()
        self._labels: dict[int, float] = {}
        """Of the rows in `_labelled`, by their indices."""
        self._delayed = deque([NOT_PENDING] * delay)
        self._held: set[int] = set()
        """The rows that have a label, and have yet to be released."""
        self._expired = self._unmatched = self._corrected = 0

    def schedule(self, rows: Rows) -> Schedule:
        if rows.ids is None and not self._delayed:  # No row stays, so one index serves all.
            every = np.full(len(rows), self.free_index())
            labelled = np.where(np.isnan(rows.labels), NOT_PENDING, every)
            return Schedule(every, labelled, labelled)
        indices = []
        for name, label, size in _records(rows):
            entered, answered = self._place(name, label, size)
            self._delayed.append(answered if self._hold(answered) else NOT_PENDING)
            indices.append((entered, answered, self._release()))
        return Schedule(*_columns(indices))

    def knows(self, name: int) -> bool:
        """Whether a label for that id would find its row."""
        return name in self._waiting or name in self._labelled

    def free_index(self) -> int:
        if not self._free:
            self._free.append(self._size)
            self._size += 1
        return self._free[-1]

    def counts(self) -> dict[str, int]:
        return {
            "expired_rows": self._expired,
            "unmatched_labels": self._unmatched,
            "waiting_rows": len(self._waiting),
        } | ({"corrected_labels": self._corrected} if self._corrected else {})

    def clear_counts(self) -> None:
        self._expired = self._unmatched = self._corrected = 0

    def state(self) -> Arrays:
        return {
            "free": np.array(self._free, np.int64),
            "waiting": np.array(list(self._waiting.items()), np.int64).reshape(-1, 2),
            "delayed": np.array(self._delayed, np.int64),
            "counts": np.array([self._expired, self._unmatched]),
            "labelled": np.array(list(self._labelled.items()), np.int64).reshape(-1, 2),
            "labels": np.array([self._labels[index] for index in self._labelled.values()]),
            "corrected": np.array([self._corrected]),
        }

    def load_state(self, state: Arrays) -> None:
        if "records" in state:  # A run gets ids when it is first served.
            state = self.state() | _from_circle(int(state["records"][0]), len(self._delayed))
        state = self.state() | state
        self._free = state["free"].tolist()
        self._waiting = OrderedDict(state["waiting"].tolist())
        self._labelled = OrderedDict(state["labelled"].tolist())
        self._labels = dict(zip(self._labelled.values(), state["labels"].tolist(), strict=True))
        self._delayed = deque(state["delayed"].tolist())
        self._held = set(self._delayed) - {NOT_PENDING}
        (self._expired, self._unmatched), [self._corrected] = (
            state[name].tolist() for name in ("counts", "corrected")
        )
        self._count_indices()

    def _count_indices(self) -> None:
        self._size = len(self._free) + len(self._waiting) + len(self._held | self._labels.keys())

    def _place(self, name: int, label: float, size: int) -> tuple[int, int]:
        """Where the record's row enters, and which row it answers."""
        if math.isnan(label) and name == NO_ID:
            return self.free_index(), NOT_PENDING  # No label can come, so it is only borrowed.
        if not math.isnan(label) and not size and name != NO_ID:
            return NOT_PENDING, self._answer(name, label)
        entered = self.free_index()
        self._free.pop()
        if name in self._labelled:
            self._forget(name)
        if math.isnan(label):
            self._wait(name, entered)
            return entered, NOT_PENDING
        self._remember(name, entered, label)
        return entered, entered

    def _answer(self, name: int, label: float) -> int:
        if name in self._waiting:
            self._remember(name, index := self._waiting.pop(name), label)
            return index
        if (index := self._labelled.get(name, NOT_PENDING)) == NOT_PENDING:
            self._unmatched += 1
        elif self._labels[index] == label:  # sent twice
            return NOT_PENDING
        else:
            self._labels[index] = label
            self._corrected += 1
        return index

    def _wait(self, name: int, index: int) -> None:
        if name in self._waiting or len(self._waiting) == self._max_waiting:
            oldest = name if name in self._waiting else next(iter(self._waiting))
            self._free.append(self._waiting.pop(oldest))
            self._expired += 1
        self._waiting[name] = index

    def _remember(self, name: int, index: int, label: float) -> None:
        if name != NO_ID and self._correctable:
            if name in self._labelled or len(self._labelled) >= self._correctable:
                self._forget(name if name in self._labelled else next(iter(self._labelled)))
            self._labelled[name], self._labels[index] = index, label

    def _forget(self, name: int) -> None:
        del self._labels[index := self._labelled.pop(name)]
        if index not in self._held:
            self._free.append(index)

    def _hold(self, index: int) -> bool:
        """False if there is no row, or it is held already."""
        if index == NOT_PENDING or index in self._held:
            return False
        self._held.add(index)
        return True

    def _release(self) -> int:
        if (index := self._delayed.popleft() if self._delayed else NOT_PENDING) != NOT_PENDING:
            self._let_go(index)
        return index

    def _let_go(self, index: int) -> None:
        self._held.remove(index)
        if index not in self._labels:
            self._free.append(index)


class ByClock(MatchById):
    """A label is held until a record comes that is `horizon` seconds later than its row.

    That goes by each record's own time, and not by the latest so far, so that a table sorted by
    series keeps its horizon within each.
    """

    def __init__(self, horizon: float, max_waiting: int, correctable: int) -> None:
        super().__init__(0, max_waiting, correctable)
        self._horizon, self._now, self._serial = horizon, -math.inf, 0
        self._times: dict[int, float] = {}
        self._queue: list[tuple[float, int, int]] = []
        """A heap of each held row's due time, its place in line and its index."""

    def schedule(self, rows: Rows) -> Schedule:
        times = [math.nan] * len(rows) if rows.times is None else rows.times.tolist()
        queue, indices, first_due, due = self._queue, [], [0], []
        for time, record in zip(times, _records(rows), strict=True):
            self._now = self._now if math.isnan(time) else time
            while queue and queue[0][0] <= self._now:
                due.append(heapq.heappop(queue)[2])
                self._delayed.append(due[-1])
            first_due.append(len(due))
            entered, answered = self._place(*record)
            self._times[entered] = self._now
            if self._hold(answered):
                self._serial += 1
                heapq.heappush(
                    queue, (self._times[answered] + self._horizon, self._serial, answered)
                )
            indices.append((entered, answered, self._release()))
            if len(queue) > MOST_HELD:
                self._let_go(queue.pop()[2])
                self._expired += 1
        return Schedule(*_columns(indices), np.array(first_due), np.array(due, np.int64))

    def state(self) -> Arrays:
        return super().state() | {
            "queue": np.array(self._queue, np.float64).reshape(-1, 3),
            "times": np.array(list(self._times.items()), np.float64).reshape(-1, 2),
            "clock": np.array([self._now, self._serial]),
        }

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self._queue = [(due, int(n), int(index)) for due, n, index in state["queue"].tolist()]
        self._times = {int(index): time for index, time in state["times"].tolist()}
        self._now, self._serial = float(state["clock"][0]), int(state["clock"][1])
        self._held |= {index for *_, index in self._queue}
        self._count_indices()


def _records(rows: Rows) -> Iterator[tuple[int, float, int]]:
    names = [NO_ID] * len(rows) if rows.ids is None else rows.ids.tolist()
    return zip(names, rows.labels.tolist(), rows.sizes.tolist(), strict=True)


def _columns(indices: list[tuple[int, int, int]]) -> tuple[Ints, Ints, Ints]:
    entered, answered, released = np.array(indices, np.int64).reshape(-1, 3).T.copy()
    return entered, answered, released


def _from_circle(records: int, delay: int) -> Arrays:
    numbers = np.arange(records - delay, records)
    delayed = np.where(numbers < 0, NOT_PENDING, numbers % (delay + 1))
    return {"delayed": delayed, "free": np.setdiff1d(np.arange(min(records, delay + 1)), delayed)}
