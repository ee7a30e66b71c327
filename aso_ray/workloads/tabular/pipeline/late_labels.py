"""Decides where each row waits, and at which record its label comes and is released.

A record releases at most one labelled row. That, and not the record's own row, takes the record's
slot in the buffer, so a method never needs to know that labels are late.
"""

from collections import OrderedDict, deque
from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Arrays, Ints
from aso_ray.streams.tables.rows import NO_ID, Rows

NOT_PENDING = -1


class Schedule(NamedTuple):
    """For each record, three indices among the pending rows. Any may be NOT_PENDING."""

    entered: Ints
    """Where the record's own row goes."""
    answered: Ints
    """The row whose label the record holds."""
    released: Ints
    """The row that may be learned from now on."""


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
    """A row without a label waits for a record that has its id, a label and no features."""

    def __init__(self, delay: int, max_waiting: int) -> None:
        self._size = 0  # They are added as they are needed.
        self._max_waiting = max_waiting
        self._free: list[int] = []
        self._waiting: OrderedDict[int, int] = OrderedDict()
        self._delayed = deque([NOT_PENDING] * delay)
        self._expired = self._unmatched = 0

    def schedule(self, rows: Rows) -> Schedule:
        if rows.ids is None and not self._delayed:  # No row stays, so one index serves all.
            entered = np.full(len(rows), self.free_index())
            answered = np.where(np.isnan(rows.labels), NOT_PENDING, entered)
            return Schedule(entered, answered, answered)
        names = [NO_ID] * len(rows) if rows.ids is None else rows.ids.tolist()
        labelled = (~np.isnan(rows.labels)).tolist()
        indices = list(map(self._place, names, labelled, rows.sizes.tolist()))
        return Schedule(*np.array(indices, np.int64).reshape(-1, 3).T.copy())

    def _place(self, name: int, labelled: bool, size: int) -> tuple[int, int, int]:
        entered = answered = NOT_PENDING
        if labelled and not size and name != NO_ID:
            answered = self._waiting.pop(name, NOT_PENDING)
            self._unmatched += answered == NOT_PENDING
        elif labelled:
            entered = answered = self._take_index()
        elif name == NO_ID:
            entered = self.free_index()  # No label can come, so the index is only borrowed.
        else:
            entered = self._take_index()
            self._wait(name, entered)
        self._delayed.append(answered)
        released = self._delayed.popleft()
        if released != NOT_PENDING:
            self._free.append(released)
        return entered, answered, released

    def free_index(self) -> int:
        if not self._free:
            self._free.append(self._size)
            self._size += 1
        return self._free[-1]

    def _take_index(self) -> int:
        self.free_index()
        return self._free.pop()

    def _wait(self, name: int, pending_index: int) -> None:
        if name in self._waiting:
            self._expire(name)
        elif len(self._waiting) == self._max_waiting:
            self._expire(next(iter(self._waiting)))
        self._waiting[name] = pending_index

    def _expire(self, name: int) -> None:
        self._free.append(self._waiting.pop(name))
        self._expired += 1

    def counts(self) -> dict[str, int]:
        return {
            "expired_rows": self._expired,
            "unmatched_labels": self._unmatched,
            "waiting_rows": len(self._waiting),
        }

    def clear_counts(self) -> None:
        self._expired = self._unmatched = 0

    def state(self) -> Arrays:
        return {
            "free": np.array(self._free, np.int64),
            "waiting": np.array(list(self._waiting.items()), np.int64).reshape(-1, 2),
            "delayed": np.array(self._delayed, np.int64),
            "counts": np.array([self._expired, self._unmatched]),
        }

    def load_state(self, state: Arrays) -> None:
        self._free = state["free"].tolist()
        self._waiting = OrderedDict(state["waiting"].tolist())
        self._delayed = deque(state["delayed"].tolist())
        self._expired, self._unmatched = state["counts"].tolist()
        delayed = len(self._delayed) - self._delayed.count(NOT_PENDING)
        self._size = len(self._free) + len(self._waiting) + delayed
