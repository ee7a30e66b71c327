"""The hedged network of Sahoo et al. (2018), which all the compiled models are cases of.

    h⁽ˡ⁾ = σ(W⁽ˡ⁾·h⁽ˡ⁻¹⁾),    f⁽ˡ⁾ = softmax(Θ⁽ˡ⁾·h⁽ˡ⁾),    F(x) = Σ α⁽ˡ⁾·f⁽ˡ⁾

`backward` is the "fast backprop" of Valkanas et al. (2024): one pass over Σ α⁽ˡ⁾·loss⁽ˡ⁾.
"""

import math

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import Record, inlined
from aso_ray.kernels.simd import Tiles, add_to, fill_tiles, lane_sum, load, store, where_positive
from aso_ray.workloads.tabular.networks.aux_drop import drop_units
from aso_ray.workloads.tabular.networks.layers import NO_HEAD, Network, affine, affine_backward
from aso_ray.workloads.tabular.networks.set_input import pool, pool_backward
from aso_ray.workloads.tabular.pipeline.examples import Example
from aso_ray.workloads.tabular.pipeline.target import link, loss_of, slope_of


@inlined
def input_row(net: Network, index: int) -> int:
    return net.design.inputs_start + index * net.design.input_size


@inlined
def class_row(net: Network, output: int) -> int:
    return net.design.classes_start + output * net.design.class_size


@inlined
def forward(net: Network, table: Record, example: Example, key: int) -> None:
    """Leave each head's prediction in `net.outputs`. `key` draws the units to drop, if any."""
    if net.design.pooled:
        pool(net, example)
    for depth in range(int(net.design.pooled), len(net.layers)):
        activate(net, depth, net.weights, example)
        if depth == net.design.aux_layer:
            drop_units(net, table, example, key)
        read_head(net, depth, net.weights, table)
    link_heads(net, table)


@inlined
def activate(net: Network, depth: int, weights: Tiles, example: Example) -> None:
    layer = net.layers[depth]
    for part in range(layer.tiles):
        total = affine(layer, part, weights, net.activations)
        for entry in range(len(example.inputs) if layer.end_input else 0):
            index = example.inputs[entry]
            if layer.first_input <= index < layer.end_input:
                total += example.values[entry] * load(weights, input_row(net, index) + part)
        store(net.activations, layer.output + part, where_positive(total, total))


@inlined
def read_head(net: Network, depth: int, weights: Tiles, table: Record) -> None:
    layer = net.layers[depth]
    for output in range(table.outputs if layer.head != NO_HEAD else 0):
        row, logit = class_row(net, output), 0.0
        for part in range(layer.tiles):
            theta = load(weights, row + layer.head + part)
            logit += lane_sum(theta * load(net.activations, layer.output + part))
        net.outputs[depth, output] = logit + weights[row, depth]


@inlined
def link_heads(net: Network, table: Record) -> None:
    for depth in range(len(net.layers)):
        if net.layers[depth].head != NO_HEAD:
            link(table, net.outputs[depth])


@inlined
def add_losses(net: Network, table: Record, label: float, share: float, losses: Floats) -> float:
    """Add a share of each head's loss to `losses`, after `forward`. Returns Σ α⁽ˡ⁾·losses⁽ˡ⁾."""
    total = 0.0
    for depth in range(len(net.layers)):
        if net.layers[depth].head != NO_HEAD:
            losses[depth] += share * loss_of(table, net.outputs[depth], label)
            total += net.alphas[depth] * losses[depth]
    return total


@inlined
def backward(net: Network, table: Record, example: Example, scale: float, target: Tiles) -> None:
    """Add `scale`·∇ Σ α⁽ˡ⁾·loss⁽ˡ⁾ to `target`, after `forward`."""
    fill_tiles(net.deltas, len(net.deltas), 0.0)
    for depth in range(len(net.layers) - 1, int(net.design.pooled) - 1, -1):
        backward_head(net, depth, table, example.label, scale * example.weight, target)
        backward_layer(net, depth, example, target, True)
    if net.design.pooled:
        pool_backward(net, example, target)


@inlined
def backward_head(
    net: Network, depth: int, table: Record, label: float, scale: float, target: Tiles
) -> None:
    """The backward pass of `read_head`."""
    layer, weights, activations = net.layers[depth], net.weights, net.activations
    for output in range(table.outputs if layer.head != NO_HEAD else 0):
        row = class_row(net, output)
        slope = slope_of(table, net.outputs[depth], label, output) * (scale * net.alphas[depth])
        for part in range(layer.tiles):
            add_to(net.deltas, layer.output + part, slope * load(weights, row + layer.head + part))
            add_to(target, row + layer.head + part, slope * load(activations, layer.output + part))
        target[row, depth] += slope


@inlined
def backward_layer(net: Network, depth: int, example: Example, target: Tiles, full: bool) -> None:
    """The backward pass of `activate`. It leaves the layer's δ in `net.deltas`, and unless
    `full` adds only the bias's gradient to `target`."""
    layer, activations, deltas = net.layers[depth], net.activations, net.deltas
    for part in range(layer.tiles):
        place = layer.output + part
        delta = where_positive(load(activations, place), load(deltas, place))
        if depth == net.design.aux_layer:
            delta = load(net.gates, part) * delta
        store(deltas, place, delta)
        affine_backward(net, layer, part, delta, target, full)
        for entry in range(len(example.inputs) if full and layer.end_input else 0):
            index = example.inputs[entry]
            if layer.first_input <= index < layer.end_input:
                add_to(target, input_row(net, index) + part, example.values[entry] * delta)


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
