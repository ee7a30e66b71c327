"""Lays out each model's network and draws its first weights."""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from aso_ray.kernels.simd import LANES, Tiles, tiles_for, zero_tiles
from aso_ray.workloads.tabular.config import AuxDropConfig, Hedged, NetworkConfig, SetOdlConfig
from aso_ray.workloads.tabular.networks.layers import LAYER, NO_HEAD
from aso_ray.workloads.tabular.networks.network import NO_LAYER, Design, Network
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity

# The number of inputs is not known when the first weights are drawn, so He's rule cannot apply.
INPUT_SPREAD = 0.25
EMBEDDING_SPREAD = 0.25
EVERY_INPUT = range(2**31)
# Further rows of a matrix are shifts of one random sequence, which are as good as uncorrelated.
# Drawing each would cost a sparse table more than learning it.
MOST_DRAWN = 4096


class LayerPlan(NamedTuple):
    units: int
    has_head: bool
    inputs: range = range(0)


def plan_layers(model: NetworkConfig) -> list[LayerPlan]:
    plans = [LayerPlan(model.width, has_head=isinstance(model, Hedged))] * model.layers
    plans[-1] = LayerPlan(model.width, has_head=True)
    if isinstance(model, SetOdlConfig):
        phi = rho = LayerPlan(model.width, has_head=False)
        return [phi, rho, *plans]
    if isinstance(model, AuxDropConfig):
        base = model.base_features
        plans[0] = LayerPlan(model.width, False, EVERY_INPUT[:base])
        plans[model.aux_layer - 1] = LayerPlan(model.aux_units, False, EVERY_INPUT[base:])
    else:
        plans[0] = plans[0]._replace(inputs=EVERY_INPUT)
    return plans


def build_network(
    model: NetworkConfig, capacity: Capacity, seed: int, input_spread: float = INPUT_SPREAD
) -> Network:
    plans = plan_layers(model)
    joined = 1 + model.embedding if isinstance(model, SetOdlConfig) else 0
    layers, trunk_size, class_size = _lay_out(plans, joined)
    heads = np.array([plan.has_head for plan in plans])
    design = Design(
        classes_start=int(trunk_size),
        class_size=int(class_size),
        input_size=max((tiles_for(plan.units) for plan in plans if plan.inputs), default=1),
        pooled=joined > 0,
        aux_layer=model.aux_layer - 1 if isinstance(model, AuxDropConfig) else NO_LAYER,
        aux_share=model.dropout if isinstance(model, AuxDropConfig) else 0.0,
        log_beta=math.log(model.beta) if isinstance(model, Hedged) else 0.0,
        alpha_floor=model.smoothing / int(heads.sum()) if isinstance(model, Hedged) else 0.0,
        inputs_start=int(trunk_size + capacity.outputs * class_size),
    )
    weights = zero_tiles(design.inputs_start + capacity.inputs * design.input_size)
    _draw_weights(weights, layers, joined, input_spread, design.inputs_start, capacity.inputs, seed)
    units = layers[-1].output + layers[-1].tiles
    return Network(
        design,
        layers,
        weights,
        alphas=heads / heads.sum(),
        activations=zero_tiles(units),
        deltas=zero_tiles(units),
        gates=zero_tiles(layers["tiles"].max()),
        outputs=np.zeros((len(layers), capacity.outputs)),
    )


def _lay_out(plans: list[LayerPlan], joined: int) -> tuple[np.ndarray, int, int]:
    """The layers' records, the tiles that their weights take, and those of a class's heads."""
    layers = np.zeros(len(plans), LAYER)
    trunk_size, class_size = 0, 1
    # `pool_backward` wants room for φ's gradient ahead of φ's source.
    source = (1 + joined) * tiles_for(plans[0].units) if joined else 0
    source_units = joined
    for layer, plan in zip(layers, plans, strict=True):
        layer.units, layer.tiles = plan.units, tiles_for(plan.units)
        layer.source, layer.source_tiles = source, tiles_for(source_units)
        layer.output = source + layer.source_tiles
        layer.bias = trunk_size
        layer.head = class_size if plan.has_head else NO_HEAD
        layer.first_input, layer.end_input = plan.inputs.start, plan.inputs.stop
        trunk_size += (1 + source_units) * layer.tiles
        class_size += plan.has_head * layer.tiles
        source, source_units = layer.output, plan.units
    return layers, trunk_size, class_size


def _draw_weights(
    weights: Tiles,
    layers: np.ndarray,
    joined: int,
    input_spread: float,
    inputs_start: int,
    inputs: int,
    seed: int,
) -> None:
    """Heads and biases start at zero. So do the lanes past a layer's units, and there they stay."""
    random = np.random.default_rng(seed)
    input_rows = weights[inputs_start:].reshape(inputs, -1)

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
