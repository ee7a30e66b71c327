"""Notices a change of concept: Page's (1954) cumulative-sum test for a rise in the misses."""

import math

import numpy as np

from aso_ray.kernels.compiled import Record, fields, inlined

MEMORY = 500
PERSISTENCE_MEMORY = 2000
MOST_PERSISTENCE = 0.9
# These three are in standard deviations of a miss.
LARGEST_SHOCK = 3.0
SLACK = 0.2
ALARM = 28.0

DRIFT = fields(
    calm=np.int64,  # how many lessons have come since the concept last changed
    usual_miss=np.float64,
    miss_variance=np.float64,
    last_shock=np.float64,
    persistence=np.float64,  # the correlation of a shock with the one before it
    excess=np.float64,
    excess_lessons=np.int64,  # how long the excess has been above zero
    alarms=np.int64,
)


@inlined
def watch(drift: Record, miss: float) -> bool:
    """Whether this miss sounds the alarm. The change is dated to where the excess began."""
    drift.calm += 1
    gap, share = miss - drift.usual_miss, 1 / min(drift.calm, MEMORY)
    drift.usual_miss += share * gap
    drift.miss_variance += share * (gap * gap - drift.miss_variance)
    shock = min(gap / math.sqrt(drift.miss_variance + 1e-12), LARGEST_SHOCK)
    drift.persistence += (shock * drift.last_shock - drift.persistence) / PERSISTENCE_MEMORY
    drift.last_shock = shock
    drift.excess += shock - SLACK
    drift.excess_lessons += 1
    # Misses that come in bursts, as under late labels, make the sum wander further by chance.
    persistence = min(max(drift.persistence, 0.0), MOST_PERSISTENCE)
    alarm = drift.excess > ALARM * (1 + persistence) / (1 - persistence)
    if alarm:
        drift.calm = drift.excess_lessons
        drift.alarms += 1
    if alarm or drift.excess <= 0:
        drift.excess, drift.excess_lessons = 0.0, 0
    return alarm
