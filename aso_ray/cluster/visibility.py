"""Asking each node of a cluster, such as whether it can see some paths."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath

T = TypeVar("T")


def on_every_node(work: Callable[[], T], with_gpus: bool = False) -> dict[str, T]:
    """By the id of each live node."""
    nodes = [node for node in ray.nodes() if node["Alive"]]
    # Ray hides the cards from a task that holds none, unless told not to.
    showing = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}
    fresh: dict[str, Any] = {"runtime_env": showing, "max_calls": 1} if with_gpus else {}
    task = ray.remote(num_cpus=0, **fresh)(lambda: work())
    calls = {
        node["NodeID"]: task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        ).remote()
        for node in nodes
    }
    return {node: ray.get(call) for node, call in calls.items()}


def nodes_that_see(paths: Sequence[AnyPath]) -> list[str]:
    return [node for node, sees in on_every_node(partial(_all_exist, paths)).items() if sees]


def _all_exist(paths: Sequence[AnyPath]) -> bool:
    try:
        return all(path.exists() for path in paths)
    except (InputError, OSError):  # such as for want of credentials
        return False
