"""Steps on blocks of consecutive samples whose size is drawn anew each time."""

import numpy as np

from aso_ray.core.plan import Arrays, Chain, Floats, Ints, Plan, Updates
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive, uniform
from aso_ray.methods.base import Method, MethodSetup, update_keys
from aso_ray.methods.fifo import fifo_slots


class GeometricBlocks(Method):
    """Each step takes in 2^J units of samples, J geometric(½) within 1..j_max, and follows the
    block's mean gradient."""

    def __init__(self, setup: MethodSetup, j_max: int, unit: int | None) -> None:
        self.j_max = j_max
        self.unit = unit or setup.smallest_batch
        super().__init__(setup, slots=self.unit * 2**j_max)
        self._pending = 0  # samples of the next block that have come already

    def intake(self, samples: int, steps: int) -> int:
        ends = np.cumsum(self.unit << self._levels(min(samples, steps))) - self._pending
        return int(ends[min(int(np.searchsorted(ends, samples)), len(ends) - 1)])

    def propose(self, count: int) -> Plan:
        levels = self._levels((self._pending + count) // (2 * self.unit))
        ends = np.cumsum(self.unit << levels) - self._pending
        arrived = ends[ends <= count]
        levels = levels[: len(arrived)]
        sizes, weights = self.terms(levels)

        first_slot = np.concatenate([[0], np.cumsum(sizes)])
        starts = np.repeat(self.seen + arrived - (self.unit << levels), sizes.shape[1])
        samples = np.repeat(starts - first_slot[:-1], sizes.ravel()) + np.arange(first_slot[-1])
        first_batch = np.arange(len(arrived) + 1) * sizes.shape[1]
        keys = update_keys(self.setup.seed, self.steps, len(arrived), 1)
        updates = Updates(samples % self.slots, first_slot, weights.ravel(), first_batch, keys)

        store = fifo_slots(self.seen, count, self.slots)
        self._pending = count - int(arrived[-1]) if len(arrived) else self._pending + count
        self.seen += count
        self.steps += len(arrived)
        return Chain(store, updates, arrived, np.ones_like(arrived))

    def terms(self, levels: Ints) -> tuple[Ints, Floats]:
        """A row for each step: the sizes of the prefixes that it sums, and their weights."""
        return (self.unit << levels)[:, None], np.ones((len(levels), 1))

    def state(self) -> Arrays:
        return super().state() | {"pending": np.array(self._pending)}

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self._pending = int(state["pending"])

    def _levels(self, steps: int) -> Ints:
        return _draw_levels(self.setup.seed, self.steps, steps, self.j_max)


def level_probability(levels: Ints, j_max: int) -> Floats:
    return 0.5**levels / (1 - 0.5**j_max)


@jit()
def _draw_levels(seed: int, first_step: int, steps: int, j_max: int) -> Ints:
    key = derive(seed, -1)
    levels = np.empty(steps, np.int64)
    for index in range(steps):
        tail = 1 - uniform(key, first_step + index) * (1 - 0.5**j_max)
        levels[index] = min(1 + int(-np.log2(tail)), j_max)
    return levels
