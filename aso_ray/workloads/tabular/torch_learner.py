"""A torch module as a tabular model: the base of its config, and its learner."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import Arrays, Ints, Updates
from aso_ray.kernels.args import KernelArgs
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular.arrays import fill
from aso_ray.workloads.tabular.config import TableModelConfig
from aso_ray.workloads.tabular.learner import Problem, TableLearner
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore
from aso_ray.workloads.tabular.pipeline.loop import Progress, Steps, predict_block, run_block
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, encode
from aso_ray.workloads.tabular.pipeline.target import chance_loss, standardized
from aso_ray.workloads.torch_learner import TorchLearner, saved_tensors
from aso_ray.workloads.torch_state import seeded


class TorchModelConfig(TableModelConfig):
    uses_gpu = True

    @abstractmethod
    def build(self, features: int, outputs: int) -> nn.Module:
        """A module from `(features, values, present)`, each (rows, entries), to (rows, outputs).

        It is built again, larger, as features and classes appear, and each old tensor is copied
        into the leading corner of the new one.
        """

    def augment(self, present: np.ndarray, key: int) -> np.ndarray:
        """What the module gets for `present` in training. If it makes several copies of a row, the
        module gives their outputs one after the other."""
        return present

    def learner(self, problem: Problem, setup: LearnerSetup) -> TableLearner:
        return TorchTableLearner(self, problem, setup)


class TorchTableLearner(TableLearner, TorchLearner):
    def __init__(self, config: TorchModelConfig, problem: Problem, setup: LearnerSetup) -> None:
        self.config = config
        super().__init__(problem, setup)

    def run(self, records: KernelArgs[Records], steps: KernelArgs[Steps], *start: int) -> Progress:
        predict, step = TorchTableLearner._predict, TorchTableLearner.step
        return run_block(self, records.value, steps.value, start, predict, step, None, None)

    def predict_all(self, records: KernelArgs[Records], spare: KernelArgs[ExampleStore]) -> None:
        predict_block(self, records.value, spare.value, TorchTableLearner._predict)

    def step(self, updates: Updates, index: int) -> float:
        if any(len(self._labelled(slots)) for _, slots in updates.terms(index)):
            return super().step(updates, index)
        return self.score(updates, index)

    attempt = Learner.attempt  # TorchLearner's would step on a batch without labels.

    def batch(self, slots: Ints, key: int) -> tuple[np.ndarray, ...]:
        table, slots = self.pipeline.table, self._labelled(slots)
        features, values, present = _padded(self.pipeline.slots, slots)
        labels = self.pipeline.slots.labels[slots]
        weights = self.pipeline.slots.weights[slots].astype(np.float32)
        if table.regression:
            targets = np.array([standardized(table, label) for label in labels], np.float32)
        else:
            targets = labels.astype(np.int64)
        return features, values, self.config.augment(present, key), targets, weights

    def loss(self, batch: tuple[np.ndarray, ...]) -> Tensor:
        table, (*inputs, labels, weights) = self.pipeline.table, batch
        if not len(labels):
            return torch.tensor(chance_loss(table), device=self.device, requires_grad=True)
        outputs = self._outputs(*inputs)
        copies = len(outputs) // len(labels)
        targets, shares = (self.to_device(each.repeat(copies)) for each in (labels, weights))
        if table.regression:
            losses = functional.huber_loss(outputs[:, 0], targets, reduction="none")
        else:
            losses = functional.cross_entropy(outputs, targets, reduction="none")
        return (shares * losses).mean()

    def warm_up(self) -> None:
        twin = self.config.learner(self.problem, self.setup._replace(slots=1))
        row = Rows(np.arange(2), np.zeros(1, np.int32), np.ones(1, np.float32), np.zeros(1))
        twin.ingest(row, np.zeros(1, np.int64))

    def _labelled(self, slots: Ints) -> Ints:
        return slots[~np.isnan(self.pipeline.slots.labels[slots])]

    def _outputs(self, *inputs: np.ndarray) -> Tensor:
        outputs = self.model(*map(self.to_device, inputs))
        if (shape := tuple(outputs.shape))[1:] != (self.capacity.outputs,):
            raise InputError(f"model.name: the module gave {shape}, not (rows, outputs)")
        return outputs[:, : self.pipeline.table.outputs].float()

    @torch.no_grad()
    def _predict(self, records: Records, row: int, examples: ExampleStore, place: int) -> None:
        table = self.pipeline.table
        encode(self.pipeline, records, row, examples, place)
        self.model.eval()
        with self.autocast():
            outputs = self._outputs(*_padded(examples, np.array([place])))[0]
        self.model.train()
        prediction = outputs if table.regression else outputs.softmax(0)
        records.probabilities[row, : table.outputs] = prediction.cpu().numpy()

    def _allocate(self, capacity: Capacity) -> None:
        super()._allocate(capacity)
        with seeded(self.problem.seed):
            model = self.config.build(capacity.features, capacity.outputs)
        TorchLearner.__init__(self, model, self.setup)

    def _tensors(self) -> dict[str, Any]:
        """Live views in each parameter's own shape, so that a smaller model's fit into them."""
        tensors = {f"weights.{name}": part for name, part in saved_tensors(self.model).items()}
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                moments = self.moments[:, parameter.storage_offset() :][:, : parameter.numel()]
                tensors[f"moments.{name}"] = moments.view(len(moments), *parameter.shape)
        return tensors | {"totals": self.totals}

    def _arrays(self) -> Arrays:
        return super()._arrays() | {name: it.cpu().numpy() for name, it in self._tensors().items()}

    def _take_over(self, arrays: Arrays) -> None:
        fill(super()._arrays(), arrays)
        tensors = self._tensors()
        fill(tensors, {name: torch.tensor(arrays[name]) for name in tensors})


def _padded(examples: ExampleStore, places: Ints) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Features, values and their mask, with zeros after each row's entries."""
    width = examples.sizes[places].max(initial=1)
    present = np.arange(width) < examples.sizes[places, None]
    features = examples.inputs[places, :width].astype(np.int64)
    return features * present, examples.values[places, :width] * present, present
