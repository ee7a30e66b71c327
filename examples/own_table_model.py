"""A tabular model of your own, in one file: a sum of embeddings, each scaled by its value.

aso-ray run table data.path=FILE plugin_path=examples/own_table_model.py model.name=bag
"""

from typing import Literal

from pydantic import PositiveInt
from torch import nn

from aso_ray.workloads.tabular.config import MODELS
from aso_ray.workloads.tabular.torch_learner import TorchModelConfig


@MODELS.register
class BagConfig(TorchModelConfig):
    name: Literal["bag"]
    width: PositiveInt = 32

    def build(self, features, outputs):
        return Bag(features, self.width, outputs)


class Bag(nn.Module):
    def __init__(self, features, width, outputs):
        super().__init__()
        self.embedding = nn.Embedding(features, width)
        self.head = nn.Sequential(nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, outputs))

    def forward(self, features, values, present):
        """Each is (rows, entries). `values` are scaled, and zero where `present` is false."""
        return self.head((values[..., None] * self.embedding(features)).sum(dim=1))
