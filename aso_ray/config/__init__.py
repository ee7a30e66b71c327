"""From a preset or YAML file, and overrides, to a typed config."""

from aso_ray.config.schema import Config
from aso_ray.config.sources import load_config

__all__ = ["Config", "load_config"]
