"""What every objective is: a module that owns the backbone, its heads, its views and its loss."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.ssl.augment import Draws, draw
from aso_ray.workloads.ssl.config import AugmentConfig, ModelConfig


class Objective(nn.Module):
    """Whatever it changes must be a parameter or a buffer, changed in place, so that a losing
    candidate can be undone. A teacher's parameters need no gradient."""

    spread: Tensor
    """The collapse gauge: near 1 if a batch's projections fill the sphere, 0 if they coincide."""

    def __init__(self, backbone: nn.Module, features: int, model: ModelConfig, config: Any) -> None:
        super().__init__()
        self.backbone, self.config = backbone, config
        self.head = projection_head(features, model.head_hidden or features, model.head_output)
        self.register_buffer("spread", torch.zeros(()))

    def views(self, augment: AugmentConfig, frames: int, size: tuple[int, int], key: int) -> Draws:
        """As many for each frame, side by side. Here views 2i and 2i + 1 are of frame i."""
        return draw(augment, 2 * frames, *size, key)

    def forward(self, views: Tensor) -> Any:
        """What `loss` takes: here the projections. This part may run in bf16."""
        projections = self.head(self.backbone(views)).float()
        directions = functional.normalize(projections.detach(), dim=1)
        self.spread.copy_((1 - directions.mean(dim=0).square().sum()).clamp(min=0).sqrt())
        return projections

    @abstractmethod
    def loss(self, outputs: Any) -> Tensor:
        """It runs in float32, since bf16 is too coarse to tell candidates apart. Where the
        config is `taught_by` a model, `outputs` is paired with that one's features."""

    def after_step(self) -> None:
        """Called without gradients once the weights have moved, as part of the step."""


def projection_head(inputs: int, hidden: int, outputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, hidden, bias=False),
        nn.BatchNorm1d(hidden),
        nn.ReLU(inplace=True),
        nn.Linear(hidden, outputs),
    )
