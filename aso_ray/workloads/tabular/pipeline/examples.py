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


class Shelf(NamedTuple):
    """Numbered places, each for one example."""

    sizes: NDArray[np.int32]
    inputs: NDArray[np.uint32]
    values: NDArray[np.float32]
    labels: Floats


def empty_shelf(places: int, width: int) -> Shelf:
    return Shelf(
        np.zeros(places, np.int32),
        np.zeros((places, width), np.uint32),
        np.zeros((places, width), np.float32),
        np.full(places, np.nan),
    )


@inlined
def example_at(shelf: Shelf, place: int) -> Example:
    size = shelf.sizes[place]
    return Example(shelf.inputs[place][:size], shelf.values[place][:size], shelf.labels[place])


@inlined
def clear(shelf: Shelf, place: int) -> None:
    shelf.sizes[place] = 0
    shelf.labels[place] = np.nan


@inlined
def append(shelf: Shelf, place: int, index: int, value: float) -> None:
    size = shelf.sizes[place]
    shelf.inputs[place, size] = index
    shelf.values[place, size] = value
    shelf.sizes[place] = size + 1


@inlined
def put(shelf: Shelf, place: int, example: Example) -> None:
    shelf.sizes[place] = len(example.inputs)
    shelf.labels[place] = example.label
    inputs, values = shelf.inputs[place], shelf.values[place]
    for entry in range(len(example.inputs)):
        inputs[entry] = example.inputs[entry]
        values[entry] = example.values[entry]
