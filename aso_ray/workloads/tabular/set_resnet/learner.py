"""The learner of `set_resnet`. It is the only part of this workload that imports torch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import Arrays, Chain, Floats, Ints, Updates
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular.arrays import fill
from aso_ray.workloads.tabular.config import SetResnetConfig
from aso_ray.workloads.tabular.learner import Problem, TableLearner
from aso_ray.workloads.tabular.pipeline.examples import Shelf
from aso_ray.workloads.tabular.pipeline.late_labels import NO_SEAT
from aso_ray.workloads.tabular.pipeline.pipeline import (
    Capacity,
    Records,
    announce,
    encode,
    needs,
    settle,
)
from aso_ray.workloads.tabular.pipeline.target import chance_loss, standardized
from aso_ray.workloads.tabular.set_resnet.model import SetResnet
from aso_ray.workloads.torch_learner import TorchLearner
from aso_ray.workloads.torch_state import seeded


class Subsets(NamedTuple):
    features: Tensor
    values: Tensor
    kept: Tensor


class ResnetLearner(TableLearner, TorchLearner):
    def __init__(self, config: SetResnetConfig, problem: Problem, setup: LearnerSetup) -> None:
        self.config = config
        super().__init__(problem, setup)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.config, self.problem, self.setup), self.__getstate__()

    def follow(self, samples: Rows, chain: Chain) -> Floats:
        self._receive(samples, chain.store)
        losses, start = np.empty(len(chain.arrived)), 0
        for index, end in enumerate([*chain.arrived, len(samples)]):
            for row in range(start, end):
                self._ingest_record(row)
            if index < len(losses):
                losses[index] = self.step(chain.updates, index)
            start = end
        return losses

    def step(self, updates: Updates, index: int) -> float:
        if any(len(self._labelled(slots)) for _, slots in updates.terms(index)):
            return super().step(updates, index)
        return self.score(updates, index)

    attempt = Learner.attempt  # TorchLearner's would step on a batch without labels.

    def batch(self, slots: Ints, key: int) -> tuple[Subsets, Tensor]:
        """Each row whole, and subsets drawn from the power set of its features."""
        task, slots = self.desk.task, self._labelled(slots)
        labels = self.desk.slots.labels[slots]
        if task.regression:
            targets = np.array([standardized(task, label) for label in labels], np.float32)
        else:
            targets = labels.astype(np.int64)
        return self._subsets(self.desk.slots, slots, self.config.subsets, key), self.to_device(
            targets
        )

    def loss(self, batch: tuple[Subsets, Tensor]) -> Tensor:
        task, (subsets, targets) = self.desk.task, batch
        if not len(targets):
            return torch.tensor(chance_loss(task), device=self.device, requires_grad=True)
        outputs = self._outputs(subsets).flatten(0, 1)
        targets = targets.repeat_interleave(self.config.subsets)
        if task.regression:
            return functional.huber_loss(outputs[:, 0], targets)
        return functional.cross_entropy(outputs, targets)

    def warm_up(self) -> None:
        twin = ResnetLearner(self.config, self.problem, self.setup._replace(slots=1))
        row = Rows(np.arange(2), np.zeros(1, np.int32), np.ones(1, np.float32), np.zeros(1))
        twin.ingest(row, np.zeros(1, np.int64))

    def _labelled(self, slots: Ints) -> Ints:
        return slots[~np.isnan(self.desk.slots.labels[slots])]

    def _subsets(self, shelf: Shelf, places: Ints, count: int, key: int) -> Subsets:
        sizes = shelf.sizes[places]
        width = sizes.max(initial=1)
        present = np.arange(width) < sizes[:, None]
        kept = np.ones((len(places), count, width), bool)
        if count > 1:
            kept[:, 1:] = np.random.default_rng(key).random(kept[:, 1:].shape) < self.config.keep
        features, values = (
            array[places, :width] * present for array in (shelf.inputs, shelf.values)
        )
        return Subsets(
            *map(self.to_device, (features.astype(np.int64), values, kept & present[:, None]))
        )

    def _outputs(self, subsets: Subsets) -> Tensor:
        return self.model(*subsets)[..., : self.desk.task.outputs].float()

    def _ingest_record(self, row: int) -> None:
        self._grow(needs(self.desk.task, self._latest, row))
        seat = self._latest.schedule.seated[row]
        if seat != NO_SEAT:
            self._predict(self._latest, row, self.desk.waiting, seat, learning=True)
        settle(self.desk, self._latest, row)

    def _predict_all(self, records: Records, shelf: Shelf) -> None:
        for row in range(len(records.labels)):
            self._predict(records, row, shelf, 0, learning=False)

    @torch.no_grad()
    def _predict(self, records: Records, row: int, shelf: Shelf, seat: int, learning: bool) -> None:
        task = self.desk.task
        encode(self.desk, records, row, shelf, seat, learning)
        with self.autocast():
            outputs = self._outputs(self._subsets(shelf, np.array([seat]), 1, 0))[0, 0]
        prediction = outputs if task.regression else outputs.softmax(0)
        records.probabilities[row, : task.outputs] = prediction.cpu().numpy()
        announce(task, records, row)

    def _allocate(self, capacity: Capacity) -> None:
        super()._allocate(capacity)
        with seeded(self.problem.seed):
            model = SetResnet(self.config, capacity.features, capacity.outputs)
        TorchLearner.__init__(self, model, self.setup)

    def _tensors(self) -> dict[str, Any]:
        """Live views in each parameter's own shape, so that a smaller model's fit into them."""
        tensors = {"totals": self.totals}
        for name, parameter in self.model.named_parameters():
            start = int(parameter.storage_offset())
            moments = self.moments[:, start : start + parameter.numel()]
            tensors[f"weights.{name}"] = parameter.detach()
            tensors[f"moments.{name}"] = moments.unflatten(1, parameter.shape)
        return tensors

    def _arrays(self) -> Arrays:
        return super()._arrays() | {
            name: part.cpu().numpy() for name, part in self._tensors().items()
        }

    def _take_over(self, arrays: Arrays) -> None:
        fill(super()._arrays(), arrays)
        tensors = self._tensors()
        fill(tensors, {name: torch.tensor(arrays[name]) for name in tensors})
