"""What the learners share whose model is Numba kernels around a hedged network."""

from functools import partial
from typing import Any

import numpy as np

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Arrays, Updates
from aso_ray.kernels.args import KernelArgs, as_kernel_input
from aso_ray.workloads.tabular.learner import Problem, TableLearner, packed_steps
from aso_ray.workloads.tabular.networks.gradient import update_loss


class CompiledLearner(TableLearner):
    by_tile: tuple[str, ...] = "weights", "moments"
    """The arrays that have a row for each tile of the weights, on their last axis but one."""

    def __init__(self, problem: Problem, setup: LearnerSetup) -> None:
        super().__init__(problem, setup)
        self._no_records = KernelArgs(self._latest)

    def step(self, updates: Updates, index: int) -> float:
        steps = packed_steps(updates, np.zeros(index + 1, np.int64))
        self.proceed(self._no_records, steps, 0, index)
        return float(steps.value.losses[index])

    def score(self, updates: Updates, index: int) -> float:
        return update_loss(self._args, Updates(*map(as_kernel_input, updates)), index)

    def stepped_state(self) -> list[Any]:
        arrays = self.net.weights, self.net.alphas, self.optimizer.moments, self.optimizer.totals
        return [array.reshape(-1) for array in arrays]

    def gauges(self) -> dict[str, float]:
        depths = enumerate(self.net.alphas.tolist(), start=1 - int(self.net.design.pooled))
        return super().gauges() | {f"hedge/depth_{depth}": it for depth, it in depths if it}

    def warm_up(self) -> None:
        empty_batch = Updates.plain(np.empty((1, 0), np.int64), np.zeros(1, np.int64))
        self.step(empty_batch, 0)
        if self.setup.contests:
            self.score(empty_batch, 0)

    def _bind(self, model: Any, run: Any, predict_all: Any) -> None:
        """Give the kernels their first argument, a tuple that has the fields of a NetworkModel."""
        self.net, self.optimizer, self._args = model.net, model.optimizer, KernelArgs(model)
        self.run, self.predict_all = partial(run, self._args), partial(predict_all, self._args)

    def _arrays(self) -> Arrays:
        return super()._arrays() | {
            "weights": self.net.weights,
            "weights.alphas": self.net.alphas,
            "layers": self.net.layers,
            "moments": self.optimizer.moments,
            "totals": self.optimizer.totals,
        }

    def _take_over(self, arrays: Arrays) -> None:
        """New classes' heads go in between the old classes' and the inputs' weights."""
        design, outputs = self.net.design, len(arrays["pipeline.scores.hits"])
        end = design.classes_start + outputs * design.class_size
        if gap := [end] * (design.inputs_start - end):
            arrays = arrays | {name: np.insert(arrays[name], gap, 0, -2) for name in self.by_tile}
        super()._take_over(arrays)
