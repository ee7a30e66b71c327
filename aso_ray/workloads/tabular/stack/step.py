"""The steps of `stack`'s network. Each adds rows from the replay to the method's batch."""

import math

from aso_ray.core.plan import Ints, Updates
from aso_ray.kernels.compiled import inlined
from aso_ray.kernels.randomness import uniform
from aso_ray.kernels.simd import fill_tiles
from aso_ray.workloads.tabular.networks import network
from aso_ray.workloads.tabular.networks.aux_drop import NO_KEY
from aso_ray.workloads.tabular.networks.gradient import accumulate, apply_rule, slots_of
from aso_ray.workloads.tabular.networks.network import activate, read_head
from aso_ray.workloads.tabular.pipeline.examples import Example, example_at
from aso_ray.workloads.tabular.pipeline.target import chance_loss
from aso_ray.workloads.tabular.stack import factors, optimizer, replay
from aso_ray.workloads.tabular.stack.factors import EXAMPLES, LAYERS
from aso_ray.workloads.tabular.stack.model import Stack
from aso_ray.workloads.tabular.stack.network import pass_of
from aso_ray.workloads.tabular.stack.optimizer import Rates, step_touched, touch

REPLAYS = EXAMPLES - 1


@inlined
def step(stack: Stack, updates: Updates, index: int) -> float:
    """Returns the loss before the step. Without a label or a finite loss, nothing changes."""
    slots, first, key = stack.pipeline.slots, updates.first_batch[index], updates.keys[index]
    members, count = slots_of(slots, updates, first, updates.first_batch[index + 1])
    if not count:
        return chance_loss(stack.pipeline.table)
    # The replay is too large for the CPU's cache, so a step's reads start one step early.
    next_key = updates.keys[min(index + 1, len(updates.keys) - 1)]
    for draw in range(REPLAYS):
        replay.prefetch_row(stack.replay, _chosen(stack, next_key, draw))
    rates = optimizer.rates_at(stack.optimizer.rule.rate, stack.drift.rows_since_drift)
    if stack.optimizer.plain and len(members) == 1 and updates.batch_weights[first] == 1:
        loss = _step_on_one(stack, example_at(slots, members[0]), key, rates)
    else:
        loss = accumulate(stack, updates, index, 1.0, stack.optimizer.gradient)
        if math.isfinite(loss):
            _replay_and_step(stack, members, count, key, rates)
    if math.isfinite(loss):
        network.hedge(stack.net, stack.optimizer.losses)
    return loss


@inlined
def _chosen(stack: Stack, key: int, draw: int) -> int:
    return replay.choose(stack.replay, stack.drift.rows_since_drift, uniform(key, draw))


@inlined
def _replay_and_step(stack: Stack, members: Ints, count: int, key: int, rates: Rates) -> None:
    """Add the gradient of REPLAYS rows for each of the `count` labelled `members`, and step."""
    net, table, gradient = stack.net, stack.pipeline.table, stack.optimizer.gradient
    touched, trunk = stack.rmsprop.touched, net.design.inputs_start
    for draw in range(REPLAYS * count):
        example = replay.example_in(stack.replay, _chosen(stack, key, draw))
        network.forward(net, table, example, NO_KEY)
        network.backward(net, table, example, 1 / count, gradient)
        touch(touched, trunk, example.inputs)
    touch(touched, 0, range(trunk))
    for slot in members:
        touch(touched, trunk, example_at(stack.pipeline.slots, slot).inputs)
    if not stack.optimizer.plain:
        apply_rule(stack.optimizer, net.weights)
        optimizer.average_all(stack.rmsprop, stack.drift.rows_since_drift, net.weights)
    # After another rule's step no gradient is left, and this only empties the queue.
    step_touched(stack.rmsprop, rates, net.weights, gradient)


@inlined
def _step_on_one(stack: Stack, newest: Example, key: int, rates: Rates) -> float:
    """The network's own step on a batch of one. Returns the loss, and stops if it is not finite.

    The passes go stage by stage, since each alone would mostly wait for its own results.
    """
    net, table, passes = stack.net, stack.pipeline.table, stack.passes
    gradient, losses = stack.optimizer.gradient, stack.optimizer.losses
    for index in range(REPLAYS):
        passes.replayed[index] = _chosen(stack, key, index)
        replay.prefetch_example(replay.example_in(stack.replay, passes.replayed[index]))
    for index in range(EXAMPLES):
        activate(pass_of(net, passes, index), 0, net.weights, _example(stack, newest, index))
    for index in range(EXAMPLES):
        activate(pass_of(net, passes, index), 1, net.weights, newest)
    for index in range(EXAMPLES):
        read_head(pass_of(net, passes, index), 0, net.weights, table)
        read_head(pass_of(net, passes, index), 1, net.weights, table)
    for index in range(EXAMPLES):
        network.link_heads(pass_of(net, passes, index), table)
    for depth in range(LAYERS):
        losses[depth] = 0.0
    loss = network.add_losses(pass_of(net, passes, 0), table, newest.label, 1.0, losses)
    if not math.isfinite(loss):
        return loss

    matrix, design, touched = net.layers[1].bias + 1, net.design, stack.rmsprop.touched
    touch(touched, 0, range(matrix, design.classes_start))
    for index in range(EXAMPLES):
        view, example = pass_of(net, passes, index), _example(stack, newest, index)
        fill_tiles(view.deltas, LAYERS, 0.0)
        network.backward_head(view, 1, table, example.label, example.weight, gradient)
        network.backward_head(view, 0, table, example.label, example.weight, gradient)
        factors.note_inputs(stack.factors, touched, index, design.inputs_start, example)
    for index in range(EXAMPLES):
        network.backward_layer(pass_of(net, passes, index), 1, newest, gradient, False)
    for index in range(EXAMPLES):
        network.backward_layer(pass_of(net, passes, index), 0, newest, gradient, False)
        factors.note_pass(stack.factors, index, passes.activations[index], passes.deltas[index])
    factors.step_factored(stack.factors, stack.rmsprop, rates, net.weights)
    # The biases and the heads have their gradient in the buffer.
    touch(touched, 0, range(matrix))
    touch(touched, 0, range(design.classes_start, design.inputs_start))
    step_touched(stack.rmsprop, rates, net.weights, gradient)
    return loss


@inlined
def _example(stack: Stack, newest: Example, index: int) -> Example:
    return replay.example_in(stack.replay, stack.passes.replayed[index - 1]) if index else newest
