"""The hedged network of Sahoo et al. (2018), which all the compiled models are cases of.

    h⁽ˡ⁾ = σ(W⁽ˡ⁾·h⁽ˡ⁻¹⁾),    f⁽ˡ⁾ = softmax(Θ⁽ˡ⁾·h⁽ˡ⁾),    F(x) = Σ α⁽ˡ⁾·f⁽ˡ⁾

`backward` is the "fast backprop" of Valkanas et al. (2024): one pass over Σ α⁽ˡ⁾·loss⁽ˡ⁾.
"""

import math
from typing import NamedTuple

import numpy as np

from aso_ray.plan import Floats
from aso_ray.workloads.odl.aux_drop import drop_units
from aso_ray.workloads.odl.compiled import Record, fields, inlined, routine
from aso_ray.workloads.odl.examples import Example
from aso_ray.workloads.odl.layers import (
    NO_HEAD,
    add_to,
    affine,
    affine_backward,
    head,
    head_backward,
    relu,
)
from aso_ray.workloads.odl.set_input import pool, pool_backward
from aso_ray.workloads.odl.task import link, loss_of, slope_of
from aso_ray.workloads.odl.tiles import Tiles, filled, load, store, where_positive

NO_LAYER = -1

# The weights are the layers', then a block of tiles for each class, then one for each input.
# A class's block starts with a tile of biases, one lane for each layer.
DESIGN = fields(
    classes_start=np.int64,
    class_size=np.int64,
    inputs_start=np.int64,
    input_size=np.int64,
    pooled=np.bool_,  # layer 0 is the φ of a set input
    aux_layer=np.int64,  # the layer that Aux-Drop thins, or NO_LAYER
    aux_share=np.float64,
    log_beta=np.float64,
    alpha_floor=np.float64,
)


class Network(NamedTuple):
    design: Record
    layers: np.ndarray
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
def input_row(design: Record, index: int) -> int:
    return design.inputs_start + index * design.input_size


@inlined
def class_row(design: Record, output: int) -> int:
    return design.classes_start + output * design.class_size


@routine
def forward(net: Network, weights: Tiles, task: Record, example: Example, key: int) -> None:
    """Leave each head's raw output in `net.outputs`. `key` draws the units to drop, if any."""
    design, activations = net.design, net.activations
    if design.pooled:
        pool(net.layers[0], design.inputs_start, weights, activations, example)
    for depth in range(int(design.pooled), len(net.layers)):
        layer = net.layers[depth]
        for part in range(layer.tiles):
            total = affine(layer, part, weights, activations)
            for entry in range(len(example.inputs) if layer.end_input else 0):
                index = example.inputs[entry]
                if layer.first_input <= index < layer.end_input:
                    total += example.values[entry] * load(weights, input_row(design, index) + part)
            store(activations, layer.output + part, relu(total))
        if depth == design.aux_layer:
            drop_units(layer, design.aux_share, task, example, key, net.gates, activations)
        if layer.head != NO_HEAD:
            for output in range(task.outputs):
                row = class_row(design, output)
                logit = head(layer, row + layer.head, weights, activations)
                net.outputs[depth, output] = logit + weights[row, depth]


@inlined
def link_heads(net: Network, task: Record) -> None:
    for depth in range(len(net.layers)):
        if net.layers[depth].head != NO_HEAD:
            link(task, net.outputs[depth])


@inlined
def vote(net: Network, task: Record, prediction: Floats) -> None:
    """F(x) = Σ α⁽ˡ⁾·f⁽ˡ⁾, after `link_heads`."""
    for output in range(task.outputs):
        prediction[output] = 0.0
        for depth in range(len(net.layers)):
            prediction[output] += net.alphas[depth] * net.outputs[depth, output]


@inlined
def add_losses(net: Network, task: Record, label: float, share: float, losses: Floats) -> float:
    """Add a share of each head's loss to `losses`, after `link_heads`. Returns Σ α⁽ˡ⁾·losses⁽ˡ⁾."""
    total = 0.0
    for depth in range(len(net.layers)):
        if net.layers[depth].head != NO_HEAD:
            losses[depth] += share * loss_of(task, net.outputs[depth], label)
            total += net.alphas[depth] * losses[depth]
    return total


@routine
def backward(net: Network, task: Record, example: Example, scale: float, target: Tiles) -> None:
    """Add `scale`·∇ Σ α⁽ˡ⁾·loss⁽ˡ⁾ to `target`, after `link_heads`."""
    design, weights, activations, deltas = net.design, net.weights, net.activations, net.deltas
    for row in range(len(deltas)):
        store(deltas, row, filled(0.0))
    for depth in range(len(net.layers) - 1, int(design.pooled) - 1, -1):
        layer = net.layers[depth]
        for output in range(task.outputs if layer.head != NO_HEAD else 0):
            row = class_row(design, output)
            slope = slope_of(task, net.outputs[depth], example.label, output)
            slope *= scale * net.alphas[depth]
            head_backward(layer, row + layer.head, slope, weights, activations, deltas, target)
            target[row, depth] += slope
        for part in range(layer.tiles):
            place = layer.output + part
            delta = where_positive(load(activations, place), load(deltas, place))
            if depth == design.aux_layer:
                delta = load(net.gates, part) * delta
            affine_backward(layer, part, delta, weights, activations, deltas, target)
            for entry in range(len(example.inputs) if layer.end_input else 0):
                index = example.inputs[entry]
                if layer.first_input <= index < layer.end_input:
                    add_to(target, input_row(design, index) + part, example.values[entry] * delta)
    if design.pooled:
        phi = net.layers[0]
        pool_backward(phi, design.inputs_start, weights, activations, deltas, example, target)


@inlined
def hedge(net: Network, losses: Floats) -> None:
    """α ← max(α·β^loss, s/L), normalised (Freund and Schapire, 1997; Sahoo et al., 2018)."""
    alphas, total = net.alphas, 0.0
    for depth in range(len(alphas)):
        if alphas[depth] > 0:
            discounted = alphas[depth] * math.exp(net.design.log_beta * losses[depth])
            alphas[depth] = max(discounted, net.design.alpha_floor)
            total += alphas[depth]
    for depth in range(len(alphas)):
        alphas[depth] /= total
