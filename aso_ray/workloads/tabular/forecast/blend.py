"""Combining forecasts (Bates and Granger, 1969): a mean that favours those with the least error,
corrected by a Kalman filter whose loss is reweighted towards the absolute error."""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, fields, inlined, record
from aso_ray.workloads.tabular.forecast.candidates import (
    CANDIDATES,
    LAST,
    LEVEL,
    MODEL,
    PER_SEASON,
    PLAIN,
)
from aso_ray.workloads.tabular.stack.kalman import add_multiple, downdate

PRIOR, PROCESS_NOISE = 0.003, 1e-7
# The errors are of the latest part of the labels, since the first ones are large for all alike.
MEMORY, FORGETTING = 1000, 5
# A model with this share of the trivial forecasts' error stands alone. Where the features explain
# the label, a season is only theirs, and would mislead when they leave it.
EXPLAINED = 0.1

BLEND = fields(size=np.int64, labels=np.int64, error=np.float64)


class Blend(NamedTuple):
    state: Record
    errors: Floats
    weights: Floats
    covariance: Floats
    gain: Floats


def first_blend(size: int) -> Blend:
    """The first `size` candidates take part."""
    errors, weights, gain = np.zeros((3, CANDIDATES))
    return Blend(record(BLEND, size=size), errors, weights, PRIOR * np.eye(CANDIDATES), gain)


def renew(blend: Blend, candidates: slice) -> None:
    """They mean something else from now on."""
    blend.errors[candidates] = np.median(blend.errors[: blend.state.size])
    blend.weights[candidates] = blend.covariance[candidates] = blend.covariance[:, candidates] = 0
    np.fill_diagonal(blend.covariance[candidates, candidates], PRIOR)


@inlined
def combine(blend: Blend, forecasts: Floats) -> tuple[float, float, float]:
    """The mean, the corrected mean, and how far the forecasts lie apart."""
    size, least = blend.state.size, np.inf
    for place in range(size):
        least = min(least, blend.errors[place])
    total = shares = 0.0
    for place in range(size):
        share = (least / blend.errors[place]) ** 8 if blend.errors[place] > least else 1.0
        total, shares = total + share * forecasts[place], shares + share
    alone = blend.errors[MODEL] < EXPLAINED * min(blend.errors[LAST], blend.errors[LEVEL])
    mean, correction, spread = forecasts[MODEL] if alone else total / shares, 0.0, 0.0
    for place in range(size):
        correction += blend.weights[place] * (forecasts[place] - mean)
        spread += abs(forecasts[place] - mean)
    return mean, mean if alone else mean + correction, spread / size


@inlined
def past_the_horizon(
    blend: Blend, forecasts: Floats, forecast: float, horizons: float
) -> tuple[float, float]:
    """A forecast that rests on forecasts, and by how much its error has grown.

    That grows as a random walk's, so the forecast gives way to a season's usual value, whose error
    does not. Without seasons it is bounded by that of the series' level.
    """
    steady, own = LEVEL, blend.state.error + 1e-300
    for usual in range(PLAIN + 1, blend.state.size, PER_SEASON):
        steady = usual if blend.errors[usual] < blend.errors[steady] else steady
    if steady == LEVEL and blend.errors[LAST] >= blend.errors[LEVEL]:  # the past tells nothing
        return forecast, 1.0
    most = max(blend.errors[steady] / own, 1.0)
    share = min(horizons / most**2, 1.0) * (1 - 1 / most) * (steady != LEVEL)
    return forecast + share * (forecasts[steady] - forecast), min((1 + horizons) ** 0.5, most)


@inlined
def update(blend: Blend, offsets: np.ndarray, size: int, miss: float, weight: float) -> None:
    """`offsets` and `miss` are how far the candidates and the label lay from their mean."""
    state, gain, residual = blend.state, blend.gain, miss
    state.labels, size = state.labels + 1, min(size, state.size)
    share = 1 / min(1 + state.labels // FORGETTING, MEMORY)
    for place in range(size):
        residual -= blend.weights[place] * offsets[place]
        blend.errors[place] += share * (abs(offsets[place] - miss) - blend.errors[place])
    state.error += share * (abs(residual) - state.error)
    for place in range(CANDIDATES):
        gain[place] = 0.0
    for place in range(size):
        blend.covariance[place, place] += PROCESS_NOISE * (blend.covariance[place, place] < PRIOR)
        add_multiple(gain, np.float64(offsets[place]), blend.covariance[place], state.size)
    variance = state.error * max(abs(residual), state.error / 2) / weight
    for place in range(size):
        variance += offsets[place] * gain[place]
    if variance > 0:
        add_multiple(blend.weights, residual / variance, gain, state.size)
        downdate(blend.covariance, gain, state.size, 1 / variance)
