"""One-pass learning from streams whose samples depend on each other in time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from aso_ray.core.errors import InputError, RunError

if TYPE_CHECKING:
    from aso_ray.api.datasets import fetch
    from aso_ray.api.estimate import dry_run
    from aso_ray.api.fitting import fit, load_weights
    from aso_ray.api.sweeping import sweep
    from aso_ray.api.tables.explaining import explain
    from aso_ray.api.tables.frames import run
    from aso_ray.api.tables.scoring import predict
    from aso_ray.api.tables.serving import serve
    from aso_ray.api.video.backbone import probe
    from aso_ray.api.video.classifying import classify
    from aso_ray.api.video.embedding import embed
    from aso_ray.api.video.exporting import export
    from aso_ray.api.video.selecting import select
    from aso_ray.config import Config, load_config
    from aso_ray.reports.report import report
    from aso_ray.training.runner import resume

__all__ = [
    "Config",
    "InputError",
    "RunError",
    "classify",
    "dry_run",
    "embed",
    "explain",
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
    "select",
    "serve",
    "sweep",
]

# Imported on first use, so that `aso-ray --help` is quick.
_HOMES = {
    "Config": "config",
    "classify": "api.video.classifying",
    "dry_run": "api.estimate",
    "embed": "api.video.embedding",
    "explain": "api.tables.explaining",
    "export": "api.video.exporting",
    "fetch": "api.datasets",
    "fit": "api.fitting",
    "load_config": "config",
    "load_weights": "api.fitting",
    "predict": "api.tables.scoring",
    "probe": "api.video.backbone",
    "report": "reports.report",
    "resume": "training.runner",
    "run": "api.tables.frames",
    "select": "api.video.selecting",
    "serve": "api.tables.serving",
    "sweep": "api.sweeping",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'aso_ray' has no attribute {name!r}")
    return getattr(import_module(f"aso_ray.{_HOMES[name]}"), name)
