"""What every method offers: it takes samples in, proposes a plan, and observes the scores."""

import copy
import math
from abc import ABC, abstractmethod
from typing import NamedTuple, Self

import numpy as np

from aso_ray.core.plan import Arrays, Contest, Floats, Ints, Plan
from aso_ray.core.registry import Registry
from aso_ray.core.settings import Settings
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive


class MethodSetup(NamedTuple):
    batch_size: int
    seed: int
    smallest_batch: int = 1
    """The fewest samples that have a loss."""
    plain_steps: bool = True
    """The optimiser has no momentum, so a batch's weight scales its step and nothing else."""
    auto_rate: bool = False
    averaged: bool = False
    """The result is an average of the weights."""
    gentle: bool = False
    """The model knows things that the stream cannot teach it again."""


class MethodConfig(Settings):
    """The section `method`. A subclass has a `name` and its keys, and goes into METHODS."""

    @abstractmethod
    def build(self, setup: MethodSetup) -> "Method": ...

    def shared_among(self, actors: int) -> Self:
        """With what it leaves to the number of actors filled in, at the start of a run."""
        return self


METHODS: Registry[MethodConfig] = Registry("aso_ray.methods")


class Method(ABC):
    """Owns the buffer: it decides which sample sits in which slot and which slots make a batch.

    Its steps are the same however the stream is cut into plans.
    """

    width = usual_width = 1
    """How many actors its widest step has work for, and how many most steps have."""
    adagrad = False
    """It steps by AdaGrad's step size."""
    orthogonal = False
    """It steps orthogonally to its recent gradients."""
    replicas = 1
    """How many copies of the model share its steps."""
    races = False
    """It finds the learning rate, where the setup asks for that."""
    average_steps = math.inf
    """The most steps that an average of the weights should cover."""
    shuffled = False
    """It reads the stream in random order."""

    def __init__(self, setup: MethodSetup, slots: int) -> None:
        self.setup = setup
        self.slots = slots
        self.take = setup.batch_size
        """New samples for each step after the first, which waits for a whole batch."""
        self.seen = 0
        self.steps = 0

    @property
    def held(self) -> int:
        """The most samples that the buffer has held."""
        return min(self.seen, self.slots)

    @property
    def gain(self) -> float:
        """The multiple of the learning rate at which it now steps."""
        return 1.0

    def intake(self, samples: int, steps: int) -> int:
        """How many samples the next plan wants: whole steps, until either bound is reached."""
        first = self.steps_within(self.seen)
        last = min(self.steps_within(self.seen + samples - 1), first + steps - 1)
        return self.moment_of(last) - self.seen

    def moment_of(self, step: int) -> int:
        """How many samples have come when a step is taken."""
        return self.setup.batch_size + step * self.take

    def steps_within(self, samples: int) -> int:
        return max((samples - self.setup.batch_size) // self.take + 1, 0)

    def moments_within(self, count: int) -> Ints:
        """The moments of the steps that `count` more samples allow."""
        return np.arange(self.moment_of(self.steps), self.seen + count + 1, self.take)

    @abstractmethod
    def propose(self, count: int) -> Plan:
        """Plan for `count` new samples: what `intake` asked for, or fewer at the stream's end."""

    def observe(self, contest: Contest, scores: Floats, winner: int | None) -> None:  # noqa: B027
        """Learn from how a contest went. There is no winner if no score was finite."""

    def warm_up(self) -> None:
        """Compile or load kernels before the clock starts."""
        copy.deepcopy(self).propose(self.intake(1, 1))

    def gauges(self) -> dict[str, float]:
        return {}

    def state(self) -> Arrays:
        return {"counters": np.array([self.seen, self.steps])}

    def load_state(self, state: Arrays) -> None:
        self.seen, self.steps = state["counters"].tolist()


@jit()
def update_keys(seed: int, first_step: int, steps: int, candidates: int) -> Ints:
    """A key for each candidate of each step, from (seed, step, candidate) alone."""
    keys = np.empty(steps * candidates, np.int64)
    for index in range(len(keys)):
        keys[index] = derive(derive(seed, first_step + index // candidates), index % candidates)
    return keys
