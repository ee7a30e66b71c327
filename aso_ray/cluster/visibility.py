"""Which nodes of a cluster can see some paths."""

import os
from collections.abc import Sequence
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


def nodes_that_see(paths: Sequence[Path]) -> list[str]:
    """The ids of the live nodes on which every path exists."""
    ids = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    look = ray.remote(_all_exist)
    sights = [
        look.options(
            num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)
        ).remote(paths)
        for node in ids
    ]
    return [node for node, sees in zip(ids, ray.get(sights), strict=True) if sees]


def _all_exist(paths: Sequence[Path]) -> bool:
    return all(map(os.path.exists, paths))
