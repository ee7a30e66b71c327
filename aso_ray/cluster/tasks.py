"""Whole runs as Ray tasks, side by side within the resources there are."""

import dataclasses
import itertools
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from aso_ray.cluster.layout import Layout, Node, choose_layout, no_room
from aso_ray.cluster.startup import connect, live_nodes
from aso_ray.cluster.visibility import nodes_that_see
from aso_ray.config import Config
from aso_ray.errors import InputError, RunStopped
from aso_ray.runner import build_workload
from aso_ray.signals import Stop, deferred_stop

# A run whose process or node dies is tried again, from its last checkpoint.
RETRIES = 2
POLL_SECONDS = 0.25
SAVE_SECONDS = 20


class Task(NamedTuple):
    config: Config
    folder: Path


def run_side_by_side(
    tasks: list[Task], work: Callable[[Config, Path], Any], shared: Path
) -> Iterator[tuple[Task, BaseException | None]]:
    """Yield each task as it ends, with what it raised. All write below the folder `shared`."""
    with connect(tasks[0].config.training.cluster.address), deferred_stop() as stop:
        # A run reads its data and writes its folder itself, so not every node will do.
        with tempfile.NamedTemporaryFile(dir=shared, prefix=".seen-") as marker:
            inputs = {path for task in tasks for path in task.config.input_paths().values()}
            usable = nodes_that_see([Path(marker.name).absolute(), *filter(Path.exists, inputs)])
        if not usable:
            raise InputError(f"no node of the cluster sees both the data and {shared}")
        nodes = live_nodes(usable)
        placed = [_place(task, nodes) for task in tasks]
        where = {"ray.io/node-id": f"in({','.join(usable)})"}
        for layout, alike in itertools.groupby(sorted(placed, key=_layout), _layout):
            waiting = deque(task for task, _ in alike)
            if layout.room_in(nodes) < max(layout.actors, 1):
                problem = InputError(no_room(layout._replace(actors=max(layout.actors, 1)), nodes))
                yield from ((task, problem) for task in waiting)
            else:
                # A worker that is used again keeps its first card, and its memory there.
                calls = 1 if layout.gpus else 0  # 0 is no limit
                remote = ray.remote(max_retries=RETRIES, label_selector=where, max_calls=calls)(
                    work
                )
                yield from _drain(waiting, remote, layout, nodes, stop)


def _place(task: Task, nodes: list[Node]) -> tuple[Task, Layout]:
    """Unless told otherwise a run takes one core and no actors: runs scale better than replicas."""
    cluster = task.config.training.cluster
    actors = 0 if cluster.actors == "auto" else cluster.actors
    threads = 1 if cluster.threads == "auto" else cluster.threads
    cluster = cluster.model_copy(update={"actors": actors, "threads": threads})
    there_are_gpus = any(node.gpus for node in nodes)
    uses_gpu = bool(cluster.gpus_per_actor) or (there_are_gpus and _uses_gpu(task.config))
    layout = choose_layout(cluster, nodes, 1, uses_gpu)._replace(actors=actors)
    training = task.config.training.model_copy(update={"cluster": cluster})
    return task._replace(config=dataclasses.replace(task.config, training=training)), layout


def _uses_gpu(config: Config) -> bool:
    try:
        return build_workload(config).uses_gpu
    except InputError:  # the run itself will say so
        return False


def _layout(placed: tuple[Task, Layout]) -> Layout:
    return placed[1]


def _drain(
    waiting: deque[Task],
    remote: Any,
    layout: Layout,
    nodes: list[Node],
    stop: Stop,
) -> Iterator[tuple[Task, BaseException | None]]:
    # A run with actors is only their driver, and they hold its resources.
    cpus, gpus = (0, 0.0) if layout.actors else (layout.threads, layout.gpus)
    at_once = layout.room_in(nodes) // max(layout.actors, 1)
    running: dict[ray.ObjectRef, Task] = {}
    while waiting or running:
        if stop.requested:
            for call in running:
                ray.cancel(call)  # arrives as a Ctrl-C, on which the run saves
            ray.wait(list(running), num_returns=len(running), timeout=SAVE_SECONDS)
            raise RunStopped("the sweep was stopped. The same command does what is missing")
        while waiting and len(running) < at_once:
            task = waiting.popleft()
            call = remote.options(num_cpus=cpus, num_gpus=gpus).remote(task.config, task.folder)
            running[call] = task
        for call in ray.wait(list(running), timeout=POLL_SECONDS)[0]:
            yield running.pop(call), _failure(call)


def _failure(call: ray.ObjectRef) -> BaseException | None:
    try:
        ray.get(call)
    except RayError as error:
        return error.cause if isinstance(error, RayTaskError) else error
    return None
