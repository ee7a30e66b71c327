"""The optimiser of `stack`'s network: RMSProp with one scale for each tile, and weight averaging.

Only the tiles that have a gradient move, each by its own count of steps, so a rare feature learns
as fast as a common one did and an absent one costs nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.workloads.odl.compiled import Record, fields, inlined, record, routine
from aso_ray.workloads.odl.examples import Example
from aso_ray.workloads.odl.tiles import (
    LANES,
    Tiles,
    filled,
    lane_sum,
    load,
    nonzero_lanes,
    store,
    zero_tiles,
)

# Single precision, since a tile's step waits on these few divisions.
ONE = np.float32(1)
TINY = np.float32(1e-16)
POWER_MEMORY = np.float32(100)
# The average spans this share of the steps so far, up to a limit.
SPAN = np.float32(1 / 8)
LONGEST_SPAN = 3000
# A long average hardly moves in one step, so it is kept up less often once a tile is not young.
AVERAGE_EVERY = 4
YOUNG = 32
# The rate falls as 1 / √(1 + lessons / RATE_PATIENCE), until the lessons reach RATE_FLOOR_AT.
RATE_PATIENCE = 3000
RATE_FLOOR_AT = 50_000
WEIGHT_DECAY = 0.03

STEPS, POWER = 0, 1
QUEUE = fields(length=np.int64)


class Averaging(NamedTuple):
    average: Tiles
    """It starts at zero, so that an input counts for nothing until it has been learned from."""
    paces: NDArray[np.float32]
    """For each tile, its STEPS and the mean POWER of its gradient."""


class Touched(NamedTuple):
    """The inputs that have a gradient, each once. Empty between steps."""

    queue: Record
    inputs: NDArray[np.uint32]
    queued: NDArray[np.bool_]
    rows: NDArray[np.uint32]
    """During a step, the tiles that move."""
    strides: NDArray[np.float32]


def empty_averaging(tiles: int) -> Averaging:
    return Averaging(zero_tiles(tiles), np.zeros((tiles, 2), np.float32))


def none_touched(inputs: int, tiles: int) -> Touched:
    return Touched(
        record(QUEUE),
        np.zeros(inputs + 1, np.uint32),
        np.zeros(inputs, np.bool_),
        np.zeros(tiles, np.uint32),
        np.zeros(tiles, np.float32),
    )


@inlined
def touch(touched: Touched, example: Example) -> None:
    length = touched.queue.length
    for index in example.inputs:
        touched.inputs[length] = index
        length += not touched.queued[index]
        touched.queued[index] = True
    touched.queue.length = length


@routine
def step_touched(
    averaging: Averaging,
    touched: Touched,
    trunk: int,
    full_rate: float,
    calm: int,
    weights: Tiles,
    gradient: Tiles,
) -> None:
    """Step the first `trunk` tiles and each touched input's tile, leaving no gradient behind.

    The rate and the average start afresh at a change of concept, `calm` lessons ago.
    """
    rate = np.float32(full_rate / np.sqrt(1 + min(calm, RATE_FLOOR_AT) / RATE_PATIENCE))
    shrink = np.float32(1 - rate * WEIGHT_DECAY)
    paces, rows, strides = averaging.paces, touched.rows, touched.strides
    # Each tile's stride is a long chain of divisions. In a pass of their own, the chains overlap.
    moving = 0
    for place in range(trunk + touched.queue.length):
        row = place
        if place >= trunk:
            row = trunk + touched.inputs[place - trunk]
            touched.queued[row - trunk] = False
        slope = load(gradient, row)
        rows[moving], strides[moving] = row, lane_sum(slope * slope) / np.float32(LANES)
        moving += nonzero_lanes(slope) != 0
    for place in range(moving):
        pace = paces[rows[place]]
        pace[STEPS] += ONE
        pace[POWER] += (strides[place] - pace[POWER]) / min(pace[STEPS], POWER_MEMORY)
        strides[place] = rate / np.sqrt(pace[POWER] + TINY)
    for place in range(moving):
        row = rows[place]
        store(weights, row, shrink * load(weights, row) - strides[place] * load(gradient, row))
        store(gradient, row, filled(0.0))
        if calm % AVERAGE_EVERY == 0:
            _average_tile(averaging, row, calm, AVERAGE_EVERY, weights)
        elif paces[row, STEPS] < YOUNG:
            _average_tile(averaging, row, calm, 1, weights)
    touched.queue.length = 0


@routine
def average_all(averaging: Averaging, calm: int, weights: Tiles) -> None:
    """After a step of some other rule, which moves every tile."""
    for row in range(len(weights)):
        averaging.paces[row, STEPS] += ONE
        _average_tile(averaging, row, calm, 1, weights)


@inlined
def _average_tile(averaging: Averaging, row: int, calm: int, steps: int, weights: Tiles) -> None:
    """Move a tile's average as far as `steps` steps would."""
    span = min(averaging.paces[row, STEPS] * SPAN, calm * SPAN, LONGEST_SPAN)
    average = load(averaging.average, row)
    store(averaging.average, row, average + steps / (steps + span) * (load(weights, row) - average))
