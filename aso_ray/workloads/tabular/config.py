"""The `model:` and `labels:` sections of a run on a table."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from aso_ray.core.settings import Settings
from aso_ray.streams.tables.config import TableConfig, is_live
from aso_ray.workloads.base import WorkloadConfig


class _Layers(Settings):
    layers: int = Field(6, ge=1, le=60)
    """How many hidden layers."""
    width: int = Field(50, ge=1, le=4096)
    """Units in each hidden layer."""


class Hedged(_Layers):
    beta: float = Field(0.99, gt=0, le=1)
    """β: a head's weight is multiplied by this to the power of its loss."""
    smoothing: float = Field(0.2, gt=0, le=1)
    """s: no head's weight falls below s over the number of heads."""


class OgdConfig(_Layers):
    name: Literal["ogd"] = "ogd"
    """A plain network with one head, on its last layer."""


class OdlConfig(Hedged):
    name: Literal["odl"] = "odl"
    """A network with a head on every layer, which vote with hedge weights."""


class AuxDropConfig(Hedged):
    name: Literal["aux_drop"] = "aux_drop"
    """`odl` with a layer that drops a unit for each absent feature."""
    base_features: NonNegativeInt = 2
    """The first this many features enter layer 1, and the others the auxiliary layer."""
    aux_layer: int = Field(3, ge=2)
    """Which layer is the auxiliary one, counted from 1."""
    aux_units: int = Field(100, ge=2, le=65536)
    """Units of the auxiliary layer. Auxiliary features past that many share them."""
    dropout: float = Field(0.3, ge=0, lt=1)
    """Further units drop at random until this share of the auxiliary layer is gone."""

    @model_validator(mode="after")
    def _has_a_head_above_the_aux_layer(self) -> Self:
        if self.aux_layer >= self.layers:
            raise ValueError("aux_layer must be smaller than layers")
        return self


class SetOdlConfig(Hedged):
    name: Literal["set_odl"] = "set_odl"
    """`odl` on a row read as a set of features."""
    embedding: int = Field(8, ge=1, le=63)
    """The length of a feature's embedding."""


class SetResnetConfig(Settings):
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


class StackConfig(Settings):
    name: Literal["stack"] = "stack"
    """Linear filters and a replayed network under a learned mixture. It has nothing to tune."""


NetworkConfig = OgdConfig | OdlConfig | AuxDropConfig | SetOdlConfig
ModelConfig = Annotated[NetworkConfig | SetResnetConfig | StackConfig, Field(discriminator="name")]


class LabelsConfig(Settings):
    delay: int = Field(0, ge=0, le=1_000_000)
    """Simulate late labels: each is withheld until this many more records have been read."""
    max_waiting: int = Field(10_000, ge=1, le=1_000_000)
    """With `data.id`, how many rows may wait for their label before the oldest expires."""


class OdlWorkloadConfig(WorkloadConfig):
    workload: str = "odl"
    """What to learn: `odl` predicts each row of a table, then learns from it."""
    data: TableConfig = TableConfig()
    """The table."""
    file_names: tuple[str, ...] = ()
    """If `data.path` is a folder, the table is the first of these files that it holds."""
    labels: LabelsConfig = LabelsConfig()
    """When labels arrive."""
    predictions: bool = False
    """Write each row's prediction to `predictions.csv`. Piped rows always get theirs."""
    model: ModelConfig = StackConfig()
    """What learns."""

    @property
    def writes_stdout(self) -> bool:
        return self.data.path is not None and is_live(self.data.path)
