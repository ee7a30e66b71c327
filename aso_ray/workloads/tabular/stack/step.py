"""The steps of `stack`'s network. Each adds lessons from the replay to the method's batch."""

import math

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, inlined
from aso_ray.kernels.randomness import uniform
from aso_ray.kernels.simd import Tiles, filled, store
from aso_ray.workloads.tabular.networks.aux_drop import NO_KEY
from aso_ray.workloads.tabular.networks.network import (
    Network,
    activate,
    add_losses,
    backward,
    blame_head,
    blame_layer,
    forward,
    link_heads,
    read_head,
)
from aso_ray.workloads.tabular.pipeline.examples import Example
from aso_ray.workloads.tabular.stack.factors import (
    EXAMPLES,
    LAYERS,
    note_inputs,
    note_pass,
    step_factored,
)
from aso_ray.workloads.tabular.stack.model import Stack
from aso_ray.workloads.tabular.stack.network import pass_of
from aso_ray.workloads.tabular.stack.optimizer import (
    step_touched,
    tempo_at,
    touch_inputs,
    touch_rows,
)
from aso_ray.workloads.tabular.stack.replay import choose, fetch_example, fetch_place, recall

REPLAYS = EXAMPLES - 1


@inlined
def _chosen(stack: Stack, key: int, index: int) -> int:
    return choose(stack.replay, stack.drift.calm, uniform(key, index))


@inlined
def anticipate(stack: Stack, key: int) -> None:
    """The replay is too large for the CPU's cache, so a step's reads start one step early."""
    for index in range(REPLAYS):
        fetch_place(stack.replay, _chosen(stack, key, index))


@inlined
def rehearse(
    stack: Stack, net: Network, task: Record, batch: int, key: int, gradient: Tiles
) -> None:
    """Add the gradient of REPLAYS remembered lessons for each of the method's `batch`."""
    for index in range(REPLAYS * batch):
        example = recall(stack.replay, _chosen(stack, key, index))
        forward(net, net.weights, task, example, NO_KEY)
        link_heads(net, task)
        backward(net, task, example, 1 / batch, gradient)
        touch_inputs(stack.scratch.touched, net.design.inputs_start, example)


@inlined
def step_on_one(
    stack: Stack,
    net: Network,
    task: Record,
    lesson: Example,
    key: int,
    rate: float,
    gradient: Tiles,
    losses: Floats,
) -> float:
    """The network's own step on a batch of one. Returns the loss, and stops if it is not finite.

    The passes go stage by stage, since each alone would mostly wait for its own results.
    """
    touched, passes, factors = stack.scratch.touched, stack.scratch.passes, stack.scratch.factors
    for index in range(REPLAYS):
        passes.recalled[index] = _chosen(stack, key, index)
        fetch_example(recall(stack.replay, passes.recalled[index]))
    for index in range(EXAMPLES):
        activate(pass_of(net, passes, index), 0, net.weights, _example(stack, lesson, index))
    for index in range(EXAMPLES):
        activate(pass_of(net, passes, index), 1, net.weights, lesson)
    for index in range(EXAMPLES):
        read_head(pass_of(net, passes, index), 0, net.weights, task)
        read_head(pass_of(net, passes, index), 1, net.weights, task)
    for index in range(EXAMPLES):
        link_heads(pass_of(net, passes, index), task)
    for depth in range(LAYERS):
        losses[depth] = 0.0
    loss = add_losses(pass_of(net, passes, 0), task, lesson.label, 1.0, losses)
    if not math.isfinite(loss):
        return loss

    matrix, design = net.layers[1].bias + 1, net.design
    touch_rows(touched, matrix, design.classes_start)
    for index in range(EXAMPLES):
        view, example = pass_of(net, passes, index), _example(stack, lesson, index)
        for depth in range(LAYERS):
            store(view.deltas, depth, filled(0.0))
        blame_head(view, 1, task, example.label, 1.0, gradient)
        blame_head(view, 0, task, example.label, 1.0, gradient)
        note_inputs(factors, touched, index, design.inputs_start, example)
    for index in range(EXAMPLES):
        blame_layer(pass_of(net, passes, index), 1, lesson, gradient, False)
    for index in range(EXAMPLES):
        blame_layer(pass_of(net, passes, index), 0, lesson, gradient, False)
        note_pass(factors, index, passes.activations[index], passes.deltas[index])
    tempo = tempo_at(rate, stack.drift.calm)
    step_factored(factors, stack.averaging, touched, tempo, net.weights)
    # The biases and the heads have their gradient in the buffer.
    touch_rows(touched, 0, matrix)
    touch_rows(touched, design.classes_start, design.inputs_start)
    step_touched(stack.averaging, touched, tempo, net.weights, gradient)
    return loss


@inlined
def _example(stack: Stack, lesson: Example, index: int) -> Example:
    return recall(stack.replay, stack.scratch.passes.recalled[index - 1]) if index else lesson
