"""One of a method's updates: its loss, its gradient and the step."""

import math
from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints, Updates
from aso_ray.core.rules import TOTALS, Rule, descend
from aso_ray.kernels.compiled import Record, allocating, inlined, kernel, routine
from aso_ray.kernels.randomness import derive
from aso_ray.kernels.simd import Tiles, filled, store, zero_tiles
from aso_ray.workloads.tabular.networks.network import (
    Network,
    add_losses,
    backward,
    forward,
    hedge,
    link_heads,
)
from aso_ray.workloads.tabular.pipeline.examples import Shelf, example_at
from aso_ray.workloads.tabular.pipeline.target import chance_loss
from aso_ray.workloads.tabular.stack.model import Stack
from aso_ray.workloads.tabular.stack.optimizer import (
    average_all,
    step_touched,
    tempo_at,
    touch_inputs,
    touch_rows,
)
from aso_ray.workloads.tabular.stack.step import anticipate, rehearse, step_on_one


class Optimizer(NamedTuple):
    rule: Rule
    plain: bool
    """The rule is a bare rate, so a model may take its own step, which skips absent inputs."""
    gradient: Tiles
    """All zeros between steps."""
    moments: Tiles
    totals: Floats
    losses: Floats
    """Each head's loss on the latest batch."""


def fresh_optimizer(rule: Rule, net: Network) -> Optimizer:
    tiles = len(net.weights)
    gradient, moments = zero_tiles(tiles), zero_tiles(rule.moment_count, tiles)
    plain = rule == Rule(rule.rate)
    return Optimizer(rule, plain, gradient, moments, np.zeros(TOTALS), np.zeros(len(net.layers)))


@inlined
def _labelled(slots: Shelf, members: Ints) -> int:
    count = 0
    for slot in members:
        count += not math.isnan(slots.labels[slot])
    return count


@kernel
def sweep(
    net: Network,
    task: Record,
    slots: Shelf,
    updates: Updates,
    index: int,
    scale: float,
    target: Tiles,
    losses: Floats,
) -> float:
    """Add `scale` times an update's gradient to `target`, and return its last batch's loss."""
    loss = 0.0
    for batch in range(updates.first_batch[index], updates.first_batch[index + 1]):
        members = updates.slots[updates.first_slot[batch] : updates.first_slot[batch + 1]]
        count, loss = _labelled(slots, members), chance_loss(task)
        for depth in range(len(losses)):
            losses[depth] = 0.0
        for slot in members:
            example = example_at(slots, slot)
            if math.isnan(example.label):
                continue
            forward(net, net.weights, task, example, derive(updates.keys[index], slot))
            link_heads(net, task)
            loss = add_losses(net, task, example.label, 1 / count, losses)
            if not math.isfinite(loss):
                return loss
            if scale:
                backward(net, task, example, scale * updates.batch_weights[batch] / count, target)
    return loss


@inlined
def step(
    net: Network,
    stack: Stack | None,
    optimizer: Optimizer,
    task: Record,
    slots: Shelf,
    updates: Updates,
    index: int,
) -> float:
    """Returns the loss before the step. Without a label or a finite loss, nothing changes."""
    first, end = updates.first_batch[index], updates.first_batch[index + 1]
    members = updates.slots[updates.first_slot[first] : updates.first_slot[end]]
    count, rate, gradient = _labelled(slots, members), optimizer.rule.rate, optimizer.gradient
    if not count:
        return chance_loss(task)
    if stack is not None:
        key = updates.keys[index]
        anticipate(stack, updates.keys[min(index + 1, len(updates.keys) - 1)])
        if optimizer.plain and len(members) == 1 and updates.batch_weights[first] == 1:
            lesson = example_at(slots, members[0])
            loss = step_on_one(stack, net, task, lesson, key, rate, gradient, optimizer.losses)
            if math.isfinite(loss):
                hedge(net, optimizer.losses)
            return loss
    # On one example, bare SGD needs no gradient buffer: the backward pass moves the weights.
    fused = stack is None and optimizer.plain and count == 1
    scale, target = (-rate, net.weights) if fused else (1.0, gradient)
    loss = sweep(net, task, slots, updates, index, scale, target, optimizer.losses)
    if not math.isfinite(loss):
        _erase(gradient)
        return loss
    if stack is not None:
        rehearse(stack, net, task, count, updates.keys[index], gradient)
        touched, trunk = stack.scratch.touched, net.design.inputs_start
        touch_rows(touched, 0, trunk)
        for slot in members:
            touch_inputs(touched, trunk, example_at(slots, slot))
        if not optimizer.plain:
            _descend(optimizer, net.weights)
            average_all(stack.averaging, stack.drift.calm, net.weights)
        # After another rule's step no gradient is left, and this only empties the queue.
        step_touched(
            stack.averaging, touched, tempo_at(rate, stack.drift.calm), net.weights, gradient
        )
    elif not fused:
        _descend(optimizer, net.weights)
    hedge(net, optimizer.losses)
    return loss


@routine
def _erase(gradient: Tiles) -> None:
    for row in range(len(gradient)):
        store(gradient, row, filled(0.0))


@allocating
def _descend(optimizer: Optimizer, weights: Tiles) -> None:
    moments = optimizer.moments.reshape(len(optimizer.moments), weights.size)
    flat_weights, gradient = weights.reshape(-1), optimizer.gradient.reshape(-1)
    descend(optimizer.rule, flat_weights, gradient, moments, optimizer.totals)
    _erase(optimizer.gradient)
