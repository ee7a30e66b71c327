"""Adaptive stochastic optimisation, as published.

Patel, Zaveri, Chambers, Randhawa and Doretto, "Online Stochastic Optimization for Data with
Temporal Dependencies", Algorithm 1.
"""

from typing import Literal, Self

import numpy as np
from pydantic import PositiveInt, model_validator

from aso_ray.core.plan import Arrays, Chain, Contest, Floats, Plan, Updates
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup, update_keys
from aso_ray.methods.fifo import Sampler, draw_batches, fifo_slots


@METHODS.register
class AsoConfig(MethodConfig):
    name: Literal["aso"]
    """ASO as published: every step tries a window of drop rates."""
    window: PositiveInt = 5
    """K: how many consecutive drop rates each step tries."""
    kappa_max: PositiveInt = 50
    """The largest drop rate. The buffer holds `batch_size` × `kappa_max` samples."""
    sampler: Sampler = "bernoulli"
    """Keep each sample with probability 1/κ, or exactly every κ-th."""

    @model_validator(mode="after")
    def _window_fits(self) -> Self:
        if self.window > self.kappa_max:
            raise ValueError(f"window ({self.window}) is wider than kappa_max ({self.kappa_max})")
        return self

    def build(self, setup: MethodSetup) -> Method:
        return Aso(self, setup)


class Aso(Method):
    def __init__(self, config: AsoConfig, setup: MethodSetup) -> None:
        super().__init__(setup, slots=setup.batch_size * config.kappa_max)
        self.config = config
        self.width = self.usual_width = config.window
        self.window = np.arange(1, config.window + 1)

    def intake(self, samples: int, steps: int) -> int:
        return super().intake(samples, steps=1)

    def propose(self, count: int) -> Plan:
        store = fifo_slots(self.seen, count, self.slots)
        self.seen += count
        if self.seen < self.moment_of(self.steps):
            return Chain.without_steps(store)
        keys = update_keys(self.setup.seed, self.steps, 1, self.width)
        seen = np.full(self.width, self.seen)
        strided = self.config.sampler == "strided"
        batches = draw_batches(seen, self.window, keys, self.setup.batch_size, self.slots, strided)
        self.steps += 1
        return Contest(store, Updates.plain(batches, keys), self.window)

    def observe(self, contest: Contest, scores: Floats, winner: int | None) -> None:
        """Recentre the window on the winner, at full width inside 1..κ_max."""
        if winner is not None:
            lowest = int(self.window[winner]) - (self.width - 1) // 2
            lowest = max(1, min(lowest, self.config.kappa_max - self.width + 1))
            self.window = np.arange(lowest, lowest + self.width)

    def state(self) -> Arrays:
        return super().state() | {"window": self.window}

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self.window = state["window"]
