"""Predict, then learn: the loop over a block of rows, compiled or in Python.

A `model` has a `pipeline` and a `capacity`, and brings its own functions:

    predict(model, records, row, examples, place)   fills in the row's probabilities
    step(model, updates, index)                     returns the loss
    widen(model, need)                              adds to the capacity that a row needs
    observe(model, pending_index)                   sees each released row once
"""

from typing import Any, NamedTuple

from aso_ray.core.plan import Floats, Ints, Updates
from aso_ray.kernels.compiled import inlined
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore
from aso_ray.workloads.tabular.pipeline.late_labels import NOT_PENDING
from aso_ray.workloads.tabular.pipeline.pipeline import Records, decode, needs, score_and_release

# The record and the update at which a run stopped, and the Capacity that it needs. Plain tuples
# are much quicker to hand over.
Progress = tuple[int, int, tuple[int, ...]]


class Steps(NamedTuple):
    updates: Updates
    arrived: Ints
    """How many records come before each update."""
    losses: Floats


@inlined
def run_block(
    model: Any,
    records: Records,
    steps: Steps,
    start: tuple[int, ...],
    predict: Any,
    step: Any,
    widen: Any,
    observe: Any,
) -> Progress:
    """Go on from a record and an update, to the end or to a record that does not fit."""
    (row, index), pipeline, capacity = start, model.pipeline, model.capacity
    while True:
        while index < len(steps.arrived) and steps.arrived[index] <= row:
            steps.losses[index] = step(model, steps.updates, index)
            index += 1
        if row == len(records.labels):
            return row, index, capacity[:]
        need = needs(pipeline.table, records, row)
        if widen is not None:
            need = widen(model, need)
        for size in range(len(need)):
            if need[size] > capacity[size]:
                return row, index, need[:]
        pending_index = records.schedule.entered[row]
        if pending_index != NOT_PENDING:
            predict(model, records, row, pipeline.pending, pending_index)
            decode(pipeline.table, records, row)
            if pipeline.table.projecting:
                records.labels[row] = records.guesses[row]
        pending_index = score_and_release(pipeline, records, row)
        if observe is not None and pending_index != NOT_PENDING:
            observe(model, pending_index)
        row += 1


@inlined
def predict_block(model: Any, records: Records, spare: ExampleStore, predict: Any) -> None:
    """Given NOT_PENDING, which as an index is the last place, `predict` changes nothing else."""
    for row in range(len(records.labels)):
        predict(model, records, row, spare, NOT_PENDING)
        decode(model.pipeline.table, records, row)
