"""Notices a change of concept as a rise in the misses.

This is the cumulative-sum test of Page (1954), "Continuous inspection schemes", on standardised
misses z: S ← max(0, S + z − delta), with an alarm when S passes the threshold.
"""

import math
from typing import NamedTuple

import numpy as np

from aso_ray.kernels.compiled import Record, fields, inlined


class PageHinkley(NamedTuple):
    delta: float = 0.2
    threshold: float = 28.0
    largest_score: float = 3.0
    memory: int = 500
    """The rows over which the mean and variance of the misses are taken."""
    correlation_memory: int = 2000
    largest_correlation: float = 0.9


DRIFT = fields(
    rows_since_drift=np.int64,  # of the labelled ones
    average=np.float64,
    variance=np.float64,
    last_score=np.float64,
    correlation=np.float64,  # of a score with the one before it
    excess=np.float64,  # S
    excess_rows=np.int64,  # how long it has been above zero
    alarms=np.int64,
)


@inlined
def detect_drift(test: PageHinkley, drift: Record, miss: float) -> bool:
    """Whether this miss sounds the alarm. The change is dated to where the excess began."""
    drift.rows_since_drift += 1
    gap, share = miss - drift.average, 1 / min(drift.rows_since_drift, test.memory)
    drift.average += share * gap
    drift.variance += share * (gap * gap - drift.variance)
    score = min(gap / math.sqrt(drift.variance + 1e-12), test.largest_score)
    drift.correlation += (score * drift.last_score - drift.correlation) / test.correlation_memory
    drift.last_score = score
    drift.excess += score - test.delta
    drift.excess_rows += 1
    # Misses that come in bursts, as under late labels, make the sum wander further by chance.
    correlation = min(max(drift.correlation, 0.0), test.largest_correlation)
    alarm = drift.excess > test.threshold * (1 + correlation) / (1 - correlation)
    if alarm:
        drift.rows_since_drift = drift.excess_rows
        drift.alarms += 1
    if alarm or drift.excess <= 0:
        drift.excess, drift.excess_rows = 0.0, 0
    return alarm
