"""Predict, then learn: the compiled loop over a block of rows.

Each entry point is compiled once with a Stack, and once with None for the networks of the slides,
where Numba drops the branches that would use it.
"""

from typing import NamedTuple

from aso_ray.core.plan import Floats, Ints, Updates
from aso_ray.kernels.args import Pinned, unpin
from aso_ray.kernels.compiled import inlined, kernel
from aso_ray.workloads.tabular.networks.aux_drop import NO_KEY
from aso_ray.workloads.tabular.networks.network import Network, forward, link_heads, vote
from aso_ray.workloads.tabular.pipeline.examples import Shelf, example_at
from aso_ray.workloads.tabular.pipeline.late_labels import NO_SEAT
from aso_ray.workloads.tabular.pipeline.pipeline import (
    Capacity,
    Desk,
    Records,
    announce,
    encode,
    needs,
    settle,
)
from aso_ray.workloads.tabular.stack.inputs import expand
from aso_ray.workloads.tabular.stack.model import Stack, absorb, consult, widened
from aso_ray.workloads.tabular.stepping import Optimizer, step


class Steps(NamedTuple):
    updates: Updates
    arrived: Ints
    """How many records come before each update."""
    losses: Floats


class Model(NamedTuple):
    net: Network
    optimizer: Optimizer
    desk: Desk
    capacity: Capacity


@kernel
def run(
    model: Pinned[Model],
    pinned_stack: Pinned[Stack] | None,
    pinned_records: Pinned[Records],
    pinned_steps: Pinned[Steps],
    row: int,
    index: int,
) -> tuple[int, int, tuple[int, ...]]:
    """Go on from record `row` and update `index`, to the end or to a record that does not fit.

    Returns the record and the update at which it stopped, and the Capacity that it needs, as a
    plain tuple, which is much quicker to hand over.
    """
    net, optimizer, desk, capacity = unpin(model)
    stack, records, steps = unpin(pinned_stack), unpin(pinned_records), unpin(pinned_steps)
    while True:
        while index < len(steps.arrived) and steps.arrived[index] <= row:
            steps.losses[index] = step(
                net, stack, optimizer, desk.task, desk.slots, steps.updates, index
            )
            index += 1
        if row == len(records.labels):
            return row, index, capacity[:]
        need = needs(desk.task, records, row)
        if pinned_stack is not None:
            need = widened(stack, capacity, need)
        for size in range(len(need)):
            if need[size] > capacity[size]:
                return row, index, need[:]
        seat = records.schedule.seated[row]
        if seat != NO_SEAT:
            _predict(net, stack, desk, records, row, desk.waiting, seat, True)
        seat = settle(desk, records, row)
        if pinned_stack is not None and seat != NO_SEAT:
            absorb(stack, net, desk, seat)
        row += 1


@kernel
def predict_all(
    model: Pinned[Model],
    stack: Pinned[Stack] | None,
    records: Pinned[Records],
    shelf: Pinned[Shelf],
) -> None:
    net, desk = unpin(model).net, unpin(model).desk
    for row in range(len(unpin(records).labels)):
        _predict(net, unpin(stack), desk, unpin(records), row, unpin(shelf), NO_SEAT, False)


@inlined
def _predict(
    net: Network,
    stack: Stack | None,
    desk: Desk,
    records: Records,
    row: int,
    shelf: Shelf,
    seat: int,
    learning: bool,
) -> None:
    """As an index, NO_SEAT is the last place, which is kept spare."""
    task, prediction = desk.task, records.probabilities[row]
    if stack is None:
        encode(desk, records, row, shelf, seat, learning)
        forward(net, net.weights, task, example_at(shelf, seat), NO_KEY)
        link_heads(net, task)
        vote(net, task, prediction)
    else:
        expand(
            stack.encoder,
            stack.history,
            stack.absence,
            stack.levels,
            desk,
            records,
            row,
            shelf,
            seat,
            learning,
        )
        consult(stack, net, task, example_at(shelf, seat), seat, prediction)
    announce(task, records, row)
