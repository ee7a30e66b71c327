"""The circular buffer of Patel et al., and their sampler φ_κ.

The i-th sample of the stream sits in slot i mod capacity, so the count of samples seen is the
buffer's whole state.
"""

import math
from typing import Literal

import numpy as np

from aso_ray.core.plan import Ints
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive, uniform

Sampler = Literal["bernoulli", "strided"]


@jit()
def fifo_slots(first: int, count: int, capacity: int) -> Ints:
    """The slots of `count` consecutive samples, starting at the stream's `first`."""
    return (first + np.arange(count)) % capacity


@jit()
def draw_batches(
    seen: Ints, kappas: Ints, keys: Ints, size: int, capacity: int, strided: bool
) -> Ints:
    """One batch of slots for each (seen, κ, key), newest sample first."""
    batches = np.empty((len(keys), size), np.int64)
    for row in range(len(keys)):
        ages = batches[row]
        # The learner draws from the key's children 0, 1, ...; the sampler keeps clear of them.
        _draw_ages(ages, min(seen[row], capacity), kappas[row], derive(keys[row], -1), strided)
        for index in range(size):
            ages[index] = (seen[row] - 1 - ages[index]) % capacity
    return batches


@jit()
def _draw_ages(ages: Ints, held: int, kappa: int, key: int, strided: bool) -> None:
    """φ_κ: walk back from the newest sample (age 0), keeping one in κ, until `ages` is full."""
    kept, age = 0, -1
    while kept < len(ages):
        if strided or kappa == 1:
            age = kept * kappa
        else:
            # The wait for the next success of a 1/κ coin is geometric: one draw, whatever κ is.
            age += 1 + int(math.log(uniform(key, kept)) / math.log1p(-1 / kappa))
        if age >= held:
            break
        ages[kept] = age
        kept += 1
    for filled in range(kept, len(ages)):
        insert_skipped(ages, filled, int(uniform(key, len(ages) + filled) * (held - filled)))


@jit()
def insert_skipped(ages: Ints, filled: int, rank: int) -> None:
    """Add the `rank`-th age that the sorted `ages[:filled]` lacks, keeping them sorted."""
    place = 0
    while place < filled and ages[place] <= rank + place:
        place += 1
    for index in range(filled, place, -1):
        ages[index] = ages[index - 1]
    ages[place] = rank + place
