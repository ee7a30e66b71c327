"""Running z-scores and ranks, from the rows so far and never from a later one."""

import math

import numpy as np

from aso_ray.kernels.compiled import Record, fields, inlined
from aso_ray.workloads.tabular.pipeline.moments import MOMENT_FIELDS, count_in, forget_outliers
from aso_ray.workloads.tabular.pipeline.target import clipped

LARGEST_SCORE = 6.0

FEATURE = fields(
    **MOMENT_FIELDS,
    graded=np.bool_,  # it has been something other than 0 and 1
    # Only `rough_rank` keeps these.
    last=np.float64,
    moves=np.int64,
    median=np.float64,
    deviation=np.float64,  # the median distance from the median
)


@inlined
def observe(features: np.ndarray, index: int, value: float, learning: bool) -> Record:
    """A feature's statistics with `value` counted in. Unless `learning`, on the spare last one."""
    if not learning:
        features[-1] = features[index]
        index = len(features) - 1
    feature = features[index]
    count_in(feature, value)
    feature.graded |= value != 0 and value != 1 and not feature.outlying
    if feature.graded and not feature.outlying:
        forget_outliers(feature, value, 0.0)  # A feature that stands still has nothing to lose.
    return feature


@inlined
def scaled(feature: Record, value: float) -> float:
    """Zeros and ones are only centred: the z-score of a rare one would be huge."""
    if not feature.graded:
        # What is 1 whenever it is there, as a category is, stays 1.
        return clipped(value - feature.average, LARGEST_SCORE) if feature.average < 1 else 1.0
    if feature.variance == 0:
        return 0.0
    return clipped((value - feature.average) / math.sqrt(feature.variance), LARGEST_SCORE)


@inlined
def scaled_around_zero(feature: Record, value: float) -> float:
    """For a sparse table, where an absent value is a zero and has to stay one."""
    power = feature.variance + feature.average**2
    return clipped(value / math.sqrt(power), LARGEST_SCORE) if power > 0 else 0.0


@inlined
def rough_rank(feature: Record, value: float) -> float:
    """Where `value` lies, from 0 to 1, by a running median and deviation that outliers cannot move.

    Both are stochastic approximations. A repeat of the last value is not counted, or the deviation
    of a feature that is mostly zero would shrink to nothing.
    """
    if feature.moves == 0 or feature.restarted:
        feature.median, feature.deviation = feature.average, math.sqrt(feature.variance)
        feature.moves = 0
    if feature.deviation == 0:
        return 0.5
    gap = value - feature.median
    if value != feature.last or feature.moves == 0:
        feature.last, feature.moves = value, feature.moves + 1
        gain = 2 / (feature.moves + 1)
        feature.median += math.copysign(min(gain * feature.deviation, abs(gap)), gap)
        feature.deviation *= 1 + gain if abs(gap) > feature.deviation else 1 / (1 + gain)
    # About even in quantiles for a normal feature, and slow to saturate on a long tail.
    score = gap / feature.deviation
    return (1 + score / math.sqrt(2 + 2 * abs(score) + score**2)) / 2
