"""Self-supervised losses. Rows 2i and 2i + 1 of `projections` are the two views of frame i."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from aso_ray.workloads.ssl.config import LossConfig


def simclr(projections: Tensor, temperature: float) -> Tensor:
    """NT-Xent (Chen et al., 2020): each view must pick its twin out of all the others."""
    directions = functional.normalize(projections, dim=1)
    similarities = (directions @ directions.T / temperature).fill_diagonal_(-torch.inf)
    twins = torch.arange(len(projections), device=projections.device) ^ 1
    return functional.cross_entropy(similarities, twins)


def barlow_twins(projections: Tensor, redundancy_weight: float) -> Tensor:
    """Zbontar et al. (2021): the two views' cross-correlation should be the identity."""
    pairs = projections.reshape(len(projections) // 2, -1)
    first, second = functional.batch_norm(pairs, None, None, training=True).chunk(2, dim=1)
    correlation = first.T @ second / len(pairs)
    diagonal = correlation.diagonal()
    redundancy = correlation.square().sum() - diagonal.square().sum()
    return (diagonal - 1).square().sum() + redundancy_weight * redundancy


def build_loss(config: LossConfig) -> Callable[[Tensor], Tensor]:
    if config.name == "simclr":
        return partial(simclr, temperature=config.temperature)
    return partial(barlow_twins, redundancy_weight=config.redundancy_weight)
