"""A vote of the nearest among the latest labelled rows.

With many classes, each has too few rows for the other experts, most of all when labels are late.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.workloads.tabular.pipeline.examples import Example
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity
from aso_ray.workloads.tabular.stack.inputs import CONSTANT, VALUE

FEWEST_CLASSES = 5
ROWS, AXES, NEAREST = 4096, 64, 12
# The share of the vote that a class has without any neighbour.
FLOOR = 0.01

KEPT = fields(rows=np.int64, axes=np.int64)


class Neighbours(NamedTuple):
    kept: Record
    axes: NDArray[np.int8]
    """Each input's, counted from 1. The first values to come get one."""
    points: NDArray[np.float32]
    """By axis, so that the distances to all rows are summed side by side."""
    classes: NDArray[np.int32]
    query: NDArray[np.float32]
    distances: NDArray[np.float32]
    nearest: NDArray[np.int32]


def no_neighbours(capacity: Capacity) -> Neighbours:
    rows = ROWS if capacity.outputs >= FEWEST_CLASSES else 1
    points, classes = np.zeros((AXES, rows), np.float32), np.zeros(rows, np.int32)
    scratch = np.zeros(AXES, np.float32), np.zeros(rows, np.float32), np.zeros(NEAREST, np.int32)
    return Neighbours(record(KEPT), np.zeros(capacity.inputs, np.int8), points, classes, *scratch)


@routine
def keep(model: Neighbours, kinds: NDArray[np.int8], example: Example) -> None:
    for index in example.inputs:
        new = model.axes[index] == 0 and kinds[index] == VALUE and index != CONSTANT
        if new and model.kept.axes < AXES:
            model.axes[index] = model.kept.axes = model.kept.axes + 1
    _locate(model, example)
    place = model.kept.rows % ROWS
    for axis in range(AXES):
        model.points[axis, place] = model.query[axis]
    model.classes[place] = int(example.label)
    model.kept.rows += 1


@routine
def vote(model: Neighbours, classes: int, example: Example, logits: Floats) -> None:
    """Each neighbour counts by how much nearer it is than the furthest of them (Dudani, 1976)."""
    rows, distances, nearest = min(model.kept.rows, ROWS), model.distances, model.nearest
    _locate(model, example)
    for row in range(rows):
        distances[row] = 0.0
    for axis in range(model.kept.axes):
        value, along = model.query[axis], model.points[axis]
        for row in range(rows):
            distances[row] += (along[row] - value) * (along[row] - value)
    found, bound = 0, np.float32(np.inf)
    for row in range(rows):
        if distances[row] < bound:
            found = min(found + 1, NEAREST)
            place = found - 1
            while place and distances[nearest[place - 1]] > distances[row]:
                nearest[place], place = nearest[place - 1], place - 1
            nearest[place] = row
            bound = distances[nearest[-1]] if found == NEAREST else bound
    for output in range(classes):
        logits[output] = 0.0
    total = 0.0
    for row in nearest[:found]:
        share = 1e-6 + distances[nearest[found - 1]] - distances[row]
        logits[model.classes[row]] += share
        total += share
    for output in range(classes):
        logits[output] = math.log(1 + logits[output] / total / FLOOR) if logits[output] else 0.0


@inlined
def _locate(model: Neighbours, example: Example) -> None:
    for axis in range(AXES):
        model.query[axis] = 0.0
    for entry, index in enumerate(example.inputs):
        if model.axes[index]:
            model.query[model.axes[index] - 1] = example.values[entry]
