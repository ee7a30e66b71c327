"""Boiling each stretch of steps down to a line of metrics, without making the actors wait."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Chain, Contest
from aso_ray.core.population import Outcome, Population
from aso_ray.store.metrics import MetricsWriter
from aso_ray.training.divergence import DivergenceCheck
from aso_ray.training.loop import Step


class Stretch(NamedTuple):
    steps: list[Step]
    samples_after: int
    steps_after: int
    gauges: dict[str, float]
    """Those that the driver knows."""


class Recorder:
    """Actors that follow a chain are sent the next stretch before their last is written."""

    def __init__(
        self,
        metrics: MetricsWriter,
        population: Population,
        divergence: DivergenceCheck,
        train_seconds: float,
    ) -> None:
        self._metrics, self._population, self._divergence = metrics, population, divergence
        self.train_seconds = train_seconds
        self.loss: float | None = None
        """In the last line written."""
        self._unwritten: Stretch | None = None
        self._clock = perf_counter()

    def record(self, stretch: Stretch) -> None:
        self._catch_up()
        self._unwritten = stretch
        running = stretch.steps and isinstance(stretch.steps[-1].plan, Chain)
        if not (running and self._population.remote):
            self._catch_up()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """With all steps finished and written, and the training's clock stopped."""
        self._catch_up()
        began = perf_counter()
        yield
        self._clock += perf_counter() - began

    def _catch_up(self) -> None:
        stretch, self._unwritten = self._unwritten, None
        if stretch is None or not stretch.steps:
            return
        steps, learner = stretch.steps, self._population.first
        outcomes = [step.outcome() for step in steps]
        losses, kappas = map(np.concatenate, zip(*map(_kept, steps, outcomes), strict=True))
        if last := next((step for step in reversed(steps) if len(step.plan.kappas)), None):
            index = len(last.plan.kappas) - 1 if last.winner is None else last.winner
            self._divergence.count(losses, lambda: learner.loss_ceiling(last.plan.updates, index))
            self._divergence.require_sound(stretch.steps_after, ending=False)

        means = {"train/loss": losses[np.isfinite(losses)], "kappa/chosen": kappas}
        scalars = {name: float(values.mean()) for name, values in means.items() if len(values)}
        scalars |= _last_contest(steps) | stretch.gauges
        scalars |= learner.gauges() if outcomes[-1].gauges is None else outcomes[-1].gauges
        scalars |= self._times(steps, outcomes, len(losses))
        counts = dict(zip(*(it.tolist() for it in np.unique_counts(kappas)), strict=True))
        self._metrics.write(stretch.samples_after, stretch.steps_after, scalars, counts)
        self.loss = scalars.get("train/loss")

    def _times(self, steps: list[Step], outcomes: list[Outcome], count: int) -> dict[str, float]:
        began, self._clock = self._clock, perf_counter()
        elapsed = self._clock - began
        self.train_seconds += elapsed
        seconds = {
            "read": sum(step.read_seconds for step in steps),
            "plan": sum(step.plan_seconds for step in steps),
            "compute": sum(outcome.seconds for outcome in outcomes),
        }
        seconds["exchange"] = max(elapsed - sum(seconds.values()), 0)
        rate = sum(len(step.plan.store) for step in steps) / elapsed
        each = {f"time/{name}_ms": 1000 * total / max(count, 1) for name, total in seconds.items()}
        return {"time/samples_per_second": rate} | each


def _kept(step: Step, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The loss before each step that was kept, and its κ. A contest without a winner has none."""
    if isinstance(step.plan, Chain):
        return outcome.losses, step.plan.kappas
    if step.winner is None:
        return np.array([math.nan]), step.plan.kappas[:0]
    won = slice(step.winner, step.winner + 1)
    return outcome.losses[won], step.plan.kappas[won]


def _last_contest(steps: list[Step]) -> dict[str, float]:
    for step in reversed(steps):
        if isinstance(step.plan, Contest):
            kappas, scores = step.plan.kappas.astype(float), step.outcome().scores.tolist()
            window = {"kappa/window_low": kappas.min(), "kappa/window_high": kappas.max()}
            return window | {f"candidates/loss_{n}": it for n, it in enumerate(scores, start=1)}
    return {}
