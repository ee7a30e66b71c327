"""`stack`: two linear filters and a replayed network, under a mixer that learns whom to trust.

The filters and the mixer count each label once, when it is released. The network is what a
method steps: each of its steps adds a few lessons from the replay to the method's batch.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, inlined, record
from aso_ray.workloads.tabular.networks.network import Network, activate, read_head
from aso_ray.workloads.tabular.pipeline.examples import Example, Shelf, empty_shelf, example_at
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Desk
from aso_ray.workloads.tabular.pipeline.scaling import LARGEST_SCORE
from aso_ray.workloads.tabular.pipeline.target import clipped, link, standardized, wanted
from aso_ray.workloads.tabular.stack.drift import DRIFT, watch
from aso_ray.workloads.tabular.stack.factors import Factors, no_factors
from aso_ray.workloads.tabular.stack.history import History, empty_history, remember_label
from aso_ray.workloads.tabular.stack.inputs import (
    MOST_PER_FEATURE,
    InputEncoder,
    empty_encoder,
    most_inputs,
)
from aso_ray.workloads.tabular.stack.kalman import (
    Filter,
    empty_filter,
    filter_outputs,
    restart_filter,
    update_filter,
    without_knots,
)
from aso_ray.workloads.tabular.stack.levels import Levels, empty_levels, levels_needed, weigh_levels
from aso_ray.workloads.tabular.stack.mixer import (
    Mixer,
    first_mixer,
    mix,
    reopen,
    restart_mixer,
    update_mixer,
)
from aso_ray.workloads.tabular.stack.network import Passes, empty_passes, pass_of, stack_network
from aso_ray.workloads.tabular.stack.optimizer import (
    Averaging,
    Touched,
    empty_averaging,
    none_touched,
)
from aso_ray.workloads.tabular.stack.presence_test import Absence, empty_absence, weigh_absence
from aso_ray.workloads.tabular.stack.replay import (
    FEWEST_ENTRIES,
    Replay,
    empty_replay,
    entries_needed,
    keep,
)

RATE = 0.005
ECHO_DECAY = 0.8
# The echo hears itself. In a regression, under a weight of -1, it would swell without end.
LEAST_ECHO_WEIGHT = -0.9

# The mixer's experts, and the weights that they start with.
EXPERTS = {
    "steady_filter": 0.5,  # expects small effects that last
    "agile_filter": 0.1,  # expects large effects that drift
    "echo": 0.0,  # the mixture's own latest residuals
    "live_network": 0.0,  # the deeper head under the latest weights
    "head_1": 0.2,  # the two heads under the averaged weights
    "head_2": 0.2,
}
STEADY, AGILE, ECHO, LIVE, HEAD_1, HEAD_2 = range(len(EXPERTS))
FIRST_WEIGHTS = tuple(EXPERTS.values())
LARGEST_MISS = 3.0


# Room for a narrow table from the start, since each growth costs as much as 300 rows.
FIRST_CAPACITY = Capacity(16, 2, 256, most_inputs(16), FEWEST_ENTRIES, levels=1024)


class Scratch(NamedTuple):
    """Holds nothing from one record to the next."""

    touched: Touched
    passes: Passes
    factors: Factors
    linear: Shelf
    """One place, for an example as the filters see it."""


class Stack(NamedTuple):
    encoder: InputEncoder
    history: History
    absence: Absence
    levels: Levels
    steady: Filter
    agile: Filter
    echo: Floats
    mixer: Mixer
    opinions: Floats
    """What each expert said of each waiting row. The last seat is for rows that do not wait."""
    drift: Record
    replay: Replay
    averaging: Averaging
    scratch: Scratch


def build_stack(capacity: Capacity, seed: int) -> tuple[Network, Stack]:
    net = stack_network(capacity, seed)
    tiles = len(net.weights)
    return net, Stack(
        empty_encoder(capacity),
        empty_history(capacity.features),
        empty_absence(capacity),
        empty_levels(
            capacity.features, capacity.levels, capacity.seats, capacity.width // MOST_PER_FEATURE
        ),
        empty_filter(capacity, prior=0.04, drift=0.0),
        empty_filter(capacity, prior=1.0, drift=2e-4),
        np.zeros(capacity.outputs),
        first_mixer(FIRST_WEIGHTS, capacity.outputs),
        np.zeros((capacity.seats + 1, len(EXPERTS), capacity.outputs)),
        record(DRIFT),
        empty_replay(capacity.replayed),
        empty_averaging(tiles),
        Scratch(
            none_touched(tiles),
            empty_passes(capacity.outputs),
            no_factors(capacity.inputs),
            empty_shelf(1, capacity.inputs + 1),
        ),
    )


@inlined
def widened(stack: Stack, capacity: Capacity, need: Capacity) -> Capacity:
    """What a record needs of `stack`, given what it needs of a model with plain inputs."""
    width = most_inputs(need.width)
    replayed = entries_needed(stack.replay.cursor, max(width, capacity.width))
    inputs, levels = stack.encoder.assigned.inputs + width, levels_needed(stack.levels, need.width)
    return Capacity(need.features, need.outputs, inputs, width, replayed, need.seats, levels)


@inlined
def consult(
    stack: Stack, net: Network, task: Record, example: Example, seat: int, prediction: Floats
) -> None:
    """Note each expert's opinion at `seat`, and mix them into `prediction`."""
    opinions, average = stack.opinions[seat], stack.averaging.average
    live = pass_of(net, stack.scratch.passes, 0, net.layers[0].end_input)
    averaged = pass_of(net, stack.scratch.passes, 1)
    activate(live, 0, net.weights, example)
    activate(averaged, 0, average, example)
    linear = without_knots(stack.encoder, example, stack.scratch.linear)
    activate(live, 1, net.weights, example)
    activate(averaged, 1, average, example)
    filter_outputs(stack.steady.weights, task, linear, opinions[STEADY])
    filter_outputs(stack.agile.weights, task, linear, opinions[AGILE])
    read_head(live, 1, net.weights, task)
    read_head(averaged, 0, average, task)
    read_head(averaged, 1, average, task)
    for output in range(task.outputs):
        opinions[ECHO, output] = stack.echo[output]
        opinions[LIVE, output] = live.outputs[1, output]
        opinions[HEAD_1, output] = averaged.outputs[0, output]
        opinions[HEAD_2, output] = averaged.outputs[1, output]
    mix(stack.mixer.weights, task, opinions, prediction)
    link(task, prediction)


