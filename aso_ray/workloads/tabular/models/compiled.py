"""The models that run as Numba kernels: `stack`, and the networks of Valkanas et al. (2024)."""

from abc import abstractmethod
from typing import Literal, Self

from pydantic import Field, NonNegativeInt, model_validator

from aso_ray.core.learner import LearnerSetup
from aso_ray.workloads.tabular.config import MODELS, TableModelConfig
from aso_ray.workloads.tabular.learner import Problem
from aso_ray.workloads.tabular.networks.architecture import Architecture, LayerSpec, dense_layers
from aso_ray.workloads.tabular.networks.learner import NetworkLearner
from aso_ray.workloads.tabular.stack.learner import StackLearner


@MODELS.register
class StackConfig(TableModelConfig):
    name: Literal["stack"] = "stack"
    """Linear filters and a replayed network under a learned mixture. It has nothing to tune."""
    sgd_rate = 0.005

    def learner(self, problem: Problem, setup: LearnerSetup) -> StackLearner:
        return StackLearner(problem, setup)


class NetworkConfig(TableModelConfig):
    layers: int = Field(6, ge=1, le=60)
    """How many hidden layers."""
    width: int = Field(50, ge=1, le=4096)
    """Units in each hidden layer."""

    @abstractmethod
    def architecture(self) -> Architecture: ...

    def learner(self, problem: Problem, setup: LearnerSetup) -> NetworkLearner:
        return NetworkLearner(self.architecture(), problem, setup)


@MODELS.register
class OgdConfig(NetworkConfig):
    name: Literal["ogd"] = "ogd"
    """A plain network with one head, on its last layer."""

    def architecture(self) -> Architecture:
        return Architecture(dense_layers(self.layers, self.width, hedged=False))


class HedgedConfig(NetworkConfig):
    beta: float = Field(0.99, gt=0, le=1)
    """β: a head's weight is multiplied by this to the power of its loss."""
    smoothing: float = Field(0.2, gt=0, le=1)
    """s: no head's weight falls below s over the number of heads."""

    def architecture(self) -> Architecture:
        return Architecture(dense_layers(self.layers, self.width), self.beta, self.smoothing)


@MODELS.register
class OdlConfig(HedgedConfig):
    name: Literal["odl"] = "odl"
    """A network with a head on every layer, which vote with hedge weights."""


@MODELS.register
class AuxDropConfig(HedgedConfig):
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

    def architecture(self) -> Architecture:
        odl, aux, base = super().architecture(), self.aux_layer - 1, self.base_features
        odl.layers[0] = LayerSpec(self.width, False, range(base))
        odl.layers[aux] = LayerSpec(self.aux_units, False, range(base, 2**31))
        return odl._replace(aux_layer=aux, dropout=self.dropout, features=base + self.aux_units)


@MODELS.register
class SetOdlConfig(HedgedConfig):
    name: Literal["set_odl"] = "set_odl"
    """`odl` on a row read as a set of features."""
    embedding: int = Field(8, ge=1, le=63)
    """The length of a feature's embedding."""
    sgd_rate = 0.03

    def architecture(self) -> Architecture:
        phi = rho = LayerSpec(self.width, has_head=False)
        layers = [phi, rho, *[LayerSpec(self.width, has_head=True)] * self.layers]
        return Architecture(layers, self.beta, self.smoothing, self.embedding)
