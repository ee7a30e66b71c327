"""One of a method's updates: its loss, its gradient, and a step by the run's rule."""

import math
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints, Updates
from aso_ray.core.rules import TOTALS, Rule, descend
from aso_ray.kernels.args import unpack
from aso_ray.kernels.compiled import allocating, inlined, kernel
from aso_ray.kernels.randomness import derive
from aso_ray.kernels.simd import Tiles, fill_tiles, zero_tiles
from aso_ray.workloads.tabular.networks.layers import Network
from aso_ray.workloads.tabular.networks.network import add_losses, backward, forward
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, example_at
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, RowPipeline
from aso_ray.workloads.tabular.pipeline.target import chance_loss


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


class NetworkModel(NamedTuple):
    net: Network
    optimizer: Optimizer
    pipeline: RowPipeline
    capacity: Capacity


def fresh_optimizer(rule: Rule, net: Network) -> Optimizer:
    tiles = len(net.weights)
    gradient, moments = zero_tiles(tiles), zero_tiles(rule.moment_count, tiles)
    plain = rule == Rule(rule.rate)
    return Optimizer(rule, plain, gradient, moments, np.zeros(TOTALS), np.zeros(len(net.layers)))


@inlined
def slots_of(slots: ExampleStore, updates: Updates, first: int, end: int) -> tuple[Ints, int]:
    """The slots of the batches from `first` to `end`, and how many have a label."""
    members, count = updates.slots[updates.first_slot[first] : updates.first_slot[end]], 0
    for slot in members:
        count += not math.isnan(slots.labels[slot])
    return members, count


@inlined
def accumulate(model: Any, updates: Updates, index: int, scale: float, target: Tiles) -> float:
    """Add `scale` times an update's gradient to `target`, and return its last batch's loss."""
    net, table, slots = model.net, model.pipeline.table, model.pipeline.slots
    loss, losses, gradient = 0.0, model.optimizer.losses, model.optimizer.gradient
    for batch in range(updates.first_batch[index], updates.first_batch[index + 1]):
        (members, count), loss = slots_of(slots, updates, batch, batch + 1), chance_loss(table)
        for depth in range(len(losses)):
            losses[depth] = 0.0
        for slot in members:
            example = example_at(slots, slot)
            if math.isnan(example.label):
                continue
            forward(net, table, example, derive(updates.keys[index], slot))
            loss = add_losses(net, table, example.label, 1 / count, losses)
            if not math.isfinite(loss):
                fill_tiles(gradient, len(gradient), 0.0)
                return loss
            if scale:
                backward(net, table, example, scale * updates.batch_weights[batch] / count, target)
    return loss


@kernel
def update_loss(model: Any, updates: Updates, index: int) -> float:
    return accumulate(unpack(model), updates, index, 0.0, unpack(model).optimizer.gradient)


@allocating
def apply_rule(optimizer: Optimizer, weights: Tiles) -> None:
    moments = optimizer.moments.reshape(len(optimizer.moments), weights.size)
    flat_weights, gradient = weights.reshape(-1), optimizer.gradient.reshape(-1)
    descend(optimizer.rule, flat_weights, gradient, moments, optimizer.totals)
    fill_tiles(optimizer.gradient, len(weights), 0.0)
