"""`stack`: two linear filters and a replayed network, under a mixer that learns whom to trust.

The filters and the mixer count each label once, when it is released. The network is what a
method steps: each of its steps adds a few lessons from the replay to the method's batch.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.plan import Floats
from aso_ray.randomness import uniform
from aso_ray.workloads.odl.absence import Absence, empty_absence, weigh_absence
from aso_ray.workloads.odl.architecture import build_network
from aso_ray.workloads.odl.aux_drop import NO_KEY
from aso_ray.workloads.odl.averaging import (
    Averaging,
    Touched,
    empty_averaging,
    none_touched,
    touch,
)
from aso_ray.workloads.odl.compiled import Record, inlined, record
from aso_ray.workloads.odl.config import OdlConfig
from aso_ray.workloads.odl.desk import Capacity, Desk
from aso_ray.workloads.odl.drift import DRIFT, watch
from aso_ray.workloads.odl.examples import Example, example_at
from aso_ray.workloads.odl.history import History, empty_history, remember_label
from aso_ray.workloads.odl.kalman import Filter, empty_filter, filter_outputs, update_filter
from aso_ray.workloads.odl.mixer import Mixer, first_mixer, mix, reopen, update_mixer
from aso_ray.workloads.odl.network import Network, backward, forward, link_heads
from aso_ray.workloads.odl.replay import (
    Replay,
    empty_replay,
    entries_needed,
    fetch_ahead,
    keep,
    recall,
)
from aso_ray.workloads.odl.stack_inputs import Encoder, empty_encoder, most_inputs
from aso_ray.workloads.odl.task import link, wanted
from aso_ray.workloads.odl.tiles import LANES, Tiles

RATE = 0.005
REPLAYS = 4
ECHO_DECAY = 0.8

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


class Stack(NamedTuple):
    encoder: Encoder
    history: History
    absence: Absence
    steady: Filter
    agile: Filter
    echo: Floats
    mixer: Mixer
    opinions: Floats
    """What each expert said of each waiting row. The last seat is for rows that do not wait."""
    drift: Record
    replay: Replay
    averaging: Averaging
    touched: Touched


def build_stack(capacity: Capacity, seats: int, seed: int) -> tuple[Network, Stack]:
    net = build_network(OdlConfig(layers=2, width=LANES), capacity, seed, input_spread=0.1)
    net.layers[0].end_input = 0  # `absorb` lets inputs in.
    return net, Stack(
        empty_encoder(capacity),
        empty_history(capacity.features),
        empty_absence(capacity, seats),
        empty_filter(capacity, prior=0.04, drift=0.0),
        empty_filter(capacity, prior=1.0, drift=2e-4),
        np.zeros(capacity.outputs),
        first_mixer(list(EXPERTS.values()), capacity.outputs),
        np.zeros((seats + 1, len(EXPERTS), capacity.outputs)),
        record(DRIFT),
        empty_replay(capacity.replayed),
        empty_averaging(len(net.weights)),
        none_touched(capacity.inputs, len(net.weights)),
    )


@inlined
def widened(stack: Stack, capacity: Capacity, need: Capacity) -> Capacity:
    """What a record needs of `stack`, given what it needs of a model with plain inputs."""
    width = most_inputs(need.width)
    replayed = entries_needed(stack.replay.cursor, max(width, capacity.width))
    return Capacity(
        need.features, need.outputs, stack.encoder.assigned.inputs + width, width, replayed
    )


@inlined
def consult(
    stack: Stack, net: Network, task: Record, example: Example, seat: int, prediction: Floats
) -> None:
    """Note each expert's opinion at `seat`, and mix them into `prediction`."""
    opinions = stack.opinions[seat]
    filter_outputs(stack.steady.weights, task, example, opinions[STEADY])
    filter_outputs(stack.agile.weights, task, example, opinions[AGILE])
    forward(net, net.weights, task, example, NO_KEY)
    for output in range(task.outputs):
        opinions[ECHO, output] = stack.echo[output]
        opinions[LIVE, output] = net.outputs[1, output]
    forward(net, stack.averaging.average, task, example, NO_KEY)
    for output in range(task.outputs):
        opinions[HEAD_1, output] = net.outputs[0, output]
        opinions[HEAD_2, output] = net.outputs[1, output]
    mix(stack.mixer.weights, task, opinions, prediction)
    link(task, prediction)


@inlined
def absorb(stack: Stack, net: Network, desk: Desk, seat: int) -> None:
    """Learn what is learned once from the lesson that has just been released."""
    task, lesson = desk.task, example_at(desk.waiting, seat)
    # A class's residual is a probability, which is small beside the logits that it joins.
    miss, loudness = 0.0, 1 - ECHO_DECAY if task.regression else 1.0
    for output in range(task.outputs):
        residual = wanted(task, lesson.label, output) - desk.probabilities[seat, output]
        stack.echo[output] = ECHO_DECAY * stack.echo[output] + loudness * residual
        miss += abs(residual)
    if watch(stack.drift, miss):
        reopen(stack.mixer, task.rows - desk.arrivals[seat])
    update_mixer(stack.mixer, task, stack.opinions[seat], lesson.label)
    update_filter(stack.steady, stack.encoder, task, lesson)
    update_filter(stack.agile, stack.encoder, task, lesson)
    remember_label(stack.history, task, desk.tally.released, lesson.label)
    weigh_absence(stack.absence, task, desk.tally.released, seat, lesson.label)
    keep(stack.replay, lesson)
    # Until now, a new input's random first weights were kept out of the predictions.
    net.layers[0].end_input = stack.encoder.assigned.inputs


@inlined
def prepare_rehearsal(stack: Stack, key: int) -> None:
    """The replay is too large for the CPU's cache, so its reads are started early."""
    for index in range(REPLAYS):
        fetch_ahead(recall(stack.replay, stack.drift.calm, uniform(key, index)))


@inlined
def rehearse(
    stack: Stack, net: Network, task: Record, batch: int, key: int, gradient: Tiles
) -> None:
    """Add the gradient of REPLAYS remembered lessons for each of the method's `batch`."""
    for index in range(REPLAYS * batch):
        example = recall(stack.replay, stack.drift.calm, uniform(key, index))
        forward(net, net.weights, task, example, NO_KEY)
        link_heads(net, task)
        backward(net, task, example, 1 / batch, gradient)
        touch(stack.touched, example)
