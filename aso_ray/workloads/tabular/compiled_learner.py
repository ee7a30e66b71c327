"""The learner of every model that runs as Numba kernels."""

from typing import Any

import numpy as np

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Arrays, Chain, Floats, Ints, Updates
from aso_ray.kernels.args import Pinned
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular import loop
from aso_ray.workloads.tabular.arrays import as_kernel_input, leaves
from aso_ray.workloads.tabular.config import AuxDropConfig, NetworkConfig, StackConfig
from aso_ray.workloads.tabular.learner import Problem, TableLearner
from aso_ray.workloads.tabular.networks.architecture import build_network
from aso_ray.workloads.tabular.pipeline.examples import Shelf
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records
from aso_ray.workloads.tabular.stack.inputs import most_inputs
from aso_ray.workloads.tabular.stack.model import EXPERTS, FIRST_CAPACITY, Stack, build_stack
from aso_ray.workloads.tabular.stack.replay import enlarged
from aso_ray.workloads.tabular.stepping import fresh_optimizer, sweep

# The arrays that have a row for each tile of the weights, on their last axis but one.
BY_TILE = "weights", "moments", "stack.averaging.average", "stack.averaging.paces"


class CompiledLearner(TableLearner):
    stack: Stack | None = None

    def __init__(
        self, model: NetworkConfig | StackConfig, problem: Problem, setup: LearnerSetup
    ) -> None:
        self.model = model
        super().__init__(problem, setup)
        if isinstance(model, AuxDropConfig):
            most = model.base_features + model.aux_units
            self._allocate(Capacity(features=most, inputs=most))
        elif isinstance(model, StackConfig):
            self._allocate(FIRST_CAPACITY)
        self._no_records = Pinned(self._unseated(Rows.empty()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.problem, self.setup), self.__getstate__()

    def follow(self, samples: Rows, chain: Chain) -> Floats:
        self._receive(samples, chain.store)
        steps = pinned_steps(chain.updates, chain.arrived)
        row, index = self.proceed(Pinned(self._latest), steps, 0, 0)
        while row < len(samples):
            row, index = self.proceed(Pinned(self._latest), steps, row, index)
        return steps.value.losses

    def proceed(
        self, records: Pinned[Records], steps: Pinned[loop.Steps], row: int, index: int
    ) -> tuple[int, int]:
        """Returns the record and the update to go on from. Short of the end, it has grown."""
        row, index, need = loop.run(*self.pinned, records, steps, row, index)
        if row < len(records.value.labels):
            self._grow(Capacity(*need))
        return row, index

    def step(self, updates: Updates, index: int) -> float:
        steps = pinned_steps(updates, np.zeros(index + 1, np.int64))
        self.proceed(self._no_records, steps, 0, index)
        return float(steps.value.losses[index])

    def score(self, updates: Updates, index: int) -> float:
        desk, optimizer, updates = self.desk, self.optimizer, _writable(updates)
        return sweep(
            self.net,
            desk.task,
            desk.slots,
            updates,
            index,
            0.0,
            optimizer.gradient,
            optimizer.losses,
        )

    def stepped_state(self) -> list[Any]:
        arrays: list[Any] = [self.net.weights, self.net.alphas]
        arrays += self.optimizer.moments, self.optimizer.totals
        if self.stack:
            arrays += self.stack.averaging
        return [array.reshape(-1) for array in arrays]

    def gauges(self) -> dict[str, float]:
        depths = enumerate(self.net.alphas.tolist(), start=1 - int(self.net.design.pooled))
        gauges = super().gauges() | {
            f"hedge/depth_{depth}": alpha for depth, alpha in depths if alpha
        }
        if self.stack:
            shares = zip(EXPERTS, self.stack.mixer.weights.tolist(), strict=False)
            gauges |= {f"mixer/{expert}": share for expert, share in shares}
            gauges["drift/alarms"] = float(self.stack.drift.alarms)
        return gauges

    def warm_up(self) -> None:
        empty_batch = Updates.plain(np.empty((1, 0), np.int64), np.zeros(1, np.int64))
        self.attempt(empty_batch, 0, None)

    def _predict_all(self, records: Records, shelf: Shelf) -> None:
        loop.predict_all(*self.pinned, Pinned(records), Pinned(shelf))

    def width_for(self, features: int) -> int:
        return most_inputs(features) if self.stack else features

    def _allocate(self, capacity: Capacity) -> None:
        super()._allocate(capacity)
        if isinstance(self.model, StackConfig):
            self.net, self.stack = build_stack(capacity, self.problem.seed)
        else:
            self.net = build_network(self.model, capacity, self.problem.seed)
        self.optimizer = fresh_optimizer(self.setup.rule, self.net)
        self._pin()

    def _pin(self) -> None:
        model = loop.Model(self.net, self.optimizer, self.desk, self.capacity)
        self.pinned = Pinned(model), Pinned(self.stack) if self.stack else None

    def _arrays(self) -> Arrays:
        arrays: Arrays = {
            "weights": self.net.weights,
            "weights.alphas": self.net.alphas,
            "moments": self.optimizer.moments,
            "totals": self.optimizer.totals,
        }
        arrays |= leaves("layers", self.net.layers)
        if self.stack:
            self.stack.opinions[-1] = 0  # The spare seat
            arrays |= leaves("stack", self.stack, skip="scratch")
        return super()._arrays() | arrays

    def _grow(self, need: Capacity) -> None:
        if self.stack and need.replayed > self.capacity.replayed:  # It can grow alone.
            self.stack = self.stack._replace(replay=enlarged(self.stack.replay, need.replayed))
            self.capacity = self.capacity._replace(replayed=need.replayed)
            self._pin()
        super()._grow(need)

    def _take_over(self, arrays: Arrays) -> None:
        """New classes' heads go in between the old classes' and the inputs' weights."""
        design, outputs = self.net.design, len(arrays["desk.tally.hits"])
        end = design.classes_start + outputs * design.class_size
        if gap := [end] * (design.inputs_start - end):
            wider = {
                name: np.insert(arrays[name], gap, 0, -2) for name in BY_TILE if name in arrays
            }
            arrays = arrays | wider
        super()._take_over(arrays)


def _writable(updates: Updates) -> Updates:
    return Updates(*map(as_kernel_input, updates))


def pinned_steps(updates: Updates, arrived: Ints) -> Pinned[loop.Steps]:
    return Pinned(loop.Steps(_writable(updates), as_kernel_input(arrived), np.empty(len(arrived))))
