"""Replay from a uniform sample of the whole stream: Vitter's (1985) Algorithm R."""

import math
from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from aso_ray.core.errors import InputError
from aso_ray.core.plan import NO_SLOT, Chain, Ints, Plan, Updates
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive, uniform
from aso_ray.methods.aso_long import KAPPA_FACTOR, default_memory, rungs_to_reach
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup, update_keys
from aso_ray.methods.fifo import insert_skipped


@METHODS.register
class ReservoirConfig(MethodConfig):
    name: Literal["reservoir"]
    """Replay from a uniform sample of the stream."""
    memory: PositiveInt | None = None
    """Samples held. Unset: as for `aso_long`."""
    replay: float = Field(4 / 3, ge=1, le=100)
    """Samples trained on for each new one."""

    def build(self, setup: MethodSetup) -> Method:
        return Reservoir(self, setup)


class Reservoir(Method):
    def __init__(self, config: ReservoirConfig, setup: MethodSetup) -> None:
        super().__init__(setup, slots=config.memory or default_memory(setup.batch_size))
        if self.slots < setup.batch_size:
            raise InputError(f"method.memory: needs at least a batch, {setup.batch_size} samples")
        self.take = math.ceil(setup.batch_size / config.replay)

    def propose(self, count: int) -> Plan:
        moments = self.moments_within(count)
        keys = update_keys(self.setup.seed, self.steps, len(moments), 1)
        batches = _draw(np.minimum(moments, self.slots), keys, self.setup.batch_size)
        arrived = moments - self.seen
        store = _admit(self.seen, count, arrived, self.slots, derive(self.setup.seed, -2))
        self.seen += count
        self.steps += len(moments)
        kappas = KAPPA_FACTOR ** rungs_to_reach(moments, self.setup.batch_size)
        return Chain(store, Updates.plain(batches, keys), arrived, kappas)


@jit()
def _admit(first: int, count: int, arrived: Ints, capacity: int, key: int) -> Ints:
    store = np.full(count, NO_SLOT)
    for index in range(count):
        seen = first + index
        slot = seen if seen < capacity else int(uniform(key, seen) * (seen + 1))
        if slot < capacity:
            # A step's samples are written at once, so no two of them may share a slot.
            step = np.searchsorted(arrived, index, side="right")
            earlier = store[arrived[step - 1] if step else 0 : index]
            earlier[earlier == slot] = NO_SLOT
            store[index] = slot
    return store


@jit()
def _draw(held: Ints, keys: Ints, size: int) -> Ints:
    batches = np.empty((len(keys), size), np.int64)
    for row in range(len(keys)):
        key = derive(keys[row], -1)
        for filled in range(size):
            insert_skipped(batches[row], filled, int(uniform(key, filled) * (held[row] - filled)))
    return batches
