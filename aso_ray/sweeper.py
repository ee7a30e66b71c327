"""A sweep: a grid of runs in one folder, of which each call does those that are missing."""

import dataclasses
import logging
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from aso_ray.cluster.tasks import Task, run_side_by_side
from aso_ray.config import Config, load_config
from aso_ray.config.comparing import difference, inherit
from aso_ray.config.grid import Point, load_grid
from aso_ray.errors import InputError, RunError
from aso_ray.runner import run
from aso_ray.runs.folder import RunFolder, claim, find_runs
from aso_ray.settings import PLACEMENT_KEYS, local_path, without_secrets

log = logging.getLogger(__name__)

FRAME_CACHE = ".frames"
LONGEST_NAME = 120


def sweep(source: str | Path, overrides: Iterable[str], out: str | Path) -> list[Path]:
    """Run every point of the grid below `out`, and return their folders.

    A run that fails does not stop the rest; RunError is raised once they have all ended.
    """
    return run_points(load_grid(source, overrides), local_path(out, "--out").absolute())


def run_points(points: list[Point], out: Path) -> list[Path]:
    if RunFolder(out).holds_run:
        raise InputError(f"{out} holds a single run. Choose another --out")
    with claim(out):
        folders = _assign_folders(points, out)
        tasks = [
            Task(_with_cache(point.config, out / FRAME_CACHE), folder)
            for point, folder in zip(points, folders, strict=True)
            if not RunFolder(folder).finished
        ]
        log.info("%d runs, of which %d are to do", len(points), len(tasks))
        failures = []
        endings = run_side_by_side(tasks, _run_one, out) if tasks else []
        for number, (task, error) in enumerate(endings, start=1):
            result = "done" if error is None else f"failed: {error}"
            log.info("[%d/%d] %s %s", number, len(tasks), task.folder.name, result)
            failures += [error] if error else []
        if failures:
            all_refused = len(failures) == len(points) and isinstance(failures[0], InputError)
            raise (InputError if all_refused else RunError)(
                f"{len(failures)} of {len(points)} runs failed, the first because: {failures[0]}"
            )
        shutil.rmtree(out / FRAME_CACHE, ignore_errors=True)
    return folders


def _run_one(config: Config, folder: Path) -> None:
    logging.getLogger("aso_ray").setLevel(logging.ERROR)  # the summaries carry what was skipped
    run(config, folder, resume=True)


def _with_cache(config: Config, folder: Path) -> Config:
    data = getattr(config.task, "data", None)
    if data is None or getattr(data, "cache", folder) is not None:
        return config
    task = config.task.model_copy(update={"data": data.model_copy(update={"cache": folder})})
    return dataclasses.replace(config, task=task)


def _assign_folders(points: list[Point], out: Path) -> list[Path]:
    """A run keeps the folder that it has, so a grid can grow. A new one is named by its choices."""
    existing = {found.path: load_config(found.config) for found in find_runs(out)}
    folders: list[Path] = []
    for point in points:
        same = (path for path, saved in existing.items() if _is_run_of(point, saved))
        folder = next((path for path in same if path not in folders), None)
        name, copy = _folder_name(point.choices), 1
        while folder is None:
            candidate = out / (name if copy == 1 else f"{name}-{copy}")
            copy += 1
            if candidate not in folders and not RunFolder(candidate).holds_run:
                folder = candidate
        folders.append(folder)
    return folders


def _is_run_of(point: Point, saved: Config) -> bool:
    def matters(key: str) -> bool:
        return key in point.choices or not key.startswith(PLACEMENT_KEYS)

    return difference(saved, inherit(point.config, saved), matters) is None


def _folder_name(choices: dict[str, Any]) -> str:
    parts = (
        f"{key.removesuffix('.name')}={Path(without_secrets(str(v))).name}"
        for key, v in choices.items()
    )
    return re.sub(r"[^\w.=,+-]", "_", ",".join(parts), flags=re.ASCII)[:LONGEST_NAME] or "run"
