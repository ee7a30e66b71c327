"""The learner of `stack`."""

from typing import Any

from aso_ray.core.plan import Arrays
from aso_ray.kernels.args import unpack
from aso_ray.kernels.compiled import kernel
from aso_ray.workloads.tabular.arrays import leaves
from aso_ray.workloads.tabular.compiled_learner import CompiledLearner
from aso_ray.workloads.tabular.pipeline.loop import Progress, predict_block, run_block
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity
from aso_ray.workloads.tabular.stack.inputs import most_inputs
from aso_ray.workloads.tabular.stack.model import EXPERTS, build_stack, observe, predict, widen
from aso_ray.workloads.tabular.stack.replay import FEWEST_ENTRIES, enlarged
from aso_ray.workloads.tabular.stack.step import step

# The base classes save the first three, and the others hold nothing from one record to the next.
NOT_SAVED = "net", "optimizer", "pipeline", "touched", "passes", "factors", "linear"
SCRATCH = "query", "distances", "nearest"


class StackLearner(CompiledLearner):
    by_tile = *CompiledLearner.by_tile, "stack.rmsprop.average", "stack.rmsprop.statistics"
    # Room for a narrow table from the start, since each growth costs as much as 300 rows.
    capacity = Capacity(16, 2, 256, most_inputs(16), FEWEST_ENTRIES, levels=1024)

    def stepped_state(self) -> list[Any]:
        average, statistics, _ = self.stack.rmsprop
        return [*super().stepped_state(), average.reshape(-1), statistics.reshape(-1)]

    def gauges(self) -> dict[str, float]:
        weights = zip(EXPERTS, self.stack.mixer.weights.tolist(), strict=False)
        gauges = super().gauges() | {f"mixer/{expert}": weight for expert, weight in weights}
        return gauges | {"drift/alarms": float(self.stack.drift.alarms)}

    def width_for(self, features: int) -> int:
        return most_inputs(features)

    def _allocate(self, capacity: Capacity) -> None:
        super()._allocate(capacity)
        self.stack = build_stack(self.pipeline, capacity, self.setup.rule, self.problem.seed)
        self._bind(self.stack, _run, _predict_all)

    def _arrays(self) -> Arrays:
        self.stack.logits[-1] = 0  # The spare place
        return super()._arrays() | dict(leaves("stack", self.stack, skip=NOT_SAVED + SCRATCH))

    def _grow(self, need: Capacity) -> None:
        if need.replayed > self.capacity.replayed:  # It can grow alone.
            self.capacity = self.capacity._replace(replayed=need.replayed)
            replay = enlarged(self.stack.replay, need.replayed)
            self.stack = self.stack._replace(replay=replay, capacity=self.capacity)
            self._bind(self.stack, _run, _predict_all)
        super()._grow(need)


@kernel
def _run(stack: Any, records: Any, steps: Any, row: int, index: int) -> Progress:
    stack, records, steps = unpack(stack), unpack(records), unpack(steps)
    return run_block(stack, records, steps, (row, index), predict, step, widen, observe)


@kernel
def _predict_all(stack: Any, records: Any, spare: Any) -> None:
    predict_block(unpack(stack), unpack(records), unpack(spare), predict)
