"""Stacking: a weighted sum of the experts' raw outputs, learned by a Kalman filter.

It learns from what the experts said before they saw the label, so it cannot be taken in by one
that has memorised the replay, nor by one that is only good when labels come at once.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.plan import Floats
from aso_ray.workloads.odl.compiled import Record, inlined, record, routine
from aso_ray.workloads.odl.kalman import FILTER, add_multiple, downdate, linearize

# The variance of the mixer's weights at first, and what they regain at each lesson.
PRIOR = 0.03
DRIFT = 5e-7


class Mixer(NamedTuple):
    state: Record
    weights: Floats
    covariance: Floats
    gradient: Floats
    gain: Floats
    slopes: Floats


def first_mixer(weights: list[float], outputs: int) -> Mixer:
    experts = len(weights)
    state, covariance = record(FILTER, noise=1.0), PRIOR * np.eye(experts)
    return Mixer(
        state,
        np.array(weights),
        covariance,
        np.zeros(experts),
        np.zeros(experts),
        np.zeros(outputs),
    )


@inlined
def reopen(mixer: Mixer, lateness: int) -> None:
    """After a change of concept, whom to trust is an open question again. The later the labels,
    the less so: a quick mixer would chase whoever was right `lateness` rows ago."""
    for expert in range(len(mixer.weights)):
        mixer.covariance[expert, expert] += PRIOR / (1 + lateness) ** 2


@inlined
def mix(weights: Floats, task: Record, opinions: Floats, outputs: Floats) -> None:
    for output in range(task.outputs):
        outputs[output] = 0.0
        for expert in range(len(weights)):
            outputs[output] += weights[expert] * opinions[expert, output]


@routine
def update_mixer(mixer: Mixer, task: Record, opinions: Floats, label: float) -> None:
    """The curvature is taken as the gradient's outer product, as in an online Newton step."""
    experts, gradient, gain = len(mixer.weights), mixer.gradient, mixer.gain
    mix(mixer.weights, task, opinions, mixer.slopes)
    linearize(mixer.state, task, label, mixer.slopes)
    for expert in range(experts):
        gradient[expert] = gain[expert] = 0.0
        for output in range(task.outputs):
            gradient[expert] += mixer.slopes[output] * opinions[expert, output]
        mixer.covariance[expert, expert] += DRIFT
    for expert in range(experts):
        add_multiple(gain, gradient[expert], mixer.covariance[expert], experts)
    uncertainty = 0.0
    for expert in range(experts):
        uncertainty += gradient[expert] * gain[expert]
    add_multiple(mixer.weights, -1 / (1 + uncertainty), gain, experts)
    downdate(mixer.covariance, gain, experts, 1 / (1 + uncertainty))
