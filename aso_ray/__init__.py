"""One-pass learning from streams whose samples depend on each other in time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aso_ray.errors import InputError, RunError

if TYPE_CHECKING:
    from aso_ray.config import Config, load_config
    from aso_ray.datasets import fetch
    from aso_ray.estimate import dry_run
    from aso_ray.fitting import fit, load_weights
    from aso_ray.results.backbone import embed, export, probe
    from aso_ray.results.scoring import predict
    from aso_ray.runner import resume, run
    from aso_ray.runs.report import report
    from aso_ray.sweeper import sweep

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
    "dry_run": "estimate",
    "embed": "results.backbone",
    "export": "results.backbone",
    "fetch": "datasets",
    "fit": "fitting",
    "load_config": "config",
    "load_weights": "fitting",
    "predict": "results.scoring",
    "probe": "results.backbone",
    "report": "runs.report",
    "resume": "runner",
    "run": "runner",
    "sweep": "sweeper",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aso_ray' has no attribute {name!r}")
    return getattr(import_module(f"aso_ray.{_HOMES[name]}"), name)
