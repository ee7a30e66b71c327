"""The baselines that step on the newest samples: SGD, AdaGrad, orthogonal gradients, shuffling."""

from typing import Literal

from pydantic import Field

from aso_ray.methods.base import METHODS, Method, MethodConfig, MethodSetup
from aso_ray.methods.blocks import GeometricBlocks
from aso_ray.methods.fixed import FixedRate


@METHODS.register
class SgdConfig(MethodConfig):
    name: Literal["sgd", "adagrad", "orthogonal"]
    """Steps on the newest samples: plain, with AdaGrad's step size, or less their recent trend."""
    j_max: int | None = Field(None, ge=1, le=20)
    """Step on the block sizes that `mag` draws with this `j_max`, instead of on `batch_size`."""

    def build(self, setup: MethodSetup) -> Method:
        method = GeometricBlocks(setup, self.j_max, None) if self.j_max else FixedRate(setup, 1)
        method.adagrad = self.name == "adagrad"
        method.orthogonal = self.name == "orthogonal"
        return method


@METHODS.register
class ShuffledConfig(MethodConfig):
    name: Literal["shuffled"]
    """SGD on the same samples in random order: the ceiling."""

    def build(self, setup: MethodSetup) -> Method:
        return Shuffled(setup, 1)


class Shuffled(FixedRate):
    """The ceiling, not a streaming method."""

    shuffled = True

    @property
    def held(self) -> int:
        return self.seen  # the shuffled stream holds them all
