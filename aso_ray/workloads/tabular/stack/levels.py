"""A test, for each feature of whole numbers, of whether they are names rather than quantities.

Each value of such a feature is a level. Where the model's misses at a level keep to one side, as
they do for store numbers, each level gets an input of its own, like a category, and in a
regression the feature gets one more: the level's mean label.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.kernels.randomness import derive
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, example_at
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity

NO_LEVEL = 0
BUCKETS = 2**14
MOST_LEVELS = 2**16
MOST_LEVELS_PER_FEATURE = 2**12
# The share of a feature's values that must be whole.
MOSTLY = 0.9
STANDARD_ERRORS = 4.0
# Under this share of the differences between misses, the levels are not worth their inputs.
SMALLEST_SHARE = 0.1
LABEL_MEMORY = 20
# After so many values for each level, a trial that shows no promise goes on for only the first
# AWAKE values of each PERIOD, which saves most of its time.
THOROUGH = 32
AWAKE, PERIOD = 128, 1024

USED = fields(levels=np.int64)
TRIAL = fields(
    whole=np.int64,  # how many of the feature's values were whole
    levels=np.int64,
    last_level=np.int64,
    last_expected=np.float64,
    last_miss=np.float64,
    # Sums over the differences of successive misses: signed as expected, absolute, and squared.
    agreement=np.float64,
    total=np.float64,
    power=np.float64,
    nominal=np.bool_,
)
LEVEL = fields(
    value=np.float64,
    feature=np.int32,
    next=np.int32,  # in its bucket
    count=np.int64,
    miss=np.float32,  # the mean
    label=np.float32,  # the mean of the latest
)


class Levels(NamedTuple):
    """One hash table for all features."""

    used: Record
    trials: np.ndarray
    buckets: NDArray[np.int32]
    known: np.ndarray
    inputs: NDArray[np.int32]
    """Each level's own."""
    label_inputs: NDArray[np.int32]
    """Each feature's, for its level's mean label."""
    pending: ExampleStore
    """For each pending row, its levels, and their mean misses when it arrived."""


def empty_levels(capacity: Capacity, width: int) -> Levels:
    return Levels(
        record(USED, levels=1),
        np.zeros(capacity.features, TRIAL),
        np.zeros(BUCKETS, np.int32),
        np.zeros(capacity.levels, LEVEL),
        np.zeros(capacity.levels, np.int32),
        np.zeros(capacity.features, np.int32),
        ExampleStore.empty(capacity.pending, width),
    )


@inlined
def _is_on_trial(trial: Record, count: int) -> bool:
    promising = trial.agreement > SMALLEST_SHARE * trial.total or count < THOROUGH * trial.levels
    return trial.whole >= MOSTLY * count and (promising or count % PERIOD < AWAKE)


@inlined
def level_of(levels: Levels, feature: int, count: int, value: float, learning: bool) -> int:
    """The level of a feature's `count`-th value, or NO_LEVEL. Only `learning` adds one."""
    if value != np.floor(value):
        return NO_LEVEL
    trial = levels.trials[feature]
    trial.whole += learning
    if not (trial.nominal or (learning and _is_on_trial(trial, count))):
        return NO_LEVEL
    bits = int(np.float64(value + 0.0).view(np.int64))  # The sum turns minus zero into zero.
    bucket = derive(bits, feature) % BUCKETS
    index = levels.buckets[bucket]
    while index != NO_LEVEL:
        level = levels.known[index]
        if level.value == value and level.feature == feature:
            return index
        index = level.next
    if learning and trial.levels < MOST_LEVELS_PER_FEATURE and levels.used.levels < MOST_LEVELS:
        index, level = levels.used.levels, levels.known[levels.used.levels]
        level.value, level.feature, level.next = value, feature, levels.buckets[bucket]
        levels.buckets[bucket] = index
        levels.used.levels += 1
        trial.levels += 1
    return index


@routine
def update(levels: Levels, pending_index: int, miss: float, label: float) -> None:
    """Do two successive misses differ as the earlier misses at their levels did? A bias or a
    spell of bad luck moves both alike, and passes no feature.

    `miss` has a sign, and `label` is standardised, or zero for a class.
    """
    seen = example_at(levels.pending, pending_index)
    for entry, index in enumerate(seen.inputs):
        level, expected = levels.known[index], seen.values[entry]
        trial = levels.trials[level.feature]
        if index != trial.last_level and expected != trial.last_expected:
            gap = miss - trial.last_miss
            trial.agreement += gap if expected > trial.last_expected else -gap
            trial.total += abs(gap)
            trial.power += gap * gap
            # The 1 keeps misses that are tiny beside the label from passing the test.
            clear = trial.agreement > STANDARD_ERRORS * math.sqrt(trial.power + 1)
            trial.nominal |= clear and trial.agreement > SMALLEST_SHARE * trial.total
        trial.last_level, trial.last_expected, trial.last_miss = index, expected, miss
        level.count += 1
        level.miss += (miss - level.miss) / level.count
        level.label += (label - level.label) / min(level.count, LABEL_MEMORY)
