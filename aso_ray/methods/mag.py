"""MAG: a multi-level Monte Carlo gradient with AdaGrad's step size.

Dorfman and Levy (2022), "Adapting to Mixing Time in Stochastic Optimization with Markovian Data".
"""

from typing import Literal

import numpy as np
from pydantic import Field, PositiveInt

from aso_ray.core.plan import Floats, Ints
from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup
from aso_ray.methods.blocks import GeometricBlocks, level_probability


@METHODS.register
class MagConfig(MethodConfig):
    name: Literal["mag"]
    """A multi-level gradient with AdaGrad's step size."""
    j_max: int = Field(5, ge=1, le=20)
    """The longest block has 2^`j_max` units. `batch_size` plays no part."""
    unit: PositiveInt | None = None
    """Samples in a unit. Unset: the fewest that have a loss (2 frames, or 1 row)."""

    def build(self, setup: MethodSetup) -> Method:
        return Mag(setup, self.j_max, self.unit)


class Mag(GeometricBlocks):
    adagrad = True

    def terms(self, levels: Ints) -> tuple[Ints, Floats]:
        """g = g⁰ + (g^J − g^(J−1)) / P(J), where g^j is the gradient on the first 2^j units."""
        correction = 1 / level_probability(levels, self.j_max)
        sizes = self.unit << np.column_stack([np.zeros_like(levels), levels - 1, levels])
        return sizes, np.column_stack([np.ones(len(levels)), -correction, correction])
