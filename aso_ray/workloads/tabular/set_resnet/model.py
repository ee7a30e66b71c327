"""The "current work" of Valkanas et al. (2024): a residual network on a set of features."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.workloads.tabular.config import SetResnetConfig

# Finite, so that attention over an empty subset gives numbers for the sum to ignore.
IGNORED = -1e4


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
        """Raw outputs (rows, subsets, outputs), from `features` and `values` (rows, entries) and
        the mask `kept` (rows, subsets, entries). A row's subsets share its φ."""
        joined = torch.cat([values[..., None], self.embedding(features)], dim=-1)
        tokens = self.phi(joined)[:, None]
        if self.attention:
            tokens = tokens + self.attention(tokens, kept)
        shares = kept / kept.sum(dim=-1, keepdim=True).clamp(min=1).sqrt()
        hidden = (shares[..., None] * tokens).sum(dim=-2)
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.head(hidden)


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
