"""Sending a run or a sweep to a cluster. `job_driver` takes it up there."""

from pathlib import Path

from aso_ray.cluster.jobs import Job, submit_job
from aso_ray.config.grid import Point, load_grid
from aso_ray.config.sources import load_config
from aso_ray.core.objects import AnyPath


def submit(
    source: str, overrides: list[str], address: str, out: AnyPath, *, sweep: bool, resume: bool
) -> Job:
    points = load_grid(source, overrides) if sweep else [Point(load_config(source, overrides), {})]
    order = {
        "points": [[point.config.to_dict(given_only=True), point.choices] for point in points],
        "out": str(out),
        "anchor": str(_anchor(out)) if isinstance(out, Path) else None,
        "sweep": sweep,
        "resume": resume,
    }
    return submit_job(address, "aso_ray.api.job_driver", order)


def _anchor(out: Path) -> Path:
    """A folder above `out` that the cluster must have too. Without this test, a path that it cannot
    see would be made on the head's own disk, and lost with it."""
    return next((folder for folder in out.parents[:-2] if folder.exists()), out.parent)
