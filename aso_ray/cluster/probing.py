"""Measuring what a run would meet on a cluster: each node's software and cards, and a broadcast."""

import platform
import time
from contextlib import AbstractContextManager, closing, nullcontext
from importlib.metadata import PackageNotFoundError, version
from typing import Any, NamedTuple, cast

import ray

from aso_ray.cluster.actors import ActorPopulation
from aso_ray.cluster.layout import ClusterConfig, Layout, Node
from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup, Team
from aso_ray.core.rules import Rule

PACKAGES = "ray", "torch", "torchvision", "timm", "numpy", "numba", "av", "pyarrow", "pydantic"
BALLAST_BYTES = 2**24
ANSWER_SECONDS = 30


class NodeReport(NamedTuple):
    address: str
    versions: dict[str, str | None]
    gpus: list[str]
    faults: list[str]


def report_node() -> NodeReport:
    """Of the node that it runs on."""
    versions = {"python": platform.python_version()} | {name: _version(name) for name in PACKAGES}
    report = NodeReport(ray.util.get_node_ip_address(), versions, [], [])
    report.faults.extend(f"lacks {name}" for name, found in versions.items() if found is None)
    own = ray.get_runtime_context().get_node_id()
    [cards] = (int(it["Resources"].get("GPU", 0)) for it in ray.nodes() if it["NodeID"] == own)
    for index in range(0 if report.faults else cards):
        try:
            report.gpus.append(_tried_card(index))
        except InputError as error:
            report.faults.append(f"GPU {index}: {error}")
    return report


def time_broadcast(nodes: list[Node], on_gpus: bool) -> tuple[Layout, float]:
    """Bytes a second, among an actor on each card or else on each node, and two at the least."""
    if on_gpus:
        cards = int(sum(node.gpus for node in nodes))
        layout = Layout(max(cards, 2), 1, 1 if cards > 1 else 0.5)
    else:
        layout = Layout(max(sum(node.cpus >= 1 for node in nodes), 2), 1, 0)
    setup = LearnerSetup(Rule(0), 0, layout.device)
    with closing(ActorPopulation(ClusterConfig(hang_seconds=ANSWER_SECONDS))) as population:
        population.start(layout, lambda setup: cast(Learner, _Ballast(setup)), setup, False)
        return layout, BALLAST_BYTES / cast(_Ballast, population.every).seconds_to_share()


class _Ballast:
    """As much of a learner as an actor needs to start."""

    peers: Team

    def __init__(self, setup: LearnerSetup) -> None:
        import torch

        self._weights = torch.zeros(BALLAST_BYTES // 4, device=setup.device)

    def in_use(self) -> AbstractContextManager[None]:
        return nullcontext()

    def warm_up(self) -> None:
        pass

    def stepped_state(self) -> list[Any]:
        return []

    def seconds_to_share(self) -> float:
        self._meet()
        began = time.perf_counter()
        self.peers.broadcast([self._weights], 0)
        self._meet()
        return time.perf_counter() - began

    def _meet(self) -> None:
        """Returns once every actor has come this far, and its device too."""
        for rank in range(self.peers.size):
            self.peers.broadcast([self._weights[:1]], rank)
        self._weights[0].item()


def _tried_card(index: int) -> str:
    import torch

    from aso_ray.workloads.torch_state import usable_device

    card = torch.cuda.get_device_properties(usable_device(f"cuda:{index}"))
    return f"{card.name}, {card.total_memory / 2**30:.0f} GiB"


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
