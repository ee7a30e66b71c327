"""The "current work" of Valkanas et al. (2024): a residual network on a set of features."""

from typing import Literal, Self

import numpy as np
import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.tabular.config import MODELS
from aso_ray.workloads.tabular.torch_learner import TorchModelConfig

# Finite, so that attention over an empty subset gives numbers for the sum to ignore.
IGNORED = -1e4


@MODELS.register
class SetResnetConfig(TorchModelConfig):
    name: Literal["set_resnet"] = "set_resnet"
    """A residual network on a row read as a set, in torch."""
    blocks: PositiveInt = 2
    """How many residual blocks follow the sum."""
    width: PositiveInt = 64
    """The length of the embeddings, and the units in each layer."""
    attention_heads: NonNegativeInt = 0
    """Heads of self-attention among a row's features; 0 for none. It must divide `width`."""
    subsets: PositiveInt = 8
    """A row becomes a batch of this many: itself, and random subsets of its features."""
    keep: float = Field(0.8, gt=0, le=1)
    """The chance that a subset keeps a feature."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.attention_heads and self.width % self.attention_heads:
            raise ValueError("attention_heads must divide width")
        return self

    def build(self, features: int, outputs: int) -> nn.Module:
        return SetResnet(self, features, outputs)

    def augment(self, present: np.ndarray, key: int) -> np.ndarray:
        """Each row whole, and subsets drawn from the power set of its features."""
        kept = np.repeat(present[:, None], self.subsets, axis=1)
        kept[:, 1:] &= np.random.default_rng(key).random(kept[:, 1:].shape) < self.keep
        return kept


class SetResnet(nn.Module):
    def __init__(self, config: SetResnetConfig, features: int, outputs: int) -> None:
        super().__init__()
        width = config.width
        self.embedding = nn.Embedding(features, width)
        nn.init.normal_(self.embedding.weight, std=0.5)
        self.phi = nn.Sequential(nn.Linear(1 + width, width), nn.ReLU(), nn.Linear(width, width))
        # One column against `width`: at the usual scale the value would drown in its embedding.
        nn.init.normal_(self.phi.get_parameter("0.weight")[:, 0])
        self.attention = (
            Attention(width, config.attention_heads) if config.attention_heads else None
        )
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width)
            )
            for _ in range(config.blocks)
        )
        self.head = nn.Linear(width, outputs)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def forward(self, features: Tensor, values: Tensor, kept: Tensor) -> Tensor:
        """`kept` may hold several subsets of each row, which share its φ."""
        kept = kept.reshape(len(values), -1, values.shape[1])
        joined = torch.cat([values[..., None], self.embedding(features)], dim=-1)
        tokens = self.phi(joined)[:, None]
        if self.attention:
            tokens = tokens + self.attention(tokens, kept)
        shares = kept / kept.sum(dim=-1, keepdim=True).clamp(min=1).sqrt()
        hidden = (shares[..., None] * tokens).sum(dim=-2)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden).flatten(0, 1)


class Attention(nn.Module):
    """Self-attention among the features of each subset."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)

    def forward(self, tokens: Tensor, kept: Tensor) -> Tensor:
        projected = self.project(tokens).expand(*kept.shape, -1).unflatten(-1, (3, self.heads, -1))
        query, key, value = projected.transpose(-4, -2).unbind(dim=-3)
        bias = (IGNORED * ~kept)[..., None, None, :].to(query.dtype)
        attended = functional.scaled_dot_product_attention(query, key, value, bias)
        return self.merge(attended.transpose(-3, -2).flatten(-2))
