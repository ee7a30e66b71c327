"""A population of Ray actors: fan a step out, gather the scores, have the winner broadcast."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle
from typing import Any, cast

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from aso_ray.cluster.actor import ReplicaActor
from aso_ray.cluster.layout import ClusterConfig, Layout, no_room
from aso_ray.cluster.startup import live_nodes
from aso_ray.core.errors import InputError, RunError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import Chain, Contest, Floats, Round, Samples, best_of
from aso_ray.core.population import Later, Outcome, ReplicaLost, T

log = logging.getLogger(__name__)

# Importing torch and compiling kernels can take longer than any step.
START_SECONDS = 900
FEWER_WAIT_SECONDS = 3
CALLS_AHEAD = 2
# Above this, a block goes into the object store once rather than with each actor's call.
SHARED_BYTES = 100_000


def _dealt_back(shares: Sequence[Floats]) -> Floats:
    """In their first order, the items that were dealt out to the actors in turn."""
    count, size = sum(map(len, shares)), len(shares)
    return np.array([shares[place % size][place // size] for place in range(count)])


def _request(layout: Layout) -> PlacementGroup:
    bundle = {"CPU": float(layout.threads)} | ({"GPU": layout.gpus} if layout.gpus else {})
    return placement_group([bundle] * layout.actors, strategy=layout.strategy)


class _StandIn:
    """Passes each call of a method on, by the method's name."""

    def __init__(self, call: Callable[..., Any]) -> None:
        self._call = call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)


