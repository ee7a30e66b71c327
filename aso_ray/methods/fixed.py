"""φ_κ with one drop rate and no population: the ablation of Patel et al., figure 6."""

from typing import Literal

import numpy as np
from pydantic import PositiveInt

from aso_ray.core.plan import Chain, Updates
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup, update_keys
from aso_ray.methods.fifo import Sampler, draw_batches, fifo_slots


@METHODS.register
class FixedConfig(MethodConfig):
    name: Literal["fixed"]
    """One drop rate, and no population."""
    kappa: PositiveInt = 50
    """The drop rate. The buffer holds `batch_size` × `kappa` samples."""
    sampler: Sampler = "bernoulli"
    """Keep each sample with probability 1/κ, or exactly every κ-th."""

    def build(self, setup: MethodSetup) -> Method:
        return FixedRate(setup, self.kappa, self.sampler)


class FixedRate(Method):
    def __init__(self, setup: MethodSetup, kappa: int, sampler: Sampler = "bernoulli") -> None:
        super().__init__(setup, slots=setup.batch_size * kappa)
        self.kappa = kappa
        self.strided = sampler == "strided"

    def propose(self, count: int) -> Chain:
        size = self.setup.batch_size
        arrived = self.moments_within(count) - self.seen
        kappas = np.full(len(arrived), self.kappa)
        keys = update_keys(self.setup.seed, self.steps, len(arrived), 1)
        moments = self.seen + arrived
        if self.kappa == 1:  # The newest samples: there is nothing to draw.
            batches = (moments[:, None] - np.arange(1, size + 1)) % self.slots
        else:
            batches = draw_batches(moments, kappas, keys, size, self.slots, self.strided)
        store = fifo_slots(self.seen, count, self.slots)
        self.seen += count
        self.steps += len(arrived)
        return Chain(store, Updates.plain(batches, keys), arrived, kappas)
