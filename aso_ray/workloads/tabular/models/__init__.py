"""The choices of `model.name`. A file that is put here is found by itself."""

# Registered first, so that looking one of them up does not import the others, and torch with them.
from aso_ray.workloads.tabular.models import compiled  # noqa: F401