@inlined
def absorb(stack: Stack, net: Network, desk: Desk, seat: int) -> None:
    """Learn what is learned once from the lesson that has just been released."""
    task, lesson = desk.task, example_at(desk.waiting, seat)
    # A class's residual is a probability, which is small beside the logits that it joins.
    miss, signed_miss, loudness = 0.0, 0.0, 1 - ECHO_DECAY if task.regression else 1.0
    for output in range(task.outputs):
        residual = wanted(task, lesson.label, output) - desk.probabilities[seat, output]
        stack.echo[output] = ECHO_DECAY * stack.echo[output] + loudness * residual
        miss += abs(residual)
        signed_miss += (1 + output) * clipped(residual, LARGEST_MISS)  # of the class's number
    if watch(stack.drift, miss):
        reopen(stack.mixer, task.rows - desk.arrivals[seat])
    update_mixer(stack.mixer, task, stack.opinions[seat], lesson.label)
    if task.regression:
        stack.mixer.weights[ECHO] = max(stack.mixer.weights[ECHO], LEAST_ECHO_WEIGHT)
        stack.echo[0] = clipped(stack.echo[0], LARGEST_SCORE)
    if desk.label_moments.restarted:
        _restart(stack)
    linear = without_knots(stack.encoder, lesson, stack.scratch.linear)
    update_filter(stack.steady, stack.encoder, task, linear)
    update_filter(stack.agile, stack.encoder, task, linear)
    remember_label(stack.history, task, desk.tally.released, lesson.label)
    weigh_absence(stack.absence, task, desk.tally.released, seat, lesson.label)
    score = clipped(standardized(task, lesson.label), LARGEST_SCORE)
    weigh_levels(stack.levels, seat, signed_miss, score)
    keep(stack.replay, lesson)
    # Until now, a new input's random first weights were kept out of the predictions.
    net.layers[0].end_input = stack.encoder.assigned.inputs


@inlined
def _restart(stack: Stack) -> None:
    """The labels have a new unit. What the filters and the mixer are sure of no longer holds."""
    restart_filter(stack.steady)
    restart_filter(stack.agile)
    restart_mixer(stack.mixer, FIRST_WEIGHTS)
    stack.echo[0], stack.drift.calm = 0.0, 0
