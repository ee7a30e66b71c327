"""Stacking: a weighted sum of the experts' raw outputs, learned by a Kalman filter.

It learns from what the experts said before they saw the label, so it cannot be taken in by one
that has memorised the replay, nor by one that is only good when labels come at once.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, inlined, record, routine
from aso_ray.kernels.simd import OCTET, aligned_zeros
from aso_ray.workloads.tabular.pipeline.target import mix
from aso_ray.workloads.tabular.stack.kalman import FILTER, add_multiple, downdate, linearize

# The variance of the mixer's weights at first, and what they regain at each label.
PRIOR = 0.03
PROCESS_NOISE = 5e-7


class Mixer(NamedTuple):
    state: Record
    weights: Floats
    covariance: Floats
    gradient: Floats
    gain: Floats
    slopes: Floats


def first_mixer(weights: tuple[float, ...], outputs: int) -> Mixer:
    """The vectors are padded with zeros to one octet."""
    experts = len(weights)
    mixer = Mixer(
        record(FILTER),
        aligned_zeros((OCTET,)),
        aligned_zeros((experts, OCTET)),
        np.zeros(experts),
        aligned_zeros((OCTET,)),
        np.zeros(outputs),
    )
    restart(mixer, weights)
    return mixer


@routine
def restart(mixer: Mixer, weights: tuple[float, ...]) -> None:
    mixer.state.noise = 1.0
    for expert in range(len(weights)):
        mixer.weights[expert] = weights[expert]
        for other in range(len(weights)):
            mixer.covariance[expert, other] = PRIOR * (expert == other)


@inlined
def reopen(mixer: Mixer, lateness: int) -> None:
    """After a change of concept, whom to trust is an open question again. The later the labels,
    the less so: a quick mixer would chase whoever was right `lateness` rows ago."""
    for expert in range(len(mixer.covariance)):
        mixer.covariance[expert, expert] += PRIOR / (1 + lateness) ** 2


@routine
def update(mixer: Mixer, table: Record, logits: Floats, label: float, weight: float) -> None:
    """The curvature is taken as the gradient's outer product, as in an online Newton step."""
    experts, gradient, gain = len(logits), mixer.gradient, mixer.gain
    mix(mixer.weights, table, logits, mixer.slopes)
    linearize(mixer.state, table, label, mixer.slopes)
    for expert in range(experts):
        gradient[expert] = gain[expert] = 0.0
        for output in range(table.outputs):
            gradient[expert] += mixer.slopes[output] * logits[expert, output]
        mixer.covariance[expert, expert] += PROCESS_NOISE
    for expert in range(experts):
        add_multiple(gain, gradient[expert], mixer.covariance[expert], experts)
    uncertainty = 0.0
    for expert in range(experts):
        uncertainty += gradient[expert] * gain[expert]
    damping = weight / (1 + weight * uncertainty)
    add_multiple(mixer.weights, -damping, gain, experts)
    downdate(mixer.covariance, gain, experts, damping)
