"""Lays out a network and draws its first weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aso_ray.kernels.simd import LANES, tiles_for, zero_tiles
from aso_ray.workloads.tabular.networks.layers import LAYER, NO_HEAD, NO_LAYER, Design, Network
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity

EMBEDDING_SPREAD = 0.25
# Further rows of a matrix are shifts of one random sequence, which are as good as uncorrelated.
# Drawing each would cost a sparse table more than learning it.
MOST_DRAWN = 4096


class LayerSpec(NamedTuple):
    units: int
    has_head: bool
    inputs: range = range(0)


class Architecture(NamedTuple):
    layers: list[LayerSpec]
    beta: float = 1.0
    smoothing: float = 0.0
    embedding: int = 0
    """If not zero, layer 0 is the φ of a set input."""
    aux_layer: int = NO_LAYER
    dropout: float = 0.0
    features: int = 1
    """How many to have room for from the start."""
    input_spread: float = 0.25
    """The number of inputs is not known when their weights are drawn, so He's rule cannot apply."""


def dense_layers(count: int, width: int, hedged: bool = True) -> list[LayerSpec]:
    """The first reads every input. Unless `hedged`, only the last has a head."""
    first, *others = (LayerSpec(width, hedged or depth == count - 1) for depth in range(count))
    return [first._replace(inputs=range(2**31)), *others]


def build_network(model: Architecture, capacity: Capacity, seed: int) -> Network:
    specs, joined = model.layers, 1 + model.embedding if model.embedding else 0
    layers, trunk_size, class_size = _lay_out(specs, joined)
    heads = np.array([spec.has_head for spec in specs])
    design = Design(
        classes_start=int(trunk_size),
        class_size=int(class_size),
        input_size=max((tiles_for(spec.units) for spec in specs if spec.inputs), default=1),
        pooled=joined > 0,
        aux_layer=model.aux_layer,
        aux_share=model.dropout,
        log_beta=math.log(model.beta),
        alpha_floor=model.smoothing / int(heads.sum()),
        inputs_start=int(trunk_size + capacity.outputs * class_size),
    )
    weights = zero_tiles(design.inputs_start + capacity.inputs * design.input_size)
    units = layers[-1].output + layers[-1].tiles
    net = Network(
        design,
        layers,
        weights,
        alphas=heads / heads.sum(),
        activations=zero_tiles(units),
        deltas=zero_tiles(units),
        gates=zero_tiles(layers["tiles"].max()),
        outputs=np.zeros((len(layers), capacity.outputs)),
    )
    _draw_weights(net, joined, model.input_spread, seed)
    return net


def _lay_out(specs: list[LayerSpec], joined: int) -> tuple[np.ndarray, int, int]:
    """The layers' records, the tiles that their weights take, and those of a class's heads."""
    layers = np.zeros(len(specs), LAYER)
    trunk_size, class_size = 0, 1
    # `pool_backward` wants room for φ's gradient ahead of φ's source.
    source = (1 + joined) * tiles_for(specs[0].units) if joined else 0
    source_units = joined
    for layer, spec in zip(layers, specs, strict=True):
        layer.units, layer.tiles = spec.units, tiles_for(spec.units)
        layer.source, layer.source_tiles = source, tiles_for(source_units)
        layer.output = source + layer.source_tiles
        layer.bias = trunk_size
        layer.head = class_size if spec.has_head else NO_HEAD
        layer.first_input, layer.end_input = spec.inputs.start, spec.inputs.stop
        trunk_size += (1 + source_units) * layer.tiles
        class_size += spec.has_head * layer.tiles
        source, source_units = layer.output, spec.units
    return layers, trunk_size, class_size


def _draw_weights(net: Network, joined: int, input_spread: float, seed: int) -> None:
    """Heads and biases start at zero. So do the lanes past a layer's units, and there they stay."""
    random, layers, weights = np.random.default_rng(seed), net.layers, net.weights
    input_rows = weights[net.design.inputs_start :].reshape(-1, net.design.input_size * LANES)

    def draw(matrix: np.ndarray, spread: float) -> None:
        own, others = matrix[:MOST_DRAWN], matrix[MOST_DRAWN:]
        own[:] = spread * random.standard_normal(own.shape, np.float32)
        if others.size:
            draws = spread * random.standard_normal(sum(others.shape) - 1, np.float32)
            others[:] = sliding_window_view(draws, others.shape[1])

    for layer, fan_in in zip(layers, [joined, *layers["units"]], strict=False):
        if fan_in:
            rows = weights[layer.bias + layer.tiles :][: fan_in * layer.tiles]
            draw(rows.reshape(fan_in, layer.tiles * LANES)[:, : layer.units], math.sqrt(2 / fan_in))
        draw(input_rows[layer.first_input : layer.end_input, : layer.units], input_spread)
    if joined:
        draw(input_rows[:, 1:joined], EMBEDDING_SPREAD)
