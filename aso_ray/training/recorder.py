"""Boiling each stretch of steps down to a line of metrics, without making the actors wait."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Contest
from aso_ray.core.population import Outcome, Population
from aso_ray.store.metrics import MetricsWriter
from aso_ray.training.divergence import DivergenceCheck
from aso_ray.training.loop import Step

FIRST_STEPS, LAST_STEPS = 4, 32


class Stretch(NamedTuple):
    steps: list[Step]
    samples_after: int
    steps_after: int
    gauges: dict[str, float]
    """Those that the driver knows."""


class EndLosses(NamedTuple):
    """The training losses of a run's first steps, and of its latest."""

    first: list[float] | None
    """None where its checkpoint did not keep them."""
    last: list[float]

    def add(self, losses: np.ndarray) -> None:
        if self.first is not None:
            self.first.extend(losses[: FIRST_STEPS - len(self.first)].tolist())
        self.last[:] = (self.last + losses[-LAST_STEPS:].tolist())[-LAST_STEPS:]

    def means(self) -> dict[str, float]:
        return {f"{end}_loss": float(np.mean(it)) for end, it in self._asdict().items() if it}


class Recorder:
    """Actors that follow a chain are sent the next stretch before their last is written."""

    def __init__(
        self,
        metrics: MetricsWriter,
        population: Population,
        divergence: DivergenceCheck,
        train_seconds: float,
        ends: EndLosses,
    ) -> None:
        self._metrics, self._population, self._divergence = metrics, population, divergence
        self.train_seconds, self.ends = train_seconds, ends
        self.loss: float | None = None
        """In the last line written."""
        self._unwritten: Stretch | None = None
        self._clock = perf_counter()

    def record(self, stretch: Stretch) -> None:
        running = stretch.steps and not isinstance(stretch.steps[-1].plan, Contest)
        # The time of one that has ended must not go to the line before it.
        own = 0 if running else sum(max(step.outcome().seconds) for step in stretch.steps)
        self._catch_up(ago=own)
        self._unwritten = stretch
        if not (running and self._population.remote):
            self._catch_up()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """With all steps finished and written, and the training's clock stopped."""
        self._catch_up()
        began = perf_counter()
        yield
        self._clock += perf_counter() - began

    def _catch_up(self, ago: float = 0) -> None:
        stretch, self._unwritten = self._unwritten, None
        if stretch is None or not stretch.steps:
            return
        steps, learner = stretch.steps, self._population.first
        outcomes = [step.outcome() for step in steps]
        losses, kappas = map(np.concatenate, zip(*map(_kept, steps, outcomes), strict=True))
        if last := next((step for step in reversed(steps) if len(step.plan.kappas)), None):
            index = _last_kept(last)
            self._divergence.count(losses, lambda: learner.loss_ceiling(last.plan.updates, index))
            self._divergence.require_sound(stretch.steps_after, ending=False)

        finite = losses[np.isfinite(losses)]
        self.ends.add(finite)
        means = {"train/loss": finite, "kappa/chosen": kappas}
        scalars = {name: float(values.mean()) for name, values in means.items() if len(values)}
        scalars |= _contests(steps) | stretch.gauges
        scalars |= learner.gauges() if outcomes[-1].gauges is None else outcomes[-1].gauges
        scalars |= self._times(steps, outcomes, len(losses), perf_counter() - ago)
        counts = dict(zip(*(it.tolist() for it in np.unique_counts(kappas)), strict=True))
        self._metrics.write(stretch.samples_after, stretch.steps_after, scalars, counts)
        self.loss = scalars.get("train/loss")

    def _times(
        self, steps: list[Step], outcomes: list[Outcome], count: int, ended: float
    ) -> dict[str, float]:
        elapsed = max(ended - self._clock, 0)
        self._clock += elapsed
        self.train_seconds += elapsed
        seconds = {
            "read": sum(step.read_seconds for step in steps),
            "plan": sum(step.plan_seconds for step in steps),
            "compute": sum(max(outcome.seconds) for outcome in outcomes),
        }
        # A call that waited for these steps may still have counted them with the last line.
        elapsed = max(elapsed, seconds["compute"])
        seconds["exchange"] = max(elapsed - sum(seconds.values()), 0)
        rate = sum(len(step.plan.store) for step in steps) / elapsed
        each = {f"time/{name}_ms": 1000 * total / max(count, 1) for name, total in seconds.items()}
        worked = np.sum([outcome.seconds for outcome in outcomes], axis=0).tolist()
        busy = {f"time/busy_actor_{n}": it / elapsed for n, it in enumerate(worked, start=1)}
        return {"time/samples_per_second": rate} | each | (busy if self._population.remote else {})


def _kept(step: Step, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The loss before each step that was kept, and its κ. A contest without a winner has none."""
    plan = step.plan
    if not isinstance(plan, Contest):
        return outcome.losses.ravel(), plan.kappas
    if step.winner is None:
        return np.array([math.nan]), plan.kappas[:0]
    return np.ravel(outcome.losses[step.winner]), np.full(plan.steps, plan.kappas[step.winner])


def _last_kept(step: Step) -> int:
    if isinstance(step.plan, Contest) and step.winner is not None:
        return (step.winner + 1) * step.plan.steps - 1
    return len(step.plan.updates.keys) - 1


def _contests(steps: list[Step]) -> dict[str, float]:
    """The scores in the last race, and in the last contest for κ."""
    scalars: dict[str, float] = {}
    for step in steps:
        if isinstance(step.plan, Contest) and step.plan.steps > 1:
            lower, higher = step.outcome().scores.mean(axis=1).tolist()
            scalars |= {"race/lower_rate_loss": lower, "race/higher_rate_loss": higher}
    for step in reversed(steps):
        if isinstance(step.plan, Contest) and step.plan.steps == 1:
            kappas, scores = step.plan.kappas.astype(float), step.outcome().scores.tolist()
            scalars |= {"kappa/window_low": kappas.min(), "kappa/window_high": kappas.max()}
            return scalars | {f"candidates/loss_{n}": it for n, it in enumerate(scores, start=1)}
    return scalars
