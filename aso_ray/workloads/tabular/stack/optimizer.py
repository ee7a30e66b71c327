"""The optimiser of `stack`'s network: RMSProp with one scale for each tile, and weight averaging.

Only the tiles that have a gradient move, each by its own count of steps, so a rare feature learns
as fast as a common one did and an absent one costs nothing.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.kernels.simd import (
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
    where_positive,
    zero_tiles,
)
from aso_ray.workloads.tabular.pipeline.examples import Example

TINY = 1e-16
POWER_MEMORY = 100
# The average spans this share of the steps so far, up to a limit.
SPAN = 1 / 8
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
    shares: Tiles
    """How far each one's average moves towards it."""


class Tempo(NamedTuple):
    """The rate and the average start afresh at a change of concept, `calm` lessons ago."""

    rate: np.float32
    shrink: np.float32
    calm: int
    averaged: int
    """How many steps the average makes up for. At 1, only that of young tiles moves."""


def empty_averaging(tiles: int) -> Averaging:
    return Averaging(zero_tiles(tiles), np.zeros((tiles, 2), np.float32))


def none_touched(tiles: int) -> Touched:
    rows, places = np.zeros((2, LANES * tiles_for(tiles + 1)), np.uint32)
    return Touched(record(QUEUE), rows, places, *zero_tiles(5, tiles_for(tiles)))


@inlined
def tempo_at(full_rate: float, calm: int) -> Tempo:
    rate = np.float32(full_rate / np.sqrt(1 + min(calm, RATE_FLOOR_AT) / RATE_PATIENCE))
    averaged = 1 if calm % AVERAGE_EVERY else AVERAGE_EVERY
    return Tempo(rate, np.float32(1 - rate * WEIGHT_DECAY), calm, averaged)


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
        touched.squares.flat[place] = lane_sum(slope * slope)
    for group in range(find_strides(averaging, touched, tempo)):
        lanes = moving_lanes(touched, group)
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            row = touched.rows[group * LANES + lane]
            change = touched.strides[group, lane] * load(gradient, row)
            move(averaging, touched, tempo, group, lane, change, weights)
            store(gradient, row, filled(0.0))


@inlined
def find_strides(averaging: Averaging, touched: Touched, tempo: Tempo) -> int:
    """From `touched.squares`. Empties the queue, and returns how many groups of 64 it filled."""
    length, touched.queue.length = touched.queue.length, 0
    for place in range(np.uint64(length)):
        row = touched.rows[place]
        touched.places[row] = 0
        steps, power = averaging.paces[row, STEPS], averaging.paces[row, POWER]
        touched.steps.flat[place], touched.powers.flat[place] = steps, power
    for group in range(tiles_for(length)):
        _pace_group(touched, tempo, group)
        # A rare input stays young, and its average is not in the cache.
        youth = filled(YOUNG) - load(touched.steps, group)
        young = nonzero_lanes(where_positive(youth, load(touched.squares, group)))
        while young:
            prefetch_tile(averaging.average, touched.rows[group * LANES + first_lane(young)])
            young &= young - 1
    return tiles_for(length)


@inlined
def _pace_group(touched: Touched, tempo: Tempo, group: int) -> None:
    steps, power = load(touched.steps, group) + filled(1.0), load(touched.powers, group)
    latest = (1 / LANES) * load(touched.squares, group)
    power += (latest - power) / smaller(steps, filled(POWER_MEMORY))
    store(touched.steps, group, steps)
    store(touched.powers, group, power)
    store(touched.strides, group, tempo.rate / square_root(power + filled(TINY)))
    store(touched.shares, group, _share(steps, tempo.calm, tempo.averaged))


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
    change: Tile,
    weights: Tiles,
) -> None:
    """Take `change`, the stride times the gradient, from the tile at a place in the queue."""
    row, steps = touched.rows[group * LANES + lane], touched.steps[group, lane]
    moved = tempo.shrink * load(weights, row) - change
    averaging.paces[row, STEPS], averaging.paces[row, POWER] = steps, touched.powers[group, lane]
    store(weights, row, moved)
    if tempo.averaged > 1 or steps < YOUNG:
        _approach(averaging.average, row, filled(touched.shares[group, lane]), moved)


@routine
def average_all(averaging: Averaging, calm: int, weights: Tiles) -> None:
    """After a step of some other rule, which moves every tile."""
    for row in range(len(weights)):
        averaging.paces[row, STEPS] += 1
        share = _share(filled(averaging.paces[row, STEPS]), calm, 1)
        _approach(averaging.average, row, share, load(weights, row))


@inlined
def _share(steps: Tile, calm: int, count: int) -> Tile:
    """How far `count` steps move the average of a tile that has taken `steps`."""
    span = smaller(SPAN * steps, filled(min(calm * SPAN, LONGEST_SPAN)))
    return filled(count) / (filled(count) + span)


@inlined
def _approach(average: Tiles, row: int, share: Tile, tile: Tile) -> None:
    old = load(average, row)
    store(average, row, old + share * (tile - old))
