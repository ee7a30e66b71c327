"""Where a run's replicas live: in this process, or on Ray actors."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager

from aso_ray.cluster.layout import (
    ClusterConfig,
    Layout,
    Node,
    choose_layout,
    count,
    describe_nodes,
    no_room,
)
from aso_ray.core.errors import InputError, RunError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.machine import freed_memory_returned, require_memory, usable_cores
from aso_ray.core.population import Population, Replica, ReplicaLost
from aso_ray.core.rules import Rule
from aso_ray.methods.base import Method
from aso_ray.workloads.base import Workload

log = logging.getLogger(__name__)

A_YEAR = 3e7
# Builds fresh replicas. Its argument says that they replace lost ones, and so may be fewer.
Spawn = Callable[[bool], AbstractContextManager[Population]]
# How many replicas there will be, and what builds them.
Placed = tuple[int, Spawn]
# The method as it would be on so many actors.
MethodOn = Callable[[int], Method]


@contextmanager
def place(
    config: ClusterConfig, workload: Workload, setup: LearnerSetup, method_on: MethodOn
) -> Iterator[Placed]:
    if config.actors == 0 or (config.actors == "auto" and workload.tiny):
        placed = _in_process(config, workload, setup)
    else:
        placed = _on_ray(config, workload, setup, method_on)
    with freed_memory_returned(), placed as result:
        yield result


@contextmanager
def side_by_side(
    config: ClusterConfig, factory: Callable[[LearnerSetup], Learner], most: int
) -> Iterator[tuple[int, Population]]:
    """Up to so many actors, for work that is only dealt out. A call may take any time."""
    from aso_ray.cluster.actors import ActorPopulation
    from aso_ray.cluster.startup import connect, live_nodes

    patient = config.model_copy(update={"hang_seconds": A_YEAR})
    with connect(config.address), closing(ActorPopulation(patient)) as population:
        nodes = live_nodes()
        cores = int(sum(node.cpus for node in nodes))
        layout = choose_layout(config, nodes, max(min(most, cores), 1), uses_gpu=True)
        log.info("Ray has %s. Using %s", describe_nodes(nodes), layout)
        try:
            setup = LearnerSetup(Rule(0), 0, layout.device, layout.threads)
            population.start(layout, factory, setup, accept_fewer=False)
            yield layout.actors, population
        except ReplicaLost as lost:
            raise RunError(f"{lost}. Give the command again") from lost


def saved_run_layout(config: ClusterConfig, uses_gpu: bool) -> Layout:
    """For using a saved model in this process. The run's share of a cluster says nothing about this
    machine, so only its wish to keep to the CPU counts."""
    return local_layout(ClusterConfig(), uses_gpu and config.gpus_per_actor != 0)


def local_layout(config: ClusterConfig, uses_gpu: bool) -> Layout:
    """What one replica in this process gets."""
    gpus = 0
    if uses_gpu and config.gpus_per_actor != 0:
        import torch

        gpus = torch.cuda.device_count()
    here = [Node(usable_cores(), gpus)]
    layout = choose_layout(config, here, 1, uses_gpu)
    _require_room(layout, here)
    return layout


@contextmanager
def _in_process(config: ClusterConfig, workload: Workload, setup: LearnerSetup) -> Iterator[Placed]:
    layout = local_layout(config, workload.uses_gpu)

    @contextmanager
    def spawn(replacing: bool) -> Iterator[Population]:
        placed = setup._replace(device=layout.device, threads=layout.threads)
        replica = Replica(workload.learner_factory()(placed))
        with replica.learner.in_use():
            replica.warm_up()
            yield replica

    yield 1, spawn


@contextmanager
def _on_ray(
    config: ClusterConfig, workload: Workload, setup: LearnerSetup, method_on: MethodOn
) -> Iterator[Placed]:
    from aso_ray.cluster.actors import ActorPopulation
    from aso_ray.cluster.startup import connect, live_nodes

    with connect(config.address) as private:
        nodes = live_nodes()
        # On CPUs, threads share a step without changing it. GPUs cannot, so each gets a replica.
        alone = choose_layout(config, nodes, 1, workload.uses_gpu)
        offered = max(alone.room_in(nodes), 1) if alone.gpus else 1
        layout = choose_layout(config, nodes, method_on(offered).usual_width, workload.uses_gpu)
        if private:  # a joined cluster may still grow
            _require_room(layout, nodes)
        if layout.actors > (width := method_on(layout.actors).width):
            log.info("No step has work for more than %s", count(width, "actor"))
            layout = layout._replace(actors=width)
        if private and not layout.gpus:
            require_memory(setup.slots, workload.sample_bytes, layout.actors)
        log.info("Ray has %s. Using %s%s", describe_nodes(nodes), layout, _idle(layout, nodes))

        @contextmanager
        def spawn(replacing: bool) -> Iterator[Population]:
            placed = setup._replace(device=layout.device, threads=layout.threads)
            with closing(ActorPopulation(config)) as population:
                population.start(layout, workload.learner_factory(), placed, replacing)
                yield population

        yield layout.actors, spawn


def _require_room(layout: Layout, nodes: list[Node]) -> None:
    if layout.room_in(nodes) < layout.actors:
        raise InputError(no_room(layout, nodes))


def _idle(layout: Layout, nodes: list[Node]) -> str:
    if layout.gpus:
        idle, noun = int(sum(node.gpus for node in nodes) - layout.actors * layout.gpus), "GPU"
    else:
        idle, noun = int(sum(node.cpus for node in nodes) - layout.actors * layout.threads), "core"
    return f"; idle: {count(idle, noun)}" if idle > 0 else ""
