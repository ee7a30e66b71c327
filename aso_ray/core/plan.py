"""What a method asks of a learner. Samples are named by their slot in the buffer.

Everything is a flat array, so one plan can hold thousands of steps for a compiled learner and is
cheap to send to an actor.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Arrays = dict[str, np.ndarray]
# A block of consecutive samples: anything that has a length, can be sliced and can be pickled.
Samples = Any

NO_SLOT = -1


class Updates(NamedTuple):
    """A list of gradient steps, each on a weighted sum of the mean losses of some batches.

    Update `u` has the batches `first_batch[u]:first_batch[u + 1]`, and batch `b` has the samples
    `slots[first_slot[b]:first_slot[b + 1]]`. An update's loss is that of its last batch.
    """

    slots: Ints
    first_slot: Ints
    batch_weights: Floats
    first_batch: Ints
    keys: Ints
    """Each update's only source of randomness."""

    @classmethod
    def plain(cls, batches: Ints, keys: Ints) -> "Updates":
        """One update for each row of `batches`."""
        count, size = batches.shape
        bounds = np.arange(count + 1)
        return cls(batches.ravel(), bounds * size, np.ones(count), bounds, keys)

    def terms(self, update: int) -> Iterator[tuple[float, Ints]]:
        """The weight and the slots of each batch of one update."""
        for batch in range(self.first_batch[update], self.first_batch[update + 1]):
            slots = self.slots[self.first_slot[batch] : self.first_slot[batch + 1]]
            yield float(self.batch_weights[batch]), slots


class Chain(NamedTuple):
    """Steps with nothing to choose: every update is applied, in order."""

    store: Ints
    """The slot for each new sample, or NO_SLOT for one that is seen but not kept."""
    updates: Updates
    arrived: Ints
    """How many of the new samples are ingested before each update. The rest follow the last."""
    kappas: Ints
    """Each update's drop rate, for the record."""
    gain: float = 1.0
    """Multiplies the learning rate."""

    @classmethod
    def without_steps(cls, store: Ints) -> "Chain":
        none = np.empty(0, np.int64)
        return cls(store, Updates.plain(none[:, None], none), none, none)


class Contest(NamedTuple):
    """The new samples are ingested, each candidate steps from the same state, and one is kept.

    In ASO a candidate is one update. In a race it is several, at a learning rate of its own.
    """

    store: Ints
    updates: Updates
    kappas: Ints
    """One for each candidate."""
    judge: Updates | None = None
    """Its batches score every candidate. Without it, each is scored on its own."""
    gains: Floats | None = None
    """Each candidate's multiple of the learning rate."""

    @property
    def steps(self) -> int:
        """How many updates each candidate has."""
        return len(self.updates.keys) // len(self.kappas)


class Round(NamedTuple):
    """The new samples are ingested, each lane takes its share of the updates from the same state,
    and their weights are averaged: local SGD (Stich, 2019)."""

    store: Ints
    updates: Updates
    kappas: Ints
    """One for each update."""
    lanes: int
    gain: float


Plan = Chain | Contest | Round


def best_of(scores: Iterable[float | Floats]) -> int | None:
    """The place of the lowest finite score, or sum of scores, and the first of equals."""
    best, lowest = None, math.inf
    for place, each in enumerate(scores):
        score = each if isinstance(each, float) else sum(each.tolist())
        if -math.inf < score < lowest:
            best, lowest = place, score
    return best
