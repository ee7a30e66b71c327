"""The replicas that try a step's candidates, and the simplest case: one, in this process."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from aso_ray.core.learner import Learner, Team
from aso_ray.core.plan import Chain, Contest, Floats, Round, Samples, Updates, best_of

T = TypeVar("T")
# Waits for the result of a call that is under way.
Later = Callable[[], T]
ALONE = Team(0, 1, lambda parts, source: None)


class Outcome(NamedTuple):
    losses: Floats
    """Each update's loss before its step."""
    scores: Floats
    """Each candidate's loss after its steps: in a race, a row with one for each batch of the
    judge. Only a contest has any."""
    seconds: list[float]
    """How long each replica worked."""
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

    def follow(self, samples: Samples, plan: Chain | Round) -> Later[Outcome]:
        """Apply every update of a plan that has nothing to choose."""

    def attempt(self, samples: Samples, contest: Contest) -> Outcome:
        """Try every candidate from the same start. `adopt` must follow."""

    def adopt(self, winner: int | None) -> None:
        """Keep the best candidate's state, or with None go back to the start."""

    def deal(self, work: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        """`work(learner, *arguments)` for each of the calls, on one replica after another and side
        by side. It must change nothing that a step reads."""

    def could_grow(self) -> bool:
        """It has fewer replicas than were asked for, and there is room for the rest again."""


class Replica:
    """Makes each candidate's step a transaction on one learner: a loser leaves no trace."""

    remote = False

    def __init__(self, learner: Learner) -> None:
        self.learner = self.first = self.every = learner
        self._start, self._best = _Snapshot(), _Snapshot()
        self._ends: defaultdict[int, _Snapshot] = defaultdict(_Snapshot)
        self._last_tried = -1
        self._gains: Floats | None = None

    def warm_up(self) -> None:
        """Claim memory and load kernels before the clock starts."""
        for snapshot in (self._start, self._best):
            snapshot.save(self.learner.stepped_state())
        self.learner.warm_up()

    def follow(
        self, samples: Samples, plan: Chain | Round, team: Team | None = None
    ) -> Later[Outcome]:
        began, learner = time.perf_counter(), self.learner
        learner.gain, learner.team = plan.gain, team if isinstance(plan, Chain) else None
        if isinstance(plan, Chain):
            losses = learner.follow(samples, plan)
            seconds = time.perf_counter() - began
        else:
            learner.ingest(samples, plan.store)
            learner.catch_up()
            team = team or ALONE
            losses, ends = self._run_lanes(plan, range(team.rank, plan.lanes, team.size))
            seconds = time.perf_counter() - began
            self._average(ends, plan.lanes, team)
        return Outcome(losses, losses[:0], [seconds], learner.gauges()).itself

    def attempt(
        self, samples: Samples, contest: Contest, share: Iterable[int] | None = None
    ) -> Outcome:
        """Try the candidates of `share` (or all) in turn, and remember the best one's state."""
        began, learner = time.perf_counter(), self.learner
        candidates = list(range(len(contest.kappas)) if share is None else share)
        learner.team, self._gains = None, contest.gains
        learner.ingest(samples, contest.store)
        learner.catch_up()
        state = learner.stepped_state()
        self._start.save(state)
        losses: list[Any] = []
        scores: list[Any] = []
        for place, candidate in enumerate(candidates):
            if place > 0:
                if best_of(scores) == place - 1:
                    self._best.save(state)
                self._start.restore(state)
            learner.gain = 1.0 if contest.gains is None else float(contest.gains[candidate])
            loss, score = self._try(contest, candidate)
            losses.append(loss)
            scores.append(score)
            self._last_tried = candidate
        return Outcome(np.array(losses), np.array(scores), [time.perf_counter() - began])

    def adopt(self, winner: int | None) -> None:
        if self._gains is not None:
            self.learner.gain = float(self._gains[winner or 0])
        if winner != self._last_tried:
            snapshot = self._start if winner is None else self._best
            snapshot.restore(self.learner.stepped_state())

    def deal(self, work: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        return (work(self.learner, *arguments) for arguments in calls)

    def could_grow(self) -> bool:
        return False

    def _try(self, contest: Contest, candidate: int) -> tuple[Any, Any]:
        if contest.steps == 1 or contest.judge is None:
            return self.learner.attempt(contest.updates, candidate, contest.judge)
        losses = self._steps(contest.updates, candidate, contest.steps)
        return losses, self.learner.judge(contest.judge)

    def _steps(self, updates: Updates, lane: int, steps: int) -> list[float]:
        return [self.learner.step(updates, lane * steps + step) for step in range(steps)]

    def _run_lanes(self, plan: Round, share: range) -> tuple[Floats, dict[int, list[Any]]]:
        """The losses of each lane of `share`, and the state that it ends in."""
        state, losses = self.learner.stepped_state(), []
        ends: dict[int, list[Any]] = {}
        if len(share) > 1:
            self._start.save(state)
        for lane in share:
            if ends:
                self._start.restore(state)
            losses.append(self._steps(plan.updates, lane, len(plan.kappas) // plan.lanes))
            ends[lane] = self._ends[lane].save(state)
        return np.array(losses), ends

    def _average(self, ends: dict[int, list[Any]], lanes: int, team: Team) -> None:
        """Summed in the lanes' order, which an all-reduce would not promise, so that the bits are
        the same on any number of actors."""
        state, averaged = self.learner.stepped_state(), self.learner.averaged_state()
        if 0 in ends:
            self._ends[0].restore(state)
        team.broadcast(state, 0)
        for lane in range(1, lanes):
            end = (ends[lane] if lane in ends else self._best.like(state))[: len(averaged)]
            team.broadcast(end, lane % team.size)
            for total, part in zip(averaged, end, strict=True):
                part -= total  # a running mean, so that what no lane moved keeps its bits
                part /= lane + 1
                total += part


class _Snapshot:
    """A copy of some flat NumPy arrays or tensors, in memory that is reused."""

    def __init__(self) -> None:
        self._parts: list[Any] = []

    def like(self, state: list[Any]) -> list[Any]:
        """Memory of its shapes, with any values."""
        if [part.shape for part in state] != [part.shape for part in self._parts]:
            self._parts = [p.copy() if isinstance(p, np.ndarray) else p.clone() for p in state]
        return self._parts

    def save(self, state: list[Any]) -> list[Any]:
        for saved, part in zip(self.like(state), state, strict=True):
            saved[:] = part
        return self._parts

    def restore(self, state: list[Any]) -> None:
        for saved, part in zip(self._parts, state, strict=True):
            part[:] = saved
