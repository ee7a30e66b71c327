"""A method of your own, in one file: SGD on a random batch of the most recent samples.

aso-ray run markov plugin_path=examples/own_method.py method.name=recent method.memory=5000
"""

from typing import Literal

import numpy as np
from pydantic import PositiveInt

from aso_ray.core.plan import Chain, Updates
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup, update_keys


@METHODS.register
class RecentConfig(MethodConfig):
    name: Literal["recent"]
    memory: PositiveInt = 1000

    def build(self, setup: MethodSetup) -> Method:
        return Recent(setup, slots=self.memory)


class Recent(Method):
    def intake(self, samples: int, steps: int) -> int:
        return super().intake(samples, steps=1)

    def propose(self, count: int) -> Chain:
        store = np.arange(self.seen, self.seen + count) % self.slots
        self.seen += count
        if self.seen < self.moment_of(self.steps):
            return Chain.without_steps(store)
        # Drawn from the step's key, so that a resumed run and any number of actors agree.
        keys = update_keys(self.setup.seed, self.steps, 1, 1)
        batch = np.random.default_rng(keys).integers(self.held, size=(1, self.setup.batch_size))
        self.steps += 1
        kappa = max(self.held // self.setup.batch_size, 1)
        return Chain(store, Updates.plain(batch, keys), np.array([count]), np.array([kappa]))
