"""Which samples make each step: the papers' maths, free of torch, Ray and the workloads."""

from typing import Annotated

from pydantic import Field

from aso_ray.methods.aso import AsoConfig
from aso_ray.methods.fixed import FixedConfig
from aso_ray.methods.mag import MagConfig
from aso_ray.methods.sgd import SgdConfig, ShuffledConfig

MethodConfig = Annotated[
    AsoConfig | SgdConfig | MagConfig | FixedConfig | ShuffledConfig,
    Field(discriminator="name"),
]
