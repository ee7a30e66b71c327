"""A step of `stack`'s network on a few examples, without writing its gradient down.

Row r of a matrix has the gradient Σₖ xₖ[r]·δₖ over the examples k. Its squared length is
Σⱼₖ xⱼ[r]·xₖ[r]·(δⱼ·δₖ), which takes a few operations for 64 rows. So the step sizes are known
ahead, and each row of weights is read and written once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels import simd
from aso_ray.kernels.compiled import inlined
from aso_ray.kernels.simd import LANES, Tiles, filled, lane_sum, load, store, tiles_for, zero_tiles
from aso_ray.workloads.tabular.pipeline.examples import Example
from aso_ray.workloads.tabular.stack import optimizer
from aso_ray.workloads.tabular.stack.optimizer import Rates, RmsProp, Touched

EXAMPLES = 5
LAYERS = 2
# Keeps a squared length above its rounding error where the examples' gradients cancel.
MARGIN = np.float32(1 + 1e-5)


class Factors(NamedTuple):
    inputs: Tiles
    """xₖ for each group of touched tiles. The first group is the second layer's matrix."""
    deltas: Tiles
    """δₖ for each layer."""
    overlaps: NDArray[np.float32]
    """For each layer, the weight of xⱼ·xₖ in a squared length, where k ≤ j."""


def no_factors(inputs: int) -> Factors:
    return Factors(
        zero_tiles(1 + tiles_for(inputs), EXAMPLES),
        zero_tiles(LAYERS, EXAMPLES),
        np.zeros((LAYERS, EXAMPLES, EXAMPLES), np.float32),
    )


@inlined
def note_inputs(
    factors: Factors, touched: Touched, index: int, first_row: int, example: Example
) -> None:
    """The second layer's matrix must already fill the queue's first group."""
    length = touched.queue.length
    for entry in range(len(example.inputs)):
        place, length = optimizer.enqueue(touched, length, first_row + example.inputs[entry])
        spot = (place // LANES * EXAMPLES + index) * LANES + place % LANES
        factors.inputs.flat[spot] = example.values[entry]
    touched.queue.length = length


@inlined
def note_pass(factors: Factors, index: int, activations: Tiles, deltas: Tiles) -> None:
    store(factors.inputs[0], index, load(activations, 0))
    for layer in range(LAYERS):
        store(factors.deltas[layer], index, load(deltas, layer))


@inlined
def step_factored(factors: Factors, rmsprop: RmsProp, rates: Rates, weights: Tiles) -> None:
    touched = rmsprop.touched
    for layer in range(LAYERS):
        _find_overlaps(factors.deltas[layer], factors.overlaps[layer])
    for group in range(tiles_for(touched.queue.length)):
        inputs, overlaps = factors.inputs[group], factors.overlaps[int(group == 0)]
        squares = filled(0.0)
        for one in range(EXAMPLES):
            partners = filled(0.0)
            for other in range(one + 1):
                partners += overlaps[one, other] * load(inputs, other)
            squares += partners * load(inputs, one)
        store(touched.squares, group, squares)
    for group in range(optimizer.find_step_sizes(rmsprop, rates)):
        inputs, deltas = factors.inputs[group], factors.deltas[int(group == 0)]
        # Named one by one, they stay in registers.
        held = load(deltas, 0), load(deltas, 1), load(deltas, 2), load(deltas, 3), load(deltas, 4)
        for index in range(EXAMPLES):
            store(inputs, index, load(touched.step_sizes, group) * load(inputs, index))
        for lane in simd.nonzero_lanes(optimizer.take_squares(touched, group)):
            change = inputs[0, lane] * held[0]
            for index in range(1, EXAMPLES):
                change += inputs[index, lane] * held[index]
            optimizer.move(rmsprop, rates, group, lane, change, weights)
        simd.fill_tiles(inputs, EXAMPLES, 0.0)


@inlined
def _find_overlaps(deltas: Tiles, overlaps: NDArray[np.float32]) -> None:
    for one in range(EXAMPLES):
        delta = load(deltas, one)
        for other in range(one):
            overlaps[one, other] = np.float32(2) * lane_sum(delta * load(deltas, other))
        overlaps[one, one] = MARGIN * lane_sum(delta * delta)
