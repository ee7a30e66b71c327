"""Which samples make each step: the papers' maths, free of torch, Ray and the workloads."""

from typing import Annotated

from pydantic import Field

from aso_ray.methods.aso import AsoConfig
from aso_ray.methods.aso_long import AsoLongConfig
from aso_ray.methods.fixed import FixedConfig
from aso_ray.methods.mag import MagConfig
from aso_ray.methods.reservoir import ReservoirConfig
from aso_ray.methods.sgd import SgdConfig, ShuffledConfig

MethodConfig = Annotated[
    AsoConfig
    | AsoLongConfig
    | SgdConfig
    | MagConfig
    | FixedConfig
    | ReservoirConfig
    | ShuffledConfig,
    Field(discriminator="name"),
]
