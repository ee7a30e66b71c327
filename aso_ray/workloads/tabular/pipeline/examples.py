"""Rows as a model sees them: scaled once, on arrival, and never again."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import Floats
from aso_ray.kernels.compiled import inlined


class Example(NamedTuple):
    inputs: NDArray[np.uint32]
    """Unsigned, which spares each use as an index the check for a negative one."""
    values: NDArray[np.float32]
    label: float
    """NaN where there is nothing to learn."""
    weight: float


class ExampleStore(NamedTuple):
    """Numbered places, each for one example."""

    sizes: NDArray[np.int32]
    inputs: NDArray[np.uint32]
    values: NDArray[np.float32]
    labels: Floats
    weights: Floats

    @classmethod
    def empty(cls, places: int, width: int) -> "ExampleStore":
        inputs, values = np.zeros((places, width), np.uint32), np.zeros((places, width), np.float32)
        labels, weights = np.full(places, np.nan), np.ones(places)
        return cls(np.zeros(places, np.int32), inputs, values, labels, weights)


@inlined
def example_at(examples: ExampleStore, place: int) -> Example:
    size, label, weight = examples.sizes[place], examples.labels[place], examples.weights[place]
    return Example(examples.inputs[place][:size], examples.values[place][:size], label, weight)


@inlined
def clear(examples: ExampleStore, place: int) -> None:
    examples.sizes[place] = 0
    examples.labels[place] = np.nan


@inlined
def append(examples: ExampleStore, place: int, index: int, value: float) -> None:
    size = examples.sizes[place]
    examples.inputs[place, size] = index
    examples.values[place, size] = value
    examples.sizes[place] = size + 1


@inlined
def put(examples: ExampleStore, place: int, example: Example) -> None:
    examples.sizes[place] = len(example.inputs)
    examples.labels[place], examples.weights[place] = example.label, example.weight
    inputs, values = examples.inputs[place], examples.values[place]
    for entry in range(len(example.inputs)):
        inputs[entry] = example.inputs[entry]
        values[entry] = example.values[entry]
