"""BYOL (Grill et al., 2020): each view predicts what a moving average of the network makes of its
twin."""

import copy
from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.ssl.config import OBJECTIVES, ModelConfig, ObjectiveConfig
from aso_ray.workloads.ssl.objectives.base import Objective, projection_head


@OBJECTIVES.register
class ByolConfig(ObjectiveConfig):
    name: Literal["byol"]
    """Prediction of a moving teacher's projections, after Grill et al. (2020)."""
    teacher_decay: float = Field(0.99, ge=0, le=1)
    """τ: the share of itself that the teacher keeps at each step."""

    def build(self, backbone: nn.Module, features: int, model: ModelConfig) -> Objective:
        return Byol(backbone, features, model, self)


class Byol(Objective):
    config: ByolConfig

    def __init__(
        self, backbone: nn.Module, features: int, model: ModelConfig, config: ByolConfig
    ) -> None:
        super().__init__(backbone, features, model, config)
        width = model.head_output
        self.predictor = projection_head(width, model.head_hidden or features, width)
        self.teacher = copy.deepcopy(nn.Sequential(backbone, self.head)).requires_grad_(False)

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        return self.predictor(super().forward(views)).float(), self.teacher(views).float()

    def loss(self, outputs: tuple[Tensor, Tensor]) -> Tensor:
        predictions, targets = (each.unflatten(0, (-1, 2)) for each in outputs)
        return 2 - 2 * functional.cosine_similarity(predictions, targets.flip(1), dim=2).mean()

    def after_step(self) -> None:
        student = [*self.backbone.parameters(), *self.head.parameters()]
        for average, weights in zip(self.teacher.parameters(), student, strict=True):
            average.lerp_(weights, 1 - self.config.teacher_decay)
