"""Distillation: one view of a frame predicts what a teacher made of the whole frame."""

from typing import Literal

from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.ssl.augment import Draws, draw
from aso_ray.workloads.ssl.config import OBJECTIVES, AugmentConfig, ModelConfig, ObjectiveConfig
from aso_ray.workloads.ssl.models import build_backbone, own_size
from aso_ray.workloads.ssl.objectives.base import Objective
from aso_ray.workloads.ssl.timm_models import described


@OBJECTIVES.register
class DistilConfig(ObjectiveConfig):
    name: Literal["distil"]
    """Prediction of a pretrained teacher's features."""
    teacher: str = Field("timm/vit_small_patch14_dinov2.lvd142m", pattern="^timm/")
    """Any timm model with pretrained weights."""
    teacher_size: int | None = Field(None, ge=8)
    """The side at which it sees a frame. Unset: 1.5 times `augment.size`, up to its own."""

    def taught_by(self) -> tuple[str, int | None]:
        described(self.teacher, "loss.teacher")
        return self.teacher, self.teacher_size

    def build(self, backbone: nn.Module, features: int, model: ModelConfig) -> Objective:
        return Distil(backbone, features, model, self)


class Distil(Objective):
    def __init__(
        self, backbone: nn.Module, features: int, model: ModelConfig, config: DistilConfig
    ) -> None:
        super().__init__(backbone, features, model, config)
        _, width = build_backbone(config.teacher, min(own_size(config.teacher), 224))
        # Linear, so that what the teacher knows ends up in the backbone and not in the head.
        self.head = nn.Sequential(nn.BatchNorm1d(features), nn.Linear(features, width))

    def views(self, augment: AugmentConfig, frames: int, size: tuple[int, int], key: int) -> Draws:
        return draw(augment, frames, *size, key)

    def loss(self, outputs: tuple[Tensor, Tensor]) -> Tensor:
        """Less the batch's mean, which is most of each feature and tells no frames apart."""
        predictions, targets = (each - each.mean(dim=0) for each in outputs)
        return 1 - functional.cosine_similarity(predictions, targets).mean()
