"""A sweep: a grid of runs in one folder, of which each call does those that are missing."""

import dataclasses
import logging
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from aso_ray.cluster.layout import Node, choose_layout
from aso_ray.cluster.startup import connect, live_nodes
from aso_ray.cluster.tasks import RunTask, run_side_by_side, usable_nodes
from aso_ray.config import Config, load_config
from aso_ray.config.comparing import difference, inherit, settle
from aso_ray.config.grid import Point, load_grid
from aso_ray.core.errors import InputError, RunError
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import PLACEMENT_KEYS, any_path, shown
from aso_ray.store.folder import RunFolder, claim, find_runs
from aso_ray.training.runner import build_workload, run
from aso_ray.training.signals import deferred_stop

log = logging.getLogger(__name__)

SHARED = ".frames"
LONGEST_NAME = 120


def sweep(source: str | Path, overrides: Iterable[str], out: str | AnyPath) -> list[AnyPath]:
    """Run every point of the grid below `out`, and return their folders.

    A run that fails does not stop the rest; RunError is raised once they have all ended.
    """
    return run_points(load_grid(source, overrides), any_path(out, "--out").absolute())


def run_points(points: list[Point], out: AnyPath) -> list[AnyPath]:
    if RunFolder(out).holds_run:
        raise InputError(f"{out} holds a single run. Choose another --out")
    with claim(out):
        folders = _assign_folders(points, out)
        missing = {
            folder: _sharing(point.config, out)
            for point, folder in zip(points, folders, strict=True)
            if not RunFolder(folder).finished
        }
        log.info("%d runs, of which %d are to do", len(points), len(missing))
        if failures := _run_all(missing, out) if missing else []:
            all_refused = len(failures) == len(points) and isinstance(failures[0], InputError)
            raise (InputError if all_refused else RunError)(
                f"{len(failures)} of {len(points)} runs failed, the first because: {failures[0]}"
            )
        if isinstance(out, Path):
            shutil.rmtree(out / SHARED, ignore_errors=True)
    return folders


def _sharing(config: Config, out: AnyPath) -> Config:
    """Decoding again is quicker than fetching decoded frames from object storage."""
    task = config.task.in_sweep(out / SHARED) if isinstance(out, Path) else config.task
    return dataclasses.replace(config, task=task)


def _run_all(runs: dict[AnyPath, Config], out: AnyPath) -> list[BaseException]:
    configs, failures = list(runs.values()), []
    with connect(configs[0].training.cluster.address), deferred_stop() as stop:
        ids = usable_nodes({path for it in configs for path in it.input_paths().values()}, out)
        nodes = live_nodes(ids)
        tasks = [_task(config, folder, nodes) for folder, config in runs.items()]
        endings = run_side_by_side(tasks, ids, lambda: stop.requested)
        for number, (task, error) in enumerate(endings, start=1):
            result = "done" if error is None else f"failed: {error}"
            log.info("[%d/%d] %s %s", number, len(tasks), task.name, result)
            failures += [error] if error else []
    return failures


def _task(config: Config, folder: AnyPath, nodes: list[Node]) -> RunTask:
    """Unless told otherwise a run takes one core and no actors: runs scale better than replicas."""
    cluster = config.training.cluster
    actors = 0 if cluster.actors == "auto" else cluster.actors
    threads = 1 if cluster.threads == "auto" else cluster.threads
    cluster = cluster.model_copy(update={"actors": actors, "threads": threads})
    uses_gpu = bool(cluster.gpus_per_actor)
    if not uses_gpu and any(node.gpus for node in nodes):
        with suppress(InputError):  # the run itself will say so
            uses_gpu = build_workload(config).uses_gpu
    layout = choose_layout(cluster, nodes, 1, uses_gpu)._replace(actors=actors)
    training = config.training.model_copy(update={"cluster": cluster})
    work = partial(_run_one, dataclasses.replace(config, training=training), folder)
    return RunTask(folder.name, work, layout)


def _run_one(config: Config, folder: AnyPath) -> None:
    logging.getLogger("aso_ray").setLevel(logging.ERROR)  # the summaries carry what was skipped
    run(config, folder, resume=True)


def _assign_folders(points: list[Point], out: AnyPath) -> list[AnyPath]:
    """A run keeps the folder that it has, so a grid can grow. A new one is named by its choices."""
    existing = {found.path: load_config(found.config) for found in find_runs(out)}
    folders: list[AnyPath] = []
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

    config = inherit(point.config, saved)
    return difference(saved, settle(config, saved, point.choices), matters) is None


def _folder_name(choices: dict[str, Any]) -> str:
    parts = (f"{key.removesuffix('.name')}={Path(shown(v)).name}" for key, v in choices.items())
    return re.sub(r"[^\w.=,+-]", "_", ",".join(parts), flags=re.ASCII)[:LONGEST_NAME] or "run"
