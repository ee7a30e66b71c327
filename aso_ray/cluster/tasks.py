"""Whole runs as Ray tasks, side by side within the resources there are."""

import itertools
import operator
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from aso_ray.cluster.layout import Layout, no_room
from aso_ray.cluster.startup import live_nodes
from aso_ray.cluster.visibility import nodes_that_see
from aso_ray.core.errors import InputError, RunStopped
from aso_ray.core.objects import AnyPath

# A run whose process or node dies is tried again, from its last checkpoint.
RETRIES = 2
POLL_SECONDS = 0.25
SAVE_SECONDS = 20


class RunTask(NamedTuple):
    name: str
    work: Callable[[], Any]
    layout: Layout


def usable_nodes(inputs: Iterable[AnyPath], out: AnyPath) -> list[str]:
    """A run reads its data and writes its folder itself, so not every node will do."""
    (marker := out / f".seen-{uuid.uuid4().hex}").touch()
    try:
        usable = nodes_that_see([marker, *(path for path in inputs if path.exists())])
    finally:
        marker.unlink()
    if not usable:
        raise InputError(f"no node of the cluster sees both the data and {out}")
    return usable


def run_side_by_side(
    tasks: list[RunTask], node_ids: list[str], stopped: Callable[[], bool]
) -> Iterator[tuple[RunTask, BaseException | None]]:
    """Yield each task as it ends, with what it raised."""
    nodes, by_layout = live_nodes(node_ids), operator.attrgetter("layout")
    for layout, alike in itertools.groupby(sorted(tasks, key=by_layout), by_layout):
        waiting, replicas = deque(alike), max(layout.actors, 1)
        if not (at_once := layout.room_in(nodes) // replicas):
            problem = InputError(no_room(layout._replace(actors=replicas), nodes))
            yield from ((task, problem) for task in waiting)
            continue
        remote = ray.remote(
            # A run with actors is only their driver, and they hold its resources.
            num_cpus=0 if layout.actors else layout.threads,
            num_gpus=0 if layout.actors else layout.gpus,
            # A worker that is used again keeps its first card, and its memory there.
            max_calls=1 if layout.gpus else 0,
            max_retries=RETRIES,
            label_selector={"ray.io/node-id": f"in({','.join(node_ids)})"},
        )(_call)
        running: dict[ray.ObjectRef, RunTask] = {}
        while waiting or running:
            if stopped():
                for call in running:
                    ray.cancel(call)  # arrives as a Ctrl-C, on which the run saves
                ray.wait(list(running), num_returns=len(running), timeout=SAVE_SECONDS)
                raise RunStopped("the sweep was stopped. The same command does what is missing")
            while waiting and len(running) < at_once:
                task = waiting.popleft()
                running[remote.remote(task.work)] = task
            for call in ray.wait(list(running), timeout=POLL_SECONDS)[0]:
                yield running.pop(call), _failure(call)


def _call(work: Callable[[], Any]) -> None:
    work()


def _failure(call: ray.ObjectRef) -> BaseException | None:
    try:
        ray.get(call)
    except RayError as error:
        return error.cause if isinstance(error, RayTaskError) else error
    return None
