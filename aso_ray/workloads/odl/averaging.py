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
    Tile,
    Tiles,
    filled,
    first_lane,
    lane_sum,
    load,
    nonzero_lanes,
    prefetch_tile,
    smaller,
    square_root,
    store,
    tiles_for,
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
    """The tiles that may have a gradient, each once. Empty between steps.

    Each has a place in the queue, and one lane in each array of tiles, so that 64 strides are
    worked out at once.
    """

    queue: Record
    rows: NDArray[np.uint32]
    places: NDArray[np.uint32]
    """For each tile, its place counted from 1, or 0."""
    squares: Tiles
    """The squared length of each one's gradient."""
    steps: Tiles
    powers: Tiles
    strides: Tiles


class Tempo(NamedTuple):
    """The rate and the average start afresh at a change of concept, `calm` lessons ago."""

    rate: np.float32
    shrink: np.float32
    calm: int


def empty_averaging(tiles: int) -> Averaging:
    return Averaging(zero_tiles(tiles), np.zeros((tiles, 2), np.float32))


def none_touched(tiles: int) -> Touched:
    rows, places = np.zeros((2, LANES * tiles_for(tiles + 1)), np.uint32)
    return Touched(record(QUEUE), rows, places, *zero_tiles(4, tiles_for(tiles)))


@inlined
def tempo_at(full_rate: float, calm: int) -> Tempo:
    rate = np.float32(full_rate / np.sqrt(1 + min(calm, RATE_FLOOR_AT) / RATE_PATIENCE))
    return Tempo(rate, np.float32(1 - rate * WEIGHT_DECAY), calm)


@inlined
def enqueue(touched: Touched, length: int, row: int) -> tuple[int, int]:
    """The tile's place, and the queue's new length, which the caller keeps in a register."""
    known = touched.places[np.uint64(row)]
    place = known - 1 if known else length
    touched.rows[np.uint64(length)], touched.places[np.uint64(row)] = row, place + 1
    return place, length + (known == 0)


@inlined
def touch_rows(touched: Touched, first: int, end: int) -> None:
    length = touched.queue.length
    for row in range(first, end):
        _, length = enqueue(touched, length, row)
    touched.queue.length = length


@inlined
def touch_inputs(touched: Touched, first_row: int, example: Example) -> None:
    length = touched.queue.length
    for index in example.inputs:
        _, length = enqueue(touched, length, first_row + index)
    touched.queue.length = length


@routine
def step_touched(
    averaging: Averaging, touched: Touched, tempo: Tempo, weights: Tiles, gradient: Tiles
) -> None:
    """Step each touched tile, leaving no gradient behind."""
    for place in range(touched.queue.length):
        slope = load(gradient, touched.rows[place])
        touched.squares[place // LANES, place % LANES] = lane_sum(slope * slope)
    for group in range(find_strides(averaging, touched, tempo)):
        lanes = moving_lanes(touched, group)
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            row = touched.rows[group * LANES + lane]
            move(averaging, touched, tempo, group, lane, load(gradient, row), weights)
            store(gradient, row, filled(0.0))


@inlined
def find_strides(averaging: Averaging, touched: Touched, tempo: Tempo) -> int:
    """From `touched.squares`. Empties the queue, and returns how many groups of 64 it filled."""
    length, touched.queue.length = touched.queue.length, 0
    for place in range(length):
        row, group, lane = touched.rows[place], place // LANES, place % LANES
        touched.places[row] = 0
        touched.steps[group, lane] = averaging.paces[row, STEPS]
        touched.powers[group, lane] = averaging.paces[row, POWER]
        if averaging.paces[row, STEPS] < YOUNG:  # A rare input's average is not in the cache.
            prefetch_tile(averaging.average, row)
    for group in range(tiles_for(length)):
        steps, power = load(touched.steps, group) + filled(1.0), load(touched.powers, group)
        latest = (1 / LANES) * load(touched.squares, group)
        power += (latest - power) / smaller(steps, filled(POWER_MEMORY))
        store(touched.steps, group, steps)
        store(touched.powers, group, power)
        store(touched.strides, group, tempo.rate / square_root(power + filled(TINY)))
    return tiles_for(length)


@inlined
def moving_lanes(touched: Touched, group: int) -> int:
    """Those of a group that have a gradient. It can be asked only once in a step."""
    lanes = nonzero_lanes(load(touched.squares, group))
    store(touched.squares, group, filled(0.0))
    return lanes


@inlined
def move(
    averaging: Averaging,
    touched: Touched,
    tempo: Tempo,
    group: int,
    lane: int,
    slope: Tile,
    weights: Tiles,
) -> None:
    row, calm = touched.rows[group * LANES + lane], tempo.calm
    steps, power = touched.steps[group, lane], touched.powers[group, lane]
    moved = tempo.shrink * load(weights, row) - touched.strides[group, lane] * slope
    averaging.paces[row, STEPS], averaging.paces[row, POWER] = steps, power
    store(weights, row, moved)
    if calm % AVERAGE_EVERY == 0:
        _average_tile(averaging, row, calm, AVERAGE_EVERY, weights)
    elif steps < YOUNG:
        _average_tile(averaging, row, calm, 1, weights)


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
