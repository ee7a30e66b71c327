"""The layer functions that every compiled network is built from.

A layer's matrix has one row of tiles for each input, so an input that is zero, as half of a
ReLU's outputs are, costs nothing. Each backward function adds its gradient to `target`: a
gradient buffer, or the weights themselves when the deltas already carry minus the rate.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.kernels.compiled import Record, fields, inlined
from aso_ray.kernels.simd import (
    LANES,
    Tile,
    Tiles,
    first_lane,
    lane_sum,
    load,
    nonzero_lanes,
    store,
    where_positive,
)

NO_HEAD = -1


class Layer(NamedTuple):
    """Positions and sizes are counted in tiles."""

    units: int  # how many of its lanes are in use
    tiles: int
    output: int  # where its activations and its deltas lie
    source: int  # the same for the layer that it reads
    source_tiles: int
    bias: int  # where its weights start: the bias, then a row for each source unit
    head: int  # where its head lies within a class's weights, or NO_HEAD
    first_input: int  # the range of the example's inputs that enter here
    end_input: int


LAYER = fields(**dict.fromkeys(Layer._fields, np.int64))


@inlined
def add_to(tiles: Tiles, row: int, change: Tile) -> None:
    store(tiles, row, load(tiles, row) + change)


@inlined
def relu(tile: Tile) -> Tile:
    return where_positive(tile, tile)


@inlined
def affine(layer: Record, part: int, weights: Tiles, activations: Tiles) -> Tile:
    """One tile of W·h + b."""
    total = load(weights, layer.bias + part)
    for source in range(layer.source_tiles):
        below = activations[layer.source + source]
        lanes = nonzero_lanes(load(activations, layer.source + source))
        rows = layer.bias + part + (1 + source * LANES) * layer.tiles
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            total += below[lane] * load(weights, rows + lane * layer.tiles)
    return total


@inlined
def affine_backward(
    layer: Record,
    part: int,
    delta: Tile,
    weights: Tiles,
    activations: Tiles,
    deltas: Tiles,
    target: Tiles,
    matrix: bool,
) -> None:
    """Given δ for one tile of W·h + b, add Wᵀ·δ to the source's deltas, and to `target` δ and,
    with `matrix`, h·δᵀ."""
    add_to(target, layer.bias + part, delta)
    size = layer.tiles
    for source in range(layer.source_tiles):
        below, passed = activations[layer.source + source], deltas[layer.source + source]
        lanes = nonzero_lanes(load(activations, layer.source + source))
        rows = layer.bias + part + (1 + source * LANES) * size
        while lanes:
            lane = first_lane(lanes)
            lanes &= lanes - 1
            passed[lane] += lane_sum(load(weights, rows + lane * size) * delta)
            if matrix:
                add_to(target, rows + lane * size, below[lane] * delta)


@inlined
def head(layer: Record, row: int, weights: Tiles, activations: Tiles) -> float:
    """θ·h, where θ starts at `row`."""
    total = 0.0
    for part in range(layer.tiles):
        total += lane_sum(load(weights, row + part) * load(activations, layer.output + part))
    return total


@inlined
def head_backward(
    layer: Record,
    row: int,
    delta: float,
    weights: Tiles,
    activations: Tiles,
    deltas: Tiles,
    target: Tiles,
) -> None:
    for part in range(layer.tiles):
        add_to(deltas, layer.output + part, delta * load(weights, row + part))
        add_to(target, row + part, delta * load(activations, layer.output + part))
