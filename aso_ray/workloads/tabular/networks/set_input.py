"""A row as a set: Σ φ(concat[xᵢ, emb(i)]) over its features (Valkanas et al., 2024).

An embedding is one tile whose lane 0 is left for the value. We add that the sum is centred over
its units and divided by the root of the set's size. A raw sum of ReLUs grows with the set, and on
a wide table it drowns what tells one row from another.
"""

import math

from aso_ray.kernels.compiled import Record, inlined, routine
from aso_ray.kernels.simd import LANES, Tiles, add_to, filled, lane_sum, load, store, where_positive
from aso_ray.workloads.tabular.networks.layers import Network, affine, affine_backward
from aso_ray.workloads.tabular.pipeline.examples import Example


@inlined
def _join(net: Network, index: int, value: float) -> None:
    source = net.layers[0].source
    store(net.activations, source, load(net.weights, net.design.inputs_start + index))
    net.activations[source, 0] = value


@inlined
def _centre(phi: Record, tiles: Tiles) -> None:
    """Subtract the mean of φ's units. Being symmetric, this is its own backward pass."""
    total = filled(0.0)
    for part in range(phi.tiles):
        total += load(tiles, phi.output + part)
    mean = lane_sum(total) / phi.units
    for unit in range(phi.units):
        tiles[phi.output + unit // LANES, unit % LANES] -= mean


@routine
def pool(net: Network, example: Example) -> None:
    phi, weights, activations = net.layers[0], net.weights, net.activations
    share = 1 / math.sqrt(len(example.inputs))
    for part in range(phi.tiles):
        total = filled(0.0)
        for entry, index in enumerate(example.inputs):
            _join(net, index, example.values[entry])
            raw = affine(phi, part, weights, activations)
            total += share * where_positive(raw, raw)
        store(activations, phi.output + part, total)
    _centre(phi, activations)


@routine
def pool_backward(net: Network, example: Example, target: Tiles) -> None:
    """φ is run again for each feature, which is cheaper than keeping its outputs."""
    phi, weights, activations, deltas = net.layers[0], net.weights, net.activations, net.deltas
    share = 1 / math.sqrt(len(example.inputs))
    _centre(phi, deltas)
    # The features share φ, so its weights must stand still until the last one is done. Its
    # gradient waits at the start of `deltas`, which mirrors its place in the weights.
    for entry, index in enumerate(example.inputs):
        _join(net, index, example.values[entry])
        store(deltas, phi.source, filled(0.0))
        for part in range(phi.tiles):
            gate = affine(phi, part, weights, activations)
            delta = where_positive(gate, share * load(deltas, phi.output + part))
            affine_backward(net, phi, part, delta, deltas, True)
        deltas[phi.source, 0] = 0
        add_to(target, net.design.inputs_start + index, load(deltas, phi.source))
    for row in range(phi.source):
        add_to(target, row, load(deltas, row))
