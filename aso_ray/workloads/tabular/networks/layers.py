"""What a compiled network is made of, and its dense layer.

A layer's matrix has one row of tiles for each input, so an input that is zero, as half of a
ReLU's outputs are, costs nothing. Each backward function adds its gradient to `target`: a
gradient buffer, or the weights themselves when the deltas already carry minus the rate.
"""

from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, fields, inlined
from aso_ray.kernels.simd import LANES, Tile, Tiles, add_to, lane_sum, load, nonzero_lanes

NO_HEAD = NO_LAYER = -1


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


class Design(NamedTuple):
    """The weights are the layers', then a block of tiles for each class, then one for each input.
    A class's block starts with a tile of biases, one lane for each layer."""

    classes_start: int
    class_size: int
    input_size: int
    pooled: bool
    """Layer 0 is the φ of a set input."""
    aux_layer: int
    """The layer that Aux-Drop thins, or NO_LAYER."""
    aux_share: float
    log_beta: float
    alpha_floor: float
    inputs_start: int


class Network(NamedTuple):
    design: Design
    layers: Any
    """An array of LAYER, or a tuple of Layer."""
    weights: Tiles
    alphas: Floats
    """Each layer's hedge weight: zero for one without a head."""
    activations: Tiles
    deltas: Tiles
    gates: Tiles
    """What Aux-Drop multiplied its layer by."""
    outputs: Floats
    """Each head's latest output."""


@inlined
def affine(layer: Record, part: int, weights: Tiles, activations: Tiles) -> Tile:
    """One tile of W·h + b."""
    total = load(weights, layer.bias + part)
    for source in range(layer.source_tiles):
        below = activations[layer.source + source]
        rows = layer.bias + part + (1 + source * LANES) * layer.tiles
        for lane in nonzero_lanes(load(activations, layer.source + source)):
            total += below[lane] * load(weights, rows + lane * layer.tiles)
    return total


@inlined
def affine_backward(
    net: Network, layer: Record, part: int, delta: Tile, target: Tiles, full: bool
) -> None:
    """Given δ for one tile of W·h + b, add Wᵀ·δ to the source's deltas, and to `target` δ and,
    if `full`, h·δᵀ."""
    add_to(target, layer.bias + part, delta)
    size, weights, activations, deltas = layer.tiles, net.weights, net.activations, net.deltas
    for source in range(layer.source_tiles):
        below, passed = activations[layer.source + source], deltas[layer.source + source]
        rows = layer.bias + part + (1 + source * LANES) * size
        for lane in nonzero_lanes(load(activations, layer.source + source)):
            passed[lane] += lane_sum(load(weights, rows + lane * size) * delta)
            if full:
                add_to(target, rows + lane * size, below[lane] * delta)
