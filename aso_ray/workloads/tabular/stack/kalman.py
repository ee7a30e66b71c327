"""A second-order linear learner: the extended Kalman filter of a softmax or linear regression.

    P ← P − h·Px·(Px)ᵀ / (1 + h·xᵀPx),    w_k ← w_k − g_k·Px / (1 + h·xᵀPx)

g and h are the loss's slope and curvature, and the classes share one covariance P. It is full
among the first inputs and diagonal for the rest, which bounds the cost on a wide table.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.kernels.simd import OCTET, add_octet, aligned_zeros
from aso_ray.workloads.tabular.pipeline.examples import Example, ExampleStore
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity
from aso_ray.workloads.tabular.pipeline.target import clipped, link, wanted
from aso_ray.workloads.tabular.stack.inputs import CHANGE, CONSTANT, KNOT, VALUE

MOST_COUPLED = 128
DIAGONAL = -1
NOISE_MEMORY = 200
SMALLEST_NOISE = 1e-6

FILTER = fields(
    inputs=np.int64,  # how many have been given their prior
    coupled=np.int64,
    prior=np.float64,  # the variance of a weight before any label
    process_noise=np.float64,  # the variance that a weight regains each time that its input is used
    noise=np.float64,  # a regression's residual variance
)


class Filter(NamedTuple):
    state: Record
    weights: Floats
    variances: Floats
    """Of the inputs outside `covariance`."""
    places: NDArray[np.int32]
    """Each input's place in `covariance`, or DIAGONAL."""
    members: NDArray[np.int32]
    """The input at each place."""
    covariance: Floats
    gain: Floats
    slopes: Floats


def empty_filter(capacity: Capacity, prior: float, process_noise: float) -> Filter:
    return Filter(
        record(FILTER, prior=prior, process_noise=process_noise, noise=1.0),
        np.zeros((capacity.outputs, capacity.inputs)),
        np.zeros(capacity.inputs),
        np.zeros(capacity.inputs, np.int32),
        np.zeros(MOST_COUPLED, np.int32),
        aligned_zeros((MOST_COUPLED, MOST_COUPLED)),
        aligned_zeros((MOST_COUPLED,)),
        np.zeros(capacity.outputs),
    )


@routine
def restart(model: Filter) -> None:
    """Forget all. The next update gives each input its prior again."""
    model.weights[:] = model.covariance[:] = model.gain[:] = 0.0
    model.state.inputs, model.state.coupled, model.state.noise = 0, 0, 1.0


@inlined
def without_knots(kinds: NDArray[np.int8], example: Example, spare: ExampleStore) -> Example:
    """Most inputs are knots, which have no weight in a filter."""
    inputs, values, size = spare.inputs[0], spare.values[0], np.uint64(0)
    for entry in range(len(example.inputs)):
        index = example.inputs[entry]
        inputs[size], values[size] = index, example.values[entry]
        size += np.uint64(kinds[index] != KNOT)
    return Example(inputs[:size], values[:size], example.label, example.weight)


@inlined
def predict(weights: Floats, table: Record, example: Example, outputs: Floats) -> None:
    for output in range(table.outputs):
        total = 0.0
        for entry, index in enumerate(example.inputs):
            total += weights[output, index] * example.values[entry]
        outputs[output] = total


@routine
def linearize(state: Record, table: Record, label: float, outputs: Floats) -> float:
    """Replace raw outputs by the log-likelihood's slopes, and return its curvature."""
    if table.regression:
        # An outlier counts as three standard deviations, and inflates the noise no further.
        residual = clipped(outputs[0] - wanted(table, label, 0), 3 * math.sqrt(state.noise))
        state.noise += (residual**2 - state.noise) / min(1 + table.labelled_rows / 4, NOISE_MEMORY)
        state.noise = max(state.noise, SMALLEST_NOISE)
        outputs[0] = residual / state.noise
        return 1 / state.noise
    link(table, outputs)
    # Half the expected curvature and half the observed, which damps a confident mistake's step.
    curvature = 0.0
    for output in range(table.outputs):
        probability = outputs[output]
        outputs[output] -= wanted(table, label, output)
        curvature += (probability * (1 - probability) + outputs[output] ** 2) / 2
    return curvature / max(table.outputs - 1, 1)


@inlined
def add_multiple(target: Floats, factor: float, source: Floats, size: int) -> None:
    """Both arrays go on with zeros past `size`, to a whole number of octets."""
    for octet in range((size + OCTET - 1) // OCTET):
        add_octet(target, octet, factor, source)


@inlined
def downdate(covariance: Floats, gain: Floats, size: int, factor: float) -> None:
    """P ← P − factor·gain·gainᵀ."""
    for place in range(size):
        add_multiple(covariance[place], -factor * gain[place], gain, size)


@inlined
def _admit_inputs(model: Filter, kinds: NDArray[np.int8]) -> None:
    """Give new inputs their prior. Knots get none, which leaves them to the network."""
    state = model.state
    for index in range(state.inputs, len(kinds)):
        kind = kinds[index]
        model.places[index] = DIAGONAL
        if kind in (VALUE, CHANGE) and state.coupled < MOST_COUPLED:
            place = model.places[index] = state.coupled
            model.members[place] = index
            model.covariance[place, place] = 1.0 if index == CONSTANT else state.prior
            state.coupled += 1
        elif kind != KNOT:
            model.variances[index] = state.prior
    state.inputs = len(kinds)


@inlined
def _project(model: Filter, example: Example) -> float:
    """Let the example's weights drift, leave Px in `model.gain`, and return xᵀPx."""
    state, covariance, gain = model.state, model.covariance, model.gain
    for place in range(state.coupled):
        gain[place] = 0.0
    uncertainty = 0.0
    for entry, index in enumerate(example.inputs):
        place, value = model.places[index], example.values[entry]
        if place != DIAGONAL:
            if covariance[place, place] < state.prior:
                covariance[place, place] += state.process_noise
            add_multiple(gain, value, covariance[place], state.coupled)
        elif model.variances[index]:
            model.variances[index] = min(model.variances[index] + state.process_noise, state.prior)
            uncertainty += model.variances[index] * value**2
    for entry, index in enumerate(example.inputs):
        if model.places[index] != DIAGONAL:
            uncertainty += example.values[entry] * gain[model.places[index]]
    return uncertainty


@routine
def update(model: Filter, kinds: NDArray[np.int8], table: Record, example: Example) -> None:
    """`kinds` are those of all the inputs that have been numbered."""
    _admit_inputs(model, kinds)
    state, weights, slopes = model.state, model.weights, model.slopes
    predict(weights, table, example, slopes)
    curvature = linearize(state, table, example.label, slopes)
    damping = example.weight / (1 + example.weight * curvature * _project(model, example))
    for output in range(table.outputs):
        for place in range(state.coupled):
            weights[output, model.members[place]] -= damping * slopes[output] * model.gain[place]
    downdate(model.covariance, model.gain, state.coupled, curvature * damping)
    for entry, index in enumerate(example.inputs):
        gain = model.variances[index] * example.values[entry]
        if gain != 0:
            model.variances[index] -= curvature * damping * gain**2
            for output in range(table.outputs):
                weights[output, index] -= damping * slopes[output] * gain
