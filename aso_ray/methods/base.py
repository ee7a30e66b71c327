"""What every method offers: it takes samples in, proposes a plan, and observes the scores."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numba import njit

from aso_ray.plan import Arrays, Contest, Floats, Ints, Plan
from aso_ray.randomness import derive


class MethodSetup(NamedTuple):
    batch_size: int
    seed: int
    smallest_batch: int = 1
    """The fewest samples that have a loss."""


class Method(ABC):
    """Owns the buffer: it decides which sample sits in which slot and which slots make a batch.

    Its steps are the same however the stream is cut into plans.
    """

    candidates = 1
    """The most updates that one step tries."""
    adagrad = False
    """It steps by AdaGrad's step size."""
    shuffled = False
    """It reads the stream in random order."""

    def __init__(self, setup: MethodSetup, slots: int) -> None:
        self.setup = setup
        self.slots = slots
        self.seen = 0
        self.steps = 0

    @property
    def held(self) -> int:
        """The most samples that the buffer has held."""
        return min(self.seen, self.slots)

    def intake(self, samples: int, steps: int) -> int:
        """How many samples the next plan wants: whole steps, until either bound is reached."""
        size = self.setup.batch_size
        return min(-(-samples // size), steps) * size

    @abstractmethod
    def propose(self, count: int) -> Plan:
        """Plan for `count` new samples: what `intake` asked for, or fewer at the stream's end."""

    def observe(self, contest: Contest, scores: Floats, winner: int | None) -> None:  # noqa: B027
        """Learn from how a contest went. There is no winner if no score was finite."""

    def state(self) -> Arrays:
        return {"counters": np.array([self.seen, self.steps])}

    def load_state(self, state: Arrays) -> None:
        self.seen, self.steps = state["counters"].tolist()


@njit(cache=True)
def update_keys(seed: int, first_step: int, steps: int, candidates: int) -> Ints:
    """A key for each candidate of each step, from (seed, step, candidate) alone."""
    keys = np.empty(steps * candidates, np.int64)
    for index in range(len(keys)):
        keys[index] = derive(derive(seed, first_step + index // candidates), index % candidates)
    return keys
