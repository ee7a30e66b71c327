"""SimCLR (Chen et al., 2020): each view must pick its twin out of all the others."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.ssl.config import OBJECTIVES, ModelConfig, ObjectiveConfig
from aso_ray.workloads.ssl.objectives.base import Objective


@OBJECTIVES.register
class SimClrConfig(ObjectiveConfig):
    name: Literal["simclr"]
    """The contrastive loss of Chen et al. (2020)."""
    temperature: PositiveFloat = 0.2
    """Divides the cosine similarities."""
    head: bool = True
    """Compare projections. Otherwise it compares the backbone's own features, standardised."""

    def build(self, backbone: nn.Module, features: int, model: ModelConfig) -> Objective:
        objective = SimClr(backbone, features, model, self)
        if not self.head:
            objective.head = nn.BatchNorm1d(features, affine=False)
        return objective


class SimClr(Objective):
    config: SimClrConfig

    def loss(self, projections: Tensor) -> Tensor:
        directions = functional.normalize(projections, dim=1)
        similarities = directions @ directions.T / self.config.temperature
        twins = torch.arange(len(projections), device=projections.device) ^ 1
        return functional.cross_entropy(similarities.fill_diagonal_(-torch.inf), twins)
