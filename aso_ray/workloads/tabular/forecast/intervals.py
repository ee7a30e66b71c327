"""Quantiles of the forecasts' errors, in units of an error that is expected row by row.

Each follows the pinball loss. All are then widened or narrowed until the intervals that were
given out cover their share, as in adaptive conformal inference (Gibbs and Candès, 2021).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, fields, inlined, record

LOWER, UPPER = 0.05, 0.95
MISSED_SHARE = LOWER + 1 - UPPER
# The quantiles that are followed, as normal scores. Others lie on the lines through them.
SCORES = np.linspace(-2, 2, 13) * ndtri(UPPER) * 0.75
LEVELS = ndtr(SCORES)
MIDDLE = len(SCORES) // 2
STEP, WIDENING_STEP, WIDEST = 0.01, 0.03, 3.0
# In usual errors. The first few may be next to nothing.
LARGEST = 20.0
ERROR_MEMORY, SPREAD_MEMORY, SERIES_MEMORY = 100, 500, 12

SPREAD = fields(
    labels=np.int64,
    error=np.float64,
    spread=np.float64,  # the candidates' usual
    widening=np.float64,  # its logarithm
    covered=np.int64,
    intervals=np.int64,
    penalty=np.float64,  # the sum of the interval scores
)


class Intervals(NamedTuple):
    state: Record
    quantiles: Floats


def first_intervals() -> Intervals:
    return Intervals(record(SPREAD), SCORES * math.sqrt(math.pi / 2))


def places_of(levels: Floats) -> Floats:
    """Where among `SCORES` they lie."""
    return (ndtri(levels) - SCORES[0]) / (SCORES[1] - SCORES[0])


@inlined
def expected_error(state: Record, of_series: float, spread: float) -> float:
    """From the series' recent errors, and from how far the candidates lie apart."""
    of_spread = min(spread / state.spread, LARGEST) if state.spread > 0 and spread > 0 else 1.0
    if math.isnan(of_series):
        return state.error * of_spread
    return math.sqrt((of_series + 0.02 * state.error) * state.error * (of_spread + 0.02))


@inlined
def quantile(intervals: Intervals, place: float) -> float:
    quantiles, below = intervals.quantiles, min(max(int(place), 0), len(SCORES) - 2)
    found = quantiles[below] + (place - below) * (quantiles[below + 1] - quantiles[below])
    return quantiles[MIDDLE] + (found - quantiles[MIDDLE]) * math.exp(intervals.state.widening)


@inlined
def update(
    intervals: Intervals, miss: float, row: Record, covered: bool, independence: float
) -> None:
    state, quantiles = intervals.state, intervals.quantiles
    state.labels += 1
    state.error += (abs(miss) - state.error) / min(state.labels, ERROR_MEMORY)
    if row.spread > 0:
        memory = min(state.labels, SPREAD_MEMORY) if state.spread else 1
        state.spread += (row.spread - state.spread) / memory
    if not row.scale > 0:
        return
    step = max(STEP, 2 * independence / (state.labels + 16))
    for place in range(len(quantiles)):
        below = miss < row.scale * quantiles[place]
        quantiles[place] += step * (1 + abs(quantiles[place])) * (LEVELS[place] - below)
        least = quantiles[place - 1] if place else -LARGEST
        quantiles[place] = min(max(quantiles[place], least), LARGEST)
    widening = state.widening + WIDENING_STEP * independence * (1 - covered - MISSED_SHARE)
    state.widening = min(max(widening, -WIDEST), WIDEST)


@inlined
def score(state: Record, lower: float, upper: float, label: float, sign: int) -> None:
    """The interval score of Gneiting and Raftery (2007). A `sign` of -1 takes it back."""
    if not (math.isnan(lower) or math.isnan(label)):
        outside = max(lower - label, label - upper, 0.0)
        state.intervals += sign
        state.covered += sign * (outside == 0)
        state.penalty += sign * (upper - lower + 2 / MISSED_SHARE * outside)
