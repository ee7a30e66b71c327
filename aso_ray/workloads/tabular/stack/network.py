"""The network of `stack`: two layers of one tile each, a shape that the compiler is told of."""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import inlined
from aso_ray.kernels.simd import LANES, Tiles, zero_tiles
from aso_ray.workloads.tabular.networks import architecture
from aso_ray.workloads.tabular.networks.layers import Design, Layer, Network
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity
from aso_ray.workloads.tabular.stack.factors import EXAMPLES, LAYERS

EVERY_INPUT = 2**32


class Passes(NamedTuple):
    """Room for several passes at once. The CPU overlaps those that do not wait for each other."""

    activations: Tiles
    deltas: Tiles
    outputs: Floats
    replayed: Ints
    """Where in the replay the passes after the first have their examples."""


def stack_network(capacity: Capacity, seed: int) -> Network:
    layers = architecture.dense_layers(LAYERS, LANES)
    model = architecture.Architecture(layers, beta=0.99, smoothing=0.2, input_spread=0.1)
    net = architecture.build_network(model, capacity, seed)
    net.layers[0].end_input = 0  # Inputs are let in as they are learned from.
    return net


def empty_passes(outputs: int) -> Passes:
    activations, deltas = zero_tiles(2, EXAMPLES, LAYERS)
    replayed = np.zeros(EXAMPLES - 1, np.int64)
    return Passes(activations, deltas, np.zeros((EXAMPLES, LAYERS, outputs)), replayed)


# Of the design and of the first layer, only the last field ever changes.
_SMALLEST = stack_network(Capacity(), seed=0)
_DESIGN = _SMALLEST.design[:-1]
_FIRST, _SECOND = _SMALLEST.layers[0].item()[:-1], _SMALLEST.layers[1].item()


@inlined
def pass_of(net: Network, passes: Passes, index: int, inputs: int = EVERY_INPUT) -> Network:
    """`net` in the room of one pass, with its shape as constants: its loops then unroll.

    Only the first so many `inputs` enter.
    """
    return Network(
        Design(*_DESIGN, net.design.inputs_start),
        (Layer(*_FIRST, inputs), Layer(*_SECOND)),  # type: ignore[call-arg]
        net.weights,
        net.alphas,
        passes.activations[index],
        passes.deltas[index],
        net.gates,
        passes.outputs[index],
    )