class ActorPopulation:
    """Candidate or lane i goes to actor i mod n, so the number of actors changes only the time."""

    remote = True

    def __init__(self, config: ClusterConfig) -> None:
        self._config = config
        self._groups: list[PlacementGroup] = []
        self._room_again: list[ray.ObjectRef] = []
        self._actors: list[Any] = []
        self._unchecked: list[ray.ObjectRef] = []
        self.first = cast(Learner, _StandIn(partial(self._call_learners, 1)))
        self.every = cast(Learner, _StandIn(partial(self._call_learners, None)))

    def start(
        self,
        layout: Layout,
        factory: Callable[[LearnerSetup], Learner],
        setup: LearnerSetup,
        accept_fewer: bool,
    ) -> None:
        self._groups = [group := self._reserve(layout, accept_fewer)]
        if missing := layout.actors - (size := group.bundle_count):
            # A request that stands also tells an autoscaler what to bring.
            self._groups.append(_request(layout._replace(actors=missing)))
            self._room_again = [self._groups[-1].ready()]
        actor = ray.remote(ReplicaActor)
        self._actors = [
            actor.options(
                num_cpus=layout.threads,
                num_gpus=layout.gpus,
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            ).remote()
            for rank in range(size)
        ]
        self._gather([actor.build.remote(factory, setup) for actor in self._actors], START_SECONDS)
        if size > 1:
            machines = set(self._gather([actor.machine.remote() for actor in self._actors]))
            opening = self._actors[0].open_rendezvous.remote(size, len(machines) == 1)
            [place] = self._gather([opening], START_SECONDS)
            wait = max(self._config.hang_seconds, START_SECONDS)
            joins = [
                actor.join.remote(place, rank, size, layout.gpus > 0.5, wait)
                for rank, actor in enumerate(self._actors)
            ]
            self._gather(joins, START_SECONDS)

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        for group in self._groups:
            remove_placement_group(group)

    def follow(self, samples: Samples, plan: Chain | Round) -> Later[Outcome]:
        # There is nothing to choose, so the driver need not wait for the result.
        block = self._share(samples)
        later = self._later([actor.follow.remote(block, plan) for actor in self._actors])

        def outcome() -> Outcome:
            shares = later()
            whole = shares[0]._replace(seconds=[share.seconds[0] for share in shares])
            if isinstance(plan, Chain):
                return whole
            return whole._replace(losses=_dealt_back([share.losses for share in shares]))

        return outcome

    def attempt(self, samples: Samples, contest: Contest) -> Outcome:
        block = self._share(samples)
        shares = self._gather([actor.attempt.remote(block, contest) for actor in self._actors])
        losses, scores, seconds, gauges = zip(*shares, strict=True)
        every = _dealt_back(scores)
        winners = gauges[(best_of(every) or 0) % len(shares)]
        return Outcome(_dealt_back(losses), every, [each for [each] in seconds], winners)

    def adopt(self, winner: int | None) -> None:
        # Not waited for: an actor takes its calls in order, and the driver has work of its own.
        self._later([actor.adopt.remote(winner) for actor in self._actors])

    def deal(self, work: Callable[..., T], calls: Iterable[tuple[Any, ...]]) -> Iterator[T]:
        # They stay out of `_unchecked`, or the failure of one that nobody waits for any more would
        # be raised in the save that follows.
        sent: deque[ray.ObjectRef] = deque()
        for actor, arguments in zip(cycle(self._actors), calls):
            sent.append(actor.apply.remote(work, *arguments))
            if len(sent) > CALLS_AHEAD * len(self._actors):
                yield from self._gather([sent.popleft()])
        for call in sent:
            yield from self._gather([call])

    def could_grow(self) -> bool:
        return bool(self._room_again and ray.wait(self._room_again, timeout=0)[0])

    def _call_learners(self, count: int | None, method: str, *arguments: Any) -> Any:
        actors = self._actors[:count]
        return self._gather([actor.call_learner.remote(method, *arguments) for actor in actors])[0]

    def _share(self, samples: Samples) -> Any:
        large = getattr(samples, "nbytes", 0) > SHARED_BYTES
        return ray.put(samples) if large and len(self._actors) > 1 else samples

    def _gather(self, calls: list[ray.ObjectRef], seconds: float | None = None) -> list[Any]:
        return self._later(calls, seconds)()

    def _later(self, calls: list[ray.ObjectRef], seconds: float | None = None) -> Later[list[Any]]:
        self._unchecked += calls
        return partial(self._results, calls, seconds or self._config.hang_seconds)

    def _results(self, calls: list[ray.ObjectRef], seconds: float) -> list[Any]:
        """Any failure of these calls or earlier ones is raised at once, since the other actors may
        be waiting on it. All of them share one deadline."""
        due = self._unchecked.index(calls[-1]) + 1 if calls[-1] in self._unchecked else 0
        waiting, self._unchecked = self._unchecked[:due], self._unchecked[due:]
        deadline, results = time.monotonic() + seconds, {}
        try:
            while waiting:
                done, waiting = ray.wait(waiting, timeout=max(deadline - time.monotonic(), 0))
                if not done:
                    raise ReplicaLost(f"an actor gave no answer in {seconds:g} s")
                results[done[0]] = ray.get(done[0])
            return [results[call] if call in results else ray.get(call) for call in calls]
        except RayTaskError as error:
            raise error.cause from error
        except RayError as error:
            raise ReplicaLost(f"an actor died ({type(error).__name__})") from error

    def _reserve(self, layout: Layout, accept_fewer: bool) -> PlacementGroup:
        wait = self._config.wait_seconds
        for actors in range(layout.actors, 0, -1) if accept_fewer else [layout.actors]:
            group = _request(layout._replace(actors=actors))
            hurry = 1 < actors < layout.actors
            if group.wait(min(FEWER_WAIT_SECONDS, wait) if hurry else wait):
                if actors < layout.actors:
                    log.warning("Going on with %s", layout._replace(actors=actors))
                return group
            remove_placement_group(group)
        free = ray.available_resources()
        raise (RunError if accept_fewer else InputError)(
            f"{no_room(layout, live_nodes())}, of which {free.get('CPU', 0):g} cores and "
            f"{free.get('GPU', 0):g} GPUs are free. Waited {wait:g} s (cluster.wait_seconds)"
        )
