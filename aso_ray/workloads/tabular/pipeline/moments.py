"""The running mean and variance of a feature or a label, which no few values can ruin.

An outlier, a value far outside the range of those before it, is left out. Each one doubles for a
while how far out the next may lie, so a new level or a long tail soon gets in. Outliers that did
get in, as the first values must, are forgotten once the later values keep to a much narrower range.
On other streams these are the plain moments.
"""

import numpy as np

from aso_ray.kernels.compiled import Record, fields, inlined, routine

# An outlier lies this many ranges outside the range of at least so many values.
FAR = 3.0
FEWEST_VALUES = 32
# A doubling wears off over this many other values.
DOUBLING_LASTS = 350
# Only outliers in a row double it further, so scattered ones past ABSURD ranges never get in.
MOST_DOUBLINGS = 10
ABSURD = FAR * 2**MOST_DOUBLINGS

# The moments restart from a run of values whose range is NARROW times smaller, once it has moved
# PATIENCE times. Each restart makes the next harder, since wide values that recur are real.
NARROW = 16.0
PATIENCE = 16.0
PATIENCE_GROWTH = 4.0
# The run's own moments are only guessed from its range, and count as this many values.
RESTART_WEIGHT = 4

MOMENT_FIELDS: dict[str, type] = {
    "count": np.int64,  # of all values
    "weight": np.int64,  # of those in the moments
    "average": np.float64,
    "variance": np.float64,
    "low": np.float64,
    "high": np.float64,
    "doublings": np.float64,
    "outlying": np.bool_,  # the latest value was left out
    "restarted": np.bool_,  # the moments restarted at the latest value
    "restarts": np.int32,
    "first_outlier": np.int64,  # the count at which the doublings began
    "widened": np.int64,  # the same, for the latest outliers that got in
    "run_start": np.int64,
    "run_low": np.float64,
    "run_high": np.float64,
    "run_last": np.float64,
    "run_moves": np.float64,
}
MOMENTS = fields(**MOMENT_FIELDS)


@inlined
def count_in(moments: Record, value: float) -> None:
    """Welford's (1962) update, unless `value` is left out as `outlying`."""
    moments.count += 1
    moments.restarted = False
    moments.outlying = not moments.low <= value <= moments.high and not _widen(moments, value)
    if not moments.outlying:
        moments.doublings = max(moments.doublings - 1 / DOUBLING_LASTS, 0.0)
        moments.weight += 1
        gap, share = value - moments.average, 1 / moments.weight
        moments.average += share * gap
        moments.variance = (1 - share) * (moments.variance + share * gap * gap)


@routine
def _widen(moments: Record, value: float) -> bool:
    """Stretch the range to `value`, or say that it is too far."""
    if moments.count == 1:
        moments.low = moments.high = value
    reach = FAR * (moments.high - moments.low)
    beyond = max(value - moments.high, moments.low - value)
    if beyond > reach:
        if moments.doublings == 0:
            moments.first_outlier = moments.count
        settled = moments.count > FEWEST_VALUES or moments.restarts > 0
        if settled and beyond > reach * 2**moments.doublings > 0:
            moments.doublings += moments.outlying or moments.doublings < MOST_DOUBLINGS
            return False
        moments.widened, moments.doublings = moments.first_outlier, 0.0
    moments.low, moments.high = min(moments.low, value), max(moments.high, value)
    return True


@inlined
def is_absurd(moments: Record, value: float) -> bool:
    """After `count_in`: so far out that it is more likely a marker or damage than a measurement."""
    return moments.outlying and abs(value - moments.average) > ABSURD * (moments.high - moments.low)


@inlined
def forget_outliers(moments: Record, value: float, repeat: float) -> None:
    """After `count_in`, restart if a narrow run covers most of the time since the range widened.

    A value that equals the one before it counts as `repeat` of a move.
    """
    last, moments.run_last = moments.run_last, value
    low, high = min(moments.run_low, value), max(moments.run_high, value)
    # No CPU could predict most of these conditions, so they are kept out of branches.
    span = moments.run_high - moments.run_low
    absurd = (high - low > ABSURD * span) & (span > 0)
    if absurd and moments.run_low <= last <= moments.run_high:
        return  # Or scattered outliers could keep any run from getting long.
    ended = absurd | (NARROW * (high - low) >= moments.high - moments.low)
    moments.run_low, moments.run_high = value if ended else low, value if ended else high
    moments.run_start = moments.count if ended else moments.run_start
    moments.run_moves = (moments.run_moves + max(value != last, repeat)) * (not ended)
    if moments.run_moves < PATIENCE:
        return
    most = 2 * (moments.count - moments.run_start) >= moments.count - moments.widened
    if most and moments.run_moves >= PATIENCE * PATIENCE_GROWTH**moments.restarts:
        moments.low, moments.high, moments.weight = low, high, RESTART_WEIGHT
        moments.average, moments.variance = (low + high) / 2, ((high - low) / 4) ** 2
        moments.widened, moments.doublings = moments.run_start, 0.0
        moments.restarted, moments.restarts = True, moments.restarts + 1
