"""One-pass learning from streams whose samples depend on each other in time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aso_ray.core.errors import InputError, RunError

if TYPE_CHECKING:
    from aso_ray.api.backbone import embed, export, probe
    from aso_ray.api.datasets import fetch
    from aso_ray.api.estimate import dry_run
    from aso_ray.api.fitting import fit, load_weights
    from aso_ray.api.scoring import predict
    from aso_ray.api.sweeping import sweep
    from aso_ray.config import Config, load_config
    from aso_ray.reports.report import report
    from aso_ray.training.runner import resume, run

__all__ = [
    "Config",
    "InputError",
    "RunError",
    "dry_run",
    "embed",
    "export",
    "fetch",
    "fit",
    "load_config",
    "load_weights",
    "predict",
    "probe",
    "report",
    "resume",
    "run",
    "sweep",
]

# Imported on first use, so that `aso-ray --help` is quick.
_HOMES = {
    "Config": "config",
    "dry_run": "api.estimate",
    "embed": "api.backbone",
    "export": "api.backbone",
    "fetch": "api.datasets",
    "fit": "api.fitting",
    "load_config": "config",
    "load_weights": "api.fitting",
    "predict": "api.scoring",
    "probe": "api.backbone",
    "report": "reports.report",
    "resume": "training.runner",
    "run": "training.runner",
    "sweep": "api.sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aso_ray' has no attribute {name!r}")
    return getattr(import_module(f"aso_ray.{_HOMES[name]}"), name)
