"""How many actors a run gets, and what each one holds."""

import math
from typing import Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from aso_ray.core.errors import InputError
from aso_ray.core.settings import Settings

# n threads do the work of about n**THREAD_SCALING single ones.
THREAD_SCALING = 0.85


class ClusterConfig(Settings):
    actors: NonNegativeInt | Literal["auto"] = "auto"
    """A count; 0 runs in this process, without Ray; `auto` takes as many as help."""
    threads: PositiveInt | Literal["auto"] = "auto"
    """CPU cores for each actor. The last bits of a result depend on it."""
    gpus_per_actor: float | None = Field(None, ge=0, le=1)
    """Each actor's share of a GPU. Unset: a whole one if there are any. 0 keeps to the CPU."""
    address: str | None = None
    """Join this Ray cluster (`auto`, or `host:port`) instead of starting one."""
    wait_seconds: PositiveFloat = 30
    """How long to wait for a joined cluster to have room. Raise it for one that autoscales."""
    hang_seconds: PositiveFloat = 900
    """The actors are replaced if a step, or any other call to them, takes longer than this."""


class Node(NamedTuple):
    cpus: float
    gpus: float


class Layout(NamedTuple):
    actors: int
    threads: int
    gpus: float
    """For each actor."""

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        return f"{count(self.actors, 'actor')} with {count(self.threads, 'core')}{gpus} each"

    @property
    def device(self) -> str:
        return "cuda" if self.gpus else "cpu"

    @property
    def strategy(self) -> str:
        """A GPU's step is so short that a broadcast between nodes would outlast it."""
        return "PACK" if self.gpus else "SPREAD"

    def room_in(self, nodes: list[Node]) -> int:
        """How many such actors the nodes can hold."""
        per_card = math.floor(1 / self.gpus + 1e-9) if self.gpus else 0
        return sum(
            int(min(node.cpus // self.threads, node.gpus * per_card if self.gpus else math.inf))
            for node in nodes
        )


def choose_layout(config: ClusterConfig, nodes: list[Node], width: int, uses_gpu: bool) -> Layout:
    """Fill in what the config leaves open, for the shortest step with the fewest actors."""
    gpus = config.gpus_per_actor
    if gpus is None:
        cards = sum(node.gpus for node in nodes) if uses_gpu else 0
        asked = config.actors if isinstance(config.actors, int) else 1
        # More actors than cards share them. Ray counts in steps of 1/10,000.
        gpus = 10_000 // math.ceil(max(asked, 1) / cards) / 10_000 if cards else 0
    elif gpus and not uses_gpu:
        raise InputError("cluster.gpus_per_actor: this model runs on the CPU only")

    def layout_of(actors: int) -> Layout:
        if config.threads != "auto":
            return Layout(actors, config.threads, gpus)
        most = 1 if gpus else int(max((node.cpus for node in nodes), default=1))
        options = (Layout(actors, threads, gpus) for threads in range(most, 1, -1))
        return next((o for o in options if o.room_in(nodes) >= actors), Layout(actors, 1, gpus))

    def step_time(layout: Layout) -> float:
        return math.ceil(width / layout.actors) / layout.threads**THREAD_SCALING

    if config.actors != "auto":
        return layout_of(max(config.actors, 1))
    layouts = [layout_of(actors) for actors in range(1, width + 1)]
    fitting = [layout for layout in layouts if layout.room_in(nodes) >= layout.actors]
    return min(fitting, key=step_time, default=layouts[0])


def describe_nodes(nodes: list[Node]) -> str:
    cpus, gpus = sum(node.cpus for node in nodes), sum(node.gpus for node in nodes)
    return f"{count(cpus, 'core')} and {count(gpus, 'GPU')} on {count(len(nodes), 'node')}"


def no_room(layout: Layout, nodes: list[Node]) -> str:
    return (
        f"cluster.actors, cluster.threads and cluster.gpus_per_actor ask for {layout}, "
        f"and there are {describe_nodes(nodes)}"
    )


def count(number: float, noun: str) -> str:
    return f"{number:g} {noun}{'' if number == 1 else 's'}"
