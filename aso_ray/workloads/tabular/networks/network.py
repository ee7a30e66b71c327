"""The hedged network of Sahoo et al. (2018), which all the compiled models are cases of.

    h⁽ˡ⁾ = σ(W⁽ˡ⁾·h⁽ˡ⁻¹⁾),    f⁽ˡ⁾ = softmax(Θ⁽ˡ⁾·h⁽ˡ⁾),    F(x) = Σ α⁽ˡ⁾·f⁽ˡ⁾

`backward` is the "fast backprop" of Valkanas et al. (2024): one pass over Σ α⁽ˡ⁾·loss⁽ˡ⁾.
"""

import math
from typing import Any, NamedTuple

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, inlined
from aso_ray.kernels.simd import Tiles, filled, load, store, where_positive
from aso_ray.workloads.tabular.networks.aux_drop import drop_units
from aso_ray.workloads.tabular.networks.layers import (
    NO_HEAD,
    add_to,
    affine,
    affine_backward,
    head,
    head_backward,
    relu,
)
from aso_ray.workloads.tabular.networks.set_input import pool, pool_backward
from aso_ray.workloads.tabular.pipeline.examples import Example
from aso_ray.workloads.tabular.pipeline.target import link, loss_of, slope_of

NO_LAYER = -1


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
def input_row(design: Design, index: int) -> int:
    return design.inputs_start + index * design.input_size


@inlined
def class_row(design: Design, output: int) -> int:
    return design.classes_start + output * design.class_size


@inlined
def forward(net: Network, weights: Tiles, task: Record, example: Example, key: int) -> None:
    """Leave each head's raw output in `net.outputs`. `key` draws the units to drop, if any."""
    if net.design.pooled:
        pool(net.layers[0], net.design.inputs_start, weights, net.activations, example)
    for depth in range(int(net.design.pooled), len(net.layers)):
        activate(net, depth, weights, example)
        if depth == net.design.aux_layer:
            share = net.design.aux_share
            drop_units(net.layers[depth], share, task, example, key, net.gates, net.activations)
        read_head(net, depth, weights, task)


@inlined
def activate(net: Network, depth: int, weights: Tiles, example: Example) -> None:
    layer = net.layers[depth]
    for part in range(layer.tiles):
        total = affine(layer, part, weights, net.activations)
        for entry in range(len(example.inputs) if layer.end_input else 0):
            index = example.inputs[entry]
            if layer.first_input <= index < layer.end_input:
                total += example.values[entry] * load(weights, input_row(net.design, index) + part)
        store(net.activations, layer.output + part, relu(total))


@inlined
def read_head(net: Network, depth: int, weights: Tiles, task: Record) -> None:
    layer = net.layers[depth]
    for output in range(task.outputs if layer.head != NO_HEAD else 0):
        row = class_row(net.design, output)
        logit = head(layer, row + layer.head, weights, net.activations)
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


@inlined
def backward(net: Network, task: Record, example: Example, scale: float, target: Tiles) -> None:
    """Add `scale`·∇ Σ α⁽ˡ⁾·loss⁽ˡ⁾ to `target`, after `link_heads`."""
    design, deltas = net.design, net.deltas
    for row in range(len(deltas)):
        store(deltas, row, filled(0.0))
    for depth in range(len(net.layers) - 1, int(design.pooled) - 1, -1):
        blame_head(net, depth, task, example.label, scale, target)
        blame_layer(net, depth, example, target, True)
    if design.pooled:
        phi, embeddings = net.layers[0], design.inputs_start
        pool_backward(phi, embeddings, net.weights, net.activations, deltas, example, target)


@inlined
def blame_head(
    net: Network, depth: int, task: Record, label: float, scale: float, target: Tiles
) -> None:
    """The backward pass of `read_head`."""
    layer, weights, activations = net.layers[depth], net.weights, net.activations
    for output in range(task.outputs if layer.head != NO_HEAD else 0):
        row = class_row(net.design, output)
        slope = slope_of(task, net.outputs[depth], label, output) * (scale * net.alphas[depth])
        head_backward(layer, row + layer.head, slope, weights, activations, net.deltas, target)
        target[row, depth] += slope


@inlined
def blame_layer(net: Network, depth: int, example: Example, target: Tiles, matrix: bool) -> None:
    """The backward pass of `activate`. It leaves the layer's δ in `net.deltas`, and without
    `matrix` adds only the bias's gradient to `target`."""
    layer, activations, deltas = net.layers[depth], net.activations, net.deltas
    for part in range(layer.tiles):
        place = layer.output + part
        delta = where_positive(load(activations, place), load(deltas, place))
        if depth == net.design.aux_layer:
            delta = load(net.gates, part) * delta
        store(deltas, place, delta)
        affine_backward(layer, part, delta, net.weights, activations, deltas, target, matrix)
        for entry in range(len(example.inputs) if matrix and layer.end_input else 0):
            index = example.inputs[entry]
            if layer.first_input <= index < layer.end_input:
                add_to(target, input_row(net.design, index) + part, example.values[entry] * delta)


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
