"""The learner of `ogd`, `odl`, `aux_drop` and `set_odl`."""

import math
from typing import Any

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Updates
from aso_ray.kernels.args import unpack
from aso_ray.kernels.compiled import inlined, kernel
from aso_ray.workloads.tabular.compiled_learner import CompiledLearner
from aso_ray.workloads.tabular.learner import Problem
from aso_ray.workloads.tabular.networks import gradient
from aso_ray.workloads.tabular.networks.architecture import Architecture, build_network
from aso_ray.workloads.tabular.networks.aux_drop import NO_KEY
from aso_ray.workloads.tabular.networks.gradient import NetworkModel
from aso_ray.workloads.tabular.networks.network import forward, hedge
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, example_at
from aso_ray.workloads.tabular.pipeline.loop import Progress, predict_block, run_block
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, encode
from aso_ray.workloads.tabular.pipeline.target import chance_loss, mix


class NetworkLearner(CompiledLearner):
    def __init__(self, architecture: Architecture, problem: Problem, setup: LearnerSetup) -> None:
        self.architecture, features = architecture, architecture.features
        self.capacity = Capacity(features=features, inputs=features)
        super().__init__(problem, setup)

    def _allocate(self, capacity: Capacity) -> None:
        super()._allocate(capacity)
        net = build_network(self.architecture, capacity, self.problem.seed)
        optimizer = gradient.fresh_optimizer(self.setup.rule, net)
        self._bind(NetworkModel(net, optimizer, self.pipeline, capacity), _run, _predict_all)


@kernel
def _run(model: Any, records: Any, steps: Any, row: int, index: int) -> Progress:
    model, records, steps = unpack(model), unpack(records), unpack(steps)
    return run_block(model, records, steps, (row, index), _predict, _step, None, None)


@kernel
def _predict_all(model: Any, records: Any, spare: Any) -> None:
    predict_block(unpack(model), unpack(records), unpack(spare), _predict)


@inlined
def _predict(
    model: NetworkModel, records: Records, row: int, examples: ExampleStore, place: int
) -> None:
    encode(model.pipeline, records, row, examples, place)
    forward(model.net, model.pipeline.table, example_at(examples, place), NO_KEY)
    mix(model.net.alphas, model.pipeline.table, model.net.outputs, records.probabilities[row])


@inlined
def _step(model: NetworkModel, updates: Updates, index: int) -> float:
    """Returns the loss before the step. Without a label or a finite loss, nothing changes."""
    net, optimizer, pipeline = model.net, model.optimizer, model.pipeline
    first, end = updates.first_batch[index], updates.first_batch[index + 1]
    _, count = gradient.slots_of(pipeline.slots, updates, first, end)
    if not count:
        return chance_loss(pipeline.table)
    # On one example, bare SGD needs no gradient buffer: the backward pass moves the weights.
    fused = optimizer.plain and count == 1
    scale, target = (-optimizer.rule.rate, net.weights) if fused else (1.0, optimizer.gradient)
    loss = gradient.accumulate(model, updates, index, scale, target)
    if math.isfinite(loss):
        if not fused:
            gradient.apply_rule(optimizer, net.weights)
        hedge(net, optimizer.losses)
    return loss
