"""Barlow Twins (Zbontar et al., 2021): the two views' cross-correlation should be the identity."""

from typing import Literal

from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.ssl.config import OBJECTIVES, ModelConfig, ObjectiveConfig
from aso_ray.workloads.ssl.objectives.base import Objective


@OBJECTIVES.register
class BarlowTwinsConfig(ObjectiveConfig):
    name: Literal["barlow_twins"]
    """The redundancy-reducing loss of Zbontar et al. (2021)."""
    redundancy_weight: PositiveFloat = 5e-3
    """λ, the weight of the off-diagonal terms."""

    def build(self, backbone: nn.Module, features: int, model: ModelConfig) -> Objective:
        return BarlowTwins(backbone, features, model, self)


class BarlowTwins(Objective):
    config: BarlowTwinsConfig

    def loss(self, projections: Tensor) -> Tensor:
        pairs = projections.reshape(len(projections) // 2, -1)
        first, second = functional.batch_norm(pairs, None, None, training=True).chunk(2, dim=1)
        correlation = first.T @ second / len(pairs)
        diagonal = correlation.diagonal()
        redundancy = correlation.square().sum() - diagonal.square().sum()
        return (diagonal - 1).square().sum() + self.config.redundancy_weight * redundancy
