"""The replicas that try a step's candidates, and the simplest case: one, in this process."""

import time
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from aso_ray.core.learner import Learner
from aso_ray.core.plan import Chain, Contest, Floats, Samples, best_of

T = TypeVar("T")
# Waits for the result of a call that is under way.
Later = Callable[[], T]


class Outcome(NamedTuple):
    losses: Floats
    """Each update's loss before its step."""
    scores: Floats
    """Each candidate's loss after its step. A chain has none."""
    seconds: float
    """How long the busiest replica worked."""
    gauges: dict[str, float] | None = None
    """The learner's after the step, where asking for them would take another call."""

    def itself(self) -> "Outcome":
        """As a `Later` that has nothing to wait for."""
        return self


class ReplicaLost(Exception):
    """An actor died or hung. The run goes back to its last checkpoint."""


class Population(Protocol):
    """Between steps, all replicas hold the same state. They take their calls in order."""

    remote: bool
    """They work while the caller does something else."""
    first: Learner
    """One replica's learner, or a stand-in that passes each call on to it."""
    every: Learner
    """The same, for calls that every replica's learner must get."""

    def follow(self, samples: Samples, chain: Chain) -> Later[Outcome]:
        """Apply every update of a chain."""

    def attempt(self, samples: Samples, contest: Contest) -> Outcome:
        """Try every candidate from the same start. `adopt` must follow."""

    def adopt(self, winner: int | None) -> None:
        """Keep the best candidate's state, or with None go back to the start."""


class Replica:
    """Makes each candidate's step a transaction on one learner: a loser leaves no trace."""

    remote = False

    def __init__(self, learner: Learner) -> None:
        self.learner = self.first = self.every = learner
        self._start, self._best = _Snapshot(), _Snapshot()
        self._last_tried = -1

    def warm_up(self) -> None:
        """Claim memory and load kernels before the clock starts."""
        for snapshot in (self._start, self._best):
            snapshot.save(self.learner.stepped_state())
        self.learner.warm_up()

    def follow(self, samples: Samples, chain: Chain) -> Later[Outcome]:
        began = time.perf_counter()
        losses = self.learner.follow(samples, chain)
        seconds = time.perf_counter() - began
        return Outcome(losses, losses[:0], seconds, self.learner.gauges()).itself

    def attempt(
        self, samples: Samples, contest: Contest, share: Iterable[int] | None = None
    ) -> Outcome:
        """Try the candidates of `share` (or all) in turn, and remember the best one's state."""
        began = time.perf_counter()
        candidates = list(range(len(contest.kappas)) if share is None else share)
        self.learner.ingest(samples, contest.store)
        state = self.learner.stepped_state()
        self._start.save(state)
        losses: list[float] = []
        scores: list[float] = []
        for place, candidate in enumerate(candidates):
            if place > 0:
                if best_of(scores) == place - 1:
                    self._best.save(state)
                self._start.restore(state)
            loss, score = self.learner.attempt(contest.updates, candidate, contest.judge)
            losses.append(loss)
            scores.append(score)
            self._last_tried = candidate
        return Outcome(np.array(losses), np.array(scores), time.perf_counter() - began)

    def adopt(self, winner: int | None) -> None:
        if winner != self._last_tried:
            snapshot = self._start if winner is None else self._best
            snapshot.restore(self.learner.stepped_state())


class _Snapshot:
    """A copy of some flat NumPy arrays or tensors, in memory that is reused."""

    def __init__(self) -> None:
        self._parts: list[Any] = []

    def save(self, state: list[Any]) -> None:
        if [part.shape for part in state] != [part.shape for part in self._parts]:
            self._parts = [p.copy() if isinstance(p, np.ndarray) else p.clone() for p in state]
            return
        for saved, part in zip(self._parts, state, strict=True):
            saved[:] = part

    def restore(self, state: list[Any]) -> None:
        for saved, part in zip(self._parts, state, strict=True):
            part[:] = saved
