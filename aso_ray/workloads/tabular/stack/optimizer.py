"""The optimiser of `stack`'s network: RMSProp with one scale for each tile, and weight averaging.

Only the tiles that have a gradient move, each by its own count of steps, so a rare feature learns
as fast as a common one did and an absent one costs nothing.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels import simd
from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.kernels.simd import LANES, Tile, Tiles, filled, load, store, tiles_for, zero_tiles

TINY = 1e-16
POWER_MEMORY = 100
# The average spans this share of the steps so far, up to a limit.
SPAN = 1 / 8
LONGEST_SPAN = 3000
# A long average hardly moves in one step, so it is kept up less often once a tile is not young.
AVERAGE_EVERY = 4
YOUNG = 32
# The rate falls as 1 / √(1 + rows / RATE_PATIENCE), until the rows reach RATE_FLOOR_AT.
RATE_PATIENCE = 3000
RATE_FLOOR_AT = 50_000
WEIGHT_DECAY = 0.03

STEPS, POWER = 0, 1
QUEUE = fields(length=np.int64)


class Touched(NamedTuple):
    """The tiles that may have a gradient, each once. Empty between steps.

    Each has a place in the queue, and one lane in each array of tiles, so that 64 step sizes
    are worked out at once.
    """

    queue: Record
    rows: NDArray[np.uint32]
    places: NDArray[np.uint32]
    """For each tile, its place counted from 1, or 0."""
    squares: Tiles
    """The squared length of each one's gradient."""
    steps: Tiles
    powers: Tiles
    step_sizes: Tiles
    shares: Tiles
    """How far each one's average moves towards it."""


class RmsProp(NamedTuple):
    average: Tiles
    """It starts at zero, so that an input counts for nothing until it has been learned from."""
    statistics: NDArray[np.float32]
    """For each tile, its STEPS and the mean POWER of its gradient."""
    touched: Touched


class Rates(NamedTuple):
    """The rate and the average start afresh at a change of concept."""

    rate: np.float32
    shrink: np.float32
    rows_since_drift: int
    averaged: int
    """How many steps the average makes up for. At 1, only that of young tiles moves."""


def empty_rmsprop(tiles: int) -> RmsProp:
    rows, places = np.zeros((2, LANES * tiles_for(tiles + 1)), np.uint32)
    touched = Touched(record(QUEUE), rows, places, *zero_tiles(5, tiles_for(tiles)))
    return RmsProp(zero_tiles(tiles), np.zeros((tiles, 2), np.float32), touched)


@inlined
def rates_at(full_rate: float, rows_since_drift: int) -> Rates:
    rate = np.float32(full_rate / np.sqrt(1 + min(rows_since_drift, RATE_FLOOR_AT) / RATE_PATIENCE))
    averaged = 1 if rows_since_drift % AVERAGE_EVERY else AVERAGE_EVERY
    return Rates(rate, np.float32(1 - rate * WEIGHT_DECAY), rows_since_drift, averaged)


@inlined
def enqueue(touched: Touched, length: int, row: int) -> tuple[int, int]:
    """The tile's place, and the queue's new length, which the caller keeps in a register."""
    known = touched.places[np.uint64(row)]
    place = known - 1 if known else length
    touched.rows[np.uint64(length)], touched.places[np.uint64(row)] = row, place + 1
    return place, length + (known == 0)


@inlined
def touch(touched: Touched, first_row: int, offsets: Iterable[int]) -> None:
    length = touched.queue.length
    for offset in offsets:
        _, length = enqueue(touched, length, first_row + offset)
    touched.queue.length = length


@routine
def step_touched(rmsprop: RmsProp, rates: Rates, weights: Tiles, gradient: Tiles) -> None:
    """Step each touched tile, leaving no gradient behind."""
    touched = rmsprop.touched
    for place in range(touched.queue.length):
        slope = load(gradient, touched.rows[place])
        touched.squares.flat[place] = simd.lane_sum(slope * slope)
    for group in range(find_step_sizes(rmsprop, rates)):
        for lane in simd.nonzero_lanes(take_squares(touched, group)):
            row = touched.rows[group * LANES + lane]
            change = touched.step_sizes[group, lane] * load(gradient, row)
            move(rmsprop, rates, group, lane, change, weights)
            store(gradient, row, filled(0.0))


@inlined
def find_step_sizes(rmsprop: RmsProp, rates: Rates) -> int:
    """From `touched.squares`. Empties the queue, and returns how many groups of 64 it filled."""
    touched = rmsprop.touched
    length, touched.queue.length = touched.queue.length, 0
    for place in range(np.uint64(length)):
        row = touched.rows[place]
        touched.places[row] = 0
        steps, power = rmsprop.statistics[row, STEPS], rmsprop.statistics[row, POWER]
        touched.steps.flat[place], touched.powers.flat[place] = steps, power
    for group in range(tiles_for(length)):
        _update_group(touched, rates, group)
        # A rare input stays young, and its average is not in the cache.
        youth = filled(YOUNG) - load(touched.steps, group)
        for lane in simd.nonzero_lanes(simd.where_positive(youth, load(touched.squares, group))):
            simd.prefetch_tile(rmsprop.average, touched.rows[group * LANES + lane])
    return tiles_for(length)


@inlined
def _update_group(touched: Touched, rates: Rates, group: int) -> None:
    steps, power = load(touched.steps, group) + filled(1.0), load(touched.powers, group)
    latest = (1 / LANES) * load(touched.squares, group)
    power += (latest - power) / simd.smaller(steps, filled(POWER_MEMORY))
    store(touched.steps, group, steps)
    store(touched.powers, group, power)
    store(touched.step_sizes, group, rates.rate / simd.square_root(power + filled(TINY)))
    store(touched.shares, group, _share(steps, rates.rows_since_drift, rates.averaged))


@inlined
def take_squares(touched: Touched, group: int) -> Tile:
    """Not zero in the lanes that have a gradient. They can be taken only once in a step."""
    squares = load(touched.squares, group)
    store(touched.squares, group, filled(0.0))
    return squares


@inlined
def move(
    rmsprop: RmsProp, rates: Rates, group: int, lane: int, change: Tile, weights: Tiles
) -> None:
    """Take `change`, the step size times the gradient, from the tile at a place in the queue."""
    average, statistics, touched = rmsprop
    row, steps = touched.rows[group * LANES + lane], touched.steps[group, lane]
    moved = rates.shrink * load(weights, row) - change
    statistics[row, STEPS], statistics[row, POWER] = steps, touched.powers[group, lane]
    store(weights, row, moved)
    if rates.averaged > 1 or steps < YOUNG:
        _approach(average, row, filled(touched.shares[group, lane]), moved)


@routine
def average_all(rmsprop: RmsProp, rows_since_drift: int, weights: Tiles) -> None:
    """After a step of some other rule, which moves every tile."""
    for row in range(len(weights)):
        rmsprop.statistics[row, STEPS] += 1
        share = _share(filled(rmsprop.statistics[row, STEPS]), rows_since_drift, 1)
        _approach(rmsprop.average, row, share, load(weights, row))


@inlined
def _share(steps: Tile, rows_since_drift: int, count: int) -> Tile:
    """How far `count` steps move the average of a tile that has taken `steps`."""
    span = simd.smaller(SPAN * steps, filled(min(rows_since_drift * SPAN, LONGEST_SPAN)))
    return filled(count) / (filled(count) + span)


@inlined
def _approach(average: Tiles, row: int, share: Tile, tile: Tile) -> None:
    old = load(average, row)
    store(average, row, old + share * (tile - old))
