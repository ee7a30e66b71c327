"""The one training loop, for every method and workload: Algorithm 1 of Patel et al."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

from aso_ray.core.plan import Contest, Plan, Samples, best_of
from aso_ray.core.population import Later, Outcome, Population
from aso_ray.methods.base import Method
from aso_ray.training.intake import Intake


class Goal(NamedTuple):
    """The loop hands back control at whichever comes first. Only a feed is held to the time."""

    samples: int
    steps: int
    time: float


class Step(NamedTuple):
    """One turn of the loop: a contest, or steps that may still be running."""

    plan: Plan
    outcome: Later[Outcome]
    winner: int | None
    read_seconds: float
    plan_seconds: float


def train(
    intake: Intake, method: Method, population: Population, goal: Goal
) -> Iterator[tuple[Samples, Step]]:
    while method.seen < goal.samples and method.steps < goal.steps:
        began = perf_counter()
        # Take new samples from the stream.
        wanted = method.intake(goal.samples - method.seen, goal.steps - method.steps)
        samples = intake.read(wanted, goal.time)
        if not len(samples):
            return
        read = perf_counter()

        # Give them slots in the buffer, and draw a batch for each drop rate κ in the window.
        plan = method.propose(len(samples))
        seconds = read - began, perf_counter() - read

        if isinstance(plan, Contest):
            # Step from the same weights on each batch, and score each result.
            outcome = population.attempt(samples, plan)
            # Keep the weights with the lowest loss, on every replica.
            winner = best_of(outcome.scores)
            population.adopt(winner)
            # Centre the window on the winner's κ.
            method.observe(plan, outcome.scores, winner)
            yield samples, Step(plan, outcome.itself, winner, *seconds)
        else:
            # With nothing to choose, the replicas repeat the steps or share them out.
            yield samples, Step(plan, population.follow(samples, plan), None, *seconds)
