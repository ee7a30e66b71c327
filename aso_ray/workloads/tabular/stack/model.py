"""`stack`: two linear filters and a replayed network, under a mixer that learns whom to trust.

The filters and the mixer count each label once, when it is released. The network is what a
method steps: each of its steps adds a few rows from the replay to the method's batch.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats
from aso_ray.core.rules import Rule
from aso_ray.kernels.compiled import Record, inlined, record
from aso_ray.workloads.tabular.networks.gradient import Optimizer, fresh_optimizer
from aso_ray.workloads.tabular.networks.layers import Network
from aso_ray.workloads.tabular.networks.network import activate, read_head
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, example_at
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, RowPipeline
from aso_ray.workloads.tabular.pipeline.scaling import LARGEST_SCORE
from aso_ray.workloads.tabular.pipeline.target import clipped, link, mix, standardized, wanted
from aso_ray.workloads.tabular.stack import (
    history,
    kalman,
    levels,
    mixer,
    neighbours,
    presence_test,
    replay,
)
from aso_ray.workloads.tabular.stack.drift import DRIFT, PageHinkley, detect_drift
from aso_ray.workloads.tabular.stack.factors import Factors, no_factors
from aso_ray.workloads.tabular.stack.inputs import InputEncoder, empty_encoder, expand, most_inputs
from aso_ray.workloads.tabular.stack.network import Passes, empty_passes, pass_of, stack_network
from aso_ray.workloads.tabular.stack.optimizer import RmsProp, empty_rmsprop

DRIFT_TEST = PageHinkley()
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
    "neighbours": 0.3,  # silent unless there are many classes
}
STEADY, AGILE, ECHO, LIVE, HEAD_1, HEAD_2, NEIGHBOURS = range(len(EXPERTS))
FIRST_WEIGHTS = tuple(EXPERTS.values())
LARGEST_MISS = 3.0


class Stack(NamedTuple):
    net: Network
    optimizer: Optimizer
    pipeline: RowPipeline
    capacity: Capacity
    encoder: InputEncoder
    steady: kalman.Filter
    agile: kalman.Filter
    echo: Floats
    mixer: mixer.Mixer
    logits: Floats
    """What each expert said of each pending row. The last place is for rows that do not wait."""
    drift: Record
    replay: replay.Replay
    rmsprop: RmsProp
    passes: Passes
    factors: Factors
    linear: ExampleStore
    """One place, for an example as the filters see it."""
    neighbours: neighbours.Neighbours


def build_stack(pipeline: RowPipeline, capacity: Capacity, rule: Rule, seed: int) -> Stack:
    net = stack_network(capacity, seed)
    return Stack(
        net,
        fresh_optimizer(rule, net),
        pipeline,
        capacity,
        empty_encoder(capacity),
        kalman.empty_filter(capacity, prior=0.04, process_noise=0.0),
        kalman.empty_filter(capacity, prior=1.0, process_noise=2e-4),
        np.zeros(capacity.outputs),
        mixer.first_mixer(FIRST_WEIGHTS, capacity.outputs),
        np.zeros((capacity.pending + 1, len(EXPERTS), capacity.outputs)),
        record(DRIFT),
        replay.empty_replay(capacity.replayed),
        empty_rmsprop(len(net.weights)),
        empty_passes(capacity.outputs),
        no_factors(capacity.inputs),
        ExampleStore.empty(1, capacity.inputs + 1),
        neighbours.no_neighbours(capacity),
    )


@inlined
def widen(stack: Stack, need: Capacity) -> Capacity:
    """What a record needs of `stack`, given what it needs of a model with plain inputs."""
    width = most_inputs(need.width)
    replayed = replay.entries_needed(stack.replay.cursor, max(width, stack.capacity.width))
    inputs = stack.encoder.assigned.inputs + width
    known = min(stack.encoder.levels.used.levels + need.width, levels.MOST_LEVELS)
    return Capacity(need.features, need.outputs, inputs, width, replayed, need.pending, known)


@inlined
def predict(stack: Stack, records: Records, row: int, examples: ExampleStore, place: int) -> None:
    """Note each expert's raw outputs at `place`, and mix them into the row's prediction."""
    expand(stack.encoder, stack.pipeline, records, row, examples, place)
    net, table, example = stack.net, stack.pipeline.table, example_at(examples, place)
    logits, average = stack.logits[place], stack.rmsprop.average
    live = pass_of(net, stack.passes, 0, net.layers[0].end_input)
    averaged = pass_of(net, stack.passes, 1)
    activate(live, 0, net.weights, example)
    activate(averaged, 0, average, example)
    linear = kalman.without_knots(stack.encoder.kinds, example, stack.linear)
    activate(live, 1, net.weights, example)
    activate(averaged, 1, average, example)
    kalman.predict(stack.steady.weights, table, linear, logits[STEADY])
    kalman.predict(stack.agile.weights, table, linear, logits[AGILE])
    read_head(live, 1, net.weights, table)
    read_head(averaged, 0, average, table)
    read_head(averaged, 1, average, table)
    for output in range(table.outputs):
        logits[ECHO, output] = stack.echo[output]
        logits[LIVE, output] = live.outputs[1, output]
        logits[HEAD_1, output] = averaged.outputs[0, output]
        logits[HEAD_2, output] = averaged.outputs[1, output]
    if table.outputs >= neighbours.FEWEST_CLASSES:
        neighbours.vote(stack.neighbours, table.outputs, linear, logits[NEIGHBOURS])
    mix(stack.mixer.weights, table, logits, records.probabilities[row])
    link(table, records.probabilities[row])


@inlined
def observe(stack: Stack, pending_index: int) -> None:
    """Learn what is learned once from the labelled row that has just been released."""
    pipeline, table, encoder = stack.pipeline, stack.pipeline.table, stack.encoder
    labelled_row = example_at(pipeline.pending, pending_index)
    label = labelled_row.label
    if table.projecting:
        history.remember_label(encoder.history, table, pipeline.scores.released, label)
        stack.echo[0] *= ECHO_DECAY
        return
    # A class's residual is a probability, which is small beside the logits that it joins.
    miss, signed_miss, gain = 0.0, 0.0, 1 - ECHO_DECAY if table.regression else 1.0
    for output in range(table.outputs):
        residual = wanted(table, label, output) - pipeline.probabilities[pending_index, output]
        stack.echo[output] = ECHO_DECAY * stack.echo[output] + gain * residual
        miss += abs(residual)
        signed_miss += (1 + output) * clipped(residual, LARGEST_MISS)  # of the class's number
    if detect_drift(DRIFT_TEST, stack.drift, miss):
        mixer.reopen(stack.mixer, table.rows - pipeline.arrivals[pending_index])
    mixer.update(stack.mixer, table, stack.logits[pending_index], label, labelled_row.weight)
    if table.regression:
        stack.mixer.weights[ECHO] = max(stack.mixer.weights[ECHO], LEAST_ECHO_WEIGHT)
        stack.echo[0] = clipped(stack.echo[0], LARGEST_SCORE)
    if pipeline.label_moments.restarted:  # The labels have a new unit.
        kalman.restart(stack.steady)
        kalman.restart(stack.agile)
        mixer.restart(stack.mixer, FIRST_WEIGHTS)
        stack.echo[0], stack.drift.rows_since_drift = 0.0, 0
    kinds, class_counts = encoder.kinds[: encoder.assigned.inputs], pipeline.scores.released
    linear = kalman.without_knots(kinds, labelled_row, stack.linear)
    kalman.update(stack.steady, kinds, table, linear)
    kalman.update(stack.agile, kinds, table, linear)
    if table.outputs >= neighbours.FEWEST_CLASSES:
        neighbours.keep(stack.neighbours, kinds, linear)
    history.remember_label(encoder.history, table, class_counts, label)
    presence_test.update(encoder.presence, table, class_counts, pending_index, label)
    score = clipped(standardized(table, label), LARGEST_SCORE)
    levels.update(encoder.levels, pending_index, signed_miss, score)
    replay.keep(stack.replay, labelled_row)
    # Until now, a new input's random first weights were kept out of the predictions.
    stack.net.layers[0].end_input = len(kinds)
