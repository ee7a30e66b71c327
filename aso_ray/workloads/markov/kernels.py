"""Least squares on Markov samples, compiled. A sample is a row: its state, y, and perhaps its X."""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import NO_SLOT, Floats, Ints, Updates
from aso_ray.core.rules import TOTALS, Rule, descend
from aso_ray.kernels.jit import jit

# Positions in `Regression.sums`.
SEEN, INCOMING_LOSS, RECENT_LOSS, TOTAL_LOSS, LATE_SAMPLES, LATE_RISK, LATE_LOSS = range(7)
SUMS = 7
RECENT_SAMPLES = 1000


class Regression(NamedTuple):
    stepped: Floats
    """The weights, then the rule's totals, then its moments."""
    buffer: np.ndarray
    designs: np.ndarray
    curvature: Floats
    """With `optimum`, the excess risk is (w − w*)ᵀ H (w − w*)."""
    optimum: Floats
    sums: Floats
    half_length: int
    rule: Rule


@jit(fastmath={"reassoc", "contract"})
def _mean_loss(
    model: Regression, samples: np.ndarray, rows: Ints, weight: float, gradient: Floats
) -> float:
    """The mean squared error on `rows`. Adds `weight` times its gradient to `gradient`."""
    _, outputs, dimension = model.designs.shape
    weights = model.stepped[:dimension].astype(np.float32)
    own_design = samples.shape[1] > 1 + outputs
    total = 0.0
    # Samples that share an X share its two products, which are nearly all of the work.
    for group in range(len(rows) if own_design else 2):
        members = rows[group : group + 1] if own_design else rows[samples[rows, 0] == group]
        if not len(members):
            continue
        if own_design:
            design = samples[members[0], 1 + outputs :].copy().reshape(outputs, dimension)
        else:
            design = model.designs[group]
        prediction = design @ weights
        residuals = np.zeros(outputs, np.float32)
        for row in members:
            for output in range(outputs):
                residual = prediction[output] - samples[row, 1 + output]
                residuals[output] += residual
                total += residual * residual
        if weight:
            gradient += (2 * weight / (len(rows) * outputs)) * (residuals @ design)
    return total / (len(rows) * outputs)


@jit()
def _batch(updates: Updates, batch: int) -> Ints:
    return updates.slots[updates.first_slot[batch] : updates.first_slot[batch + 1]]


@jit()
def step(model: Regression, updates: Updates, index: int) -> float:
    dimension = len(model.optimum)
    gradient = np.zeros(dimension)
    for batch in range(updates.first_batch[index], updates.first_batch[index + 1]):
        weight = updates.batch_weights[batch]
        loss = _mean_loss(model, model.buffer, _batch(updates, batch), weight, gradient)
    if not np.isfinite(loss + gradient.sum()):
        return np.nan
    weights, rest = model.stepped[:dimension], model.stepped[dimension:]
    moments = rest[TOTALS:].reshape(len(rest[TOTALS:]) // dimension, dimension)
    descend(model.rule, weights, gradient, moments, rest[:TOTALS])
    return loss


@jit()
def score(model: Regression, updates: Updates, index: int) -> float:
    rows = _batch(updates, updates.first_batch[index + 1] - 1)
    return _mean_loss(model, model.buffer, rows, 0.0, np.empty(0))


@jit()
def attempt(model: Regression, updates: Updates, index: int) -> tuple[float, float]:
    return step(model, updates, index), score(model, updates, index)


@jit()
def excess_risk(model: Regression) -> float:
    error = model.stepped[: len(model.optimum)] - model.optimum
    return float(error @ (model.curvature @ error))


@jit()
def ingest(model: Regression, samples: np.ndarray, store: Ints) -> None:
    """Measure the weights that meet these samples, then keep the samples."""
    count, sums = len(samples), model.sums
    if not count:
        return
    loss = _mean_loss(model, samples, np.arange(count), 0.0, np.empty(0))
    sums[SEEN] += count
    sums[INCOMING_LOSS] = loss
    sums[TOTAL_LOSS] += count * loss
    sums[RECENT_LOSS] += (loss - sums[RECENT_LOSS]) * min(
        count / min(sums[SEEN], RECENT_SAMPLES), 1
    )
    late = min(count, sums[SEEN] - model.half_length)
    if late > 0:
        sums[LATE_SAMPLES] += late
        sums[LATE_RISK] += late * excess_risk(model)
        sums[LATE_LOSS] += late * loss
    for row in range(count):
        if store[row] != NO_SLOT:
            for column in range(samples.shape[1]):
                model.buffer[store[row], column] = samples[row, column]


@jit()
def follow(
    model: Regression, samples: np.ndarray, store: Ints, updates: Updates, arrived: Ints
) -> Floats:
    losses = np.empty(len(arrived))
    start = 0
    for index, end in enumerate(arrived):
        ingest(model, samples[start:end], store[start:end])
        losses[index] = step(model, updates, index)
        start = end
    ingest(model, samples[start:], store[start:])
    return losses
