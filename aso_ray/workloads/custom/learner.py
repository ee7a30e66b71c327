"""A replica of the user's own model and loss."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Ints, Updates
from aso_ray.workloads.custom.batch_norm import estimate_statistics
from aso_ray.workloads.custom.figures import (
    MOST_FIGURES,
    Figures,
    Metrics,
    Totals,
    measure,
    split_loss,
)
from aso_ray.workloads.custom.heldout import Batches, copied
from aso_ray.workloads.custom.ragged import RaggedForm, map_arrays
from aso_ray.workloads.custom.seeding import python_seeded
from aso_ray.workloads.custom.stream import Form
from aso_ray.workloads.custom.tensors import Loan, find_places
from aso_ray.workloads.torch_learner import TorchLearner, overwrite, saved_tensors
from aso_ray.workloads.torch_state import usable_device

Loss = Callable[[Any, Any], Tensor | Mapping[str, Any]]
# In a learner's state, the tensors that the model's state dict lacks.
HELD = "held."
CEILING_FACTOR = 1e4
OUTLIER_FACTOR = 100


class CustomLearner(TorchLearner):
    """It has the model and the loss on loan until `in_use` ends."""

    def __init__(
        self,
        model: nn.Module,
        loss: Loss,
        start: dict[str, Tensor],
        form: Form,
        metrics: Metrics,
        batch_size: int,
        setup: LearnerSetup,
    ) -> None:
        self._criterion, self._form, self._metrics = loss, form, metrics
        self._batch_size = batch_size
        self._buffer = np.zeros(setup.slots, form.dtype)
        self._filled = np.zeros(setup.slots, bool)
        self._untrained = True
        # A short average is close to the last weights, and its memory may hold an older concept.
        self._averages_all = setup.average_steps == math.inf
        self._loan = Loan(model, loss)
        with ExitStack() as undo:
            undo.callback(self._loan.give_back)
            self._loan.move_to(usable_device(setup.device))
            super().__init__(model, setup, self._loan.changeable.values())
            self.touched.append(self.weights)  # a teacher may not have been frozen
            self._loan.anchor()
            for name, tensor in self._loan.changeable.items():
                tensor.data.copy_(start.get(name, tensor).data)
            self._undo = undo.pop_all()
        self._given = [part.to("cpu", copy=True) for part in (self.weights, *self.statistics)]
        # The largest gradient so far, and how many outliers have just come in a row.
        # They share a tensor with the figures, since each tensor costs a broadcast.
        self._notes = self.weights.new_zeros(2 + MOST_FIGURES)
        self._outliers, self._figures = self._notes[:2], Figures(self._notes[2:])
        self.touched.append(self._figures.values)  # so only a kept step's last batch shows

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._undo, super().in_use():
            yield

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        self._untrained, kept = False, store != NO_SLOT
        self._buffer[store[kept]] = samples[kept]
        self._filled[store[kept]] = True

    def batch(self, slots: Ints, key: int) -> np.ndarray:
        """Each pass unpacks tensors of its own, since a loss may overwrite them."""
        return self._buffer[slots]

    @torch.enable_grad()  # also when it is scored, since a loss may take gradients itself
    def loss(self, batch: np.ndarray) -> Tensor:
        if isinstance(self._form, RaggedForm):  # within the pass, so that its draws are seeded
            inputs = map_arrays(self._place, self._form.unpack(batch))
        else:
            inputs = self._form.unpack(batch, self.to_device)
        loss, others = split_loss(self._criterion(self.model, inputs))
        self._figures.note(others)
        return loss

    @contextmanager
    def result(self) -> Iterator[None]:
        filled = np.flatnonzero(self._filled)

        @torch.no_grad()
        def loss_of_batch(key: int) -> float:
            slots = np.random.default_rng(key).choice(filled, self._batch_size, replace=False)
            with self._pass(key), self.autocast():
                return self.loss(self.batch(slots, key)).item()

        with self._statistics_kept(), super().result():
            if self._averages_all and len(filled) >= self._batch_size:
                estimate_statistics(self.model, loss_of_batch, self._statistics_kept)
            yield

    def is_untrained(self) -> bool:
        return self._untrained

    def gauges(self) -> dict[str, float]:
        return super().gauges() | self._figures.curves()

    def evaluate(self, batches: Batches, first_key: int) -> Totals:
        """Of the loss's entries and of the metrics. Changes nothing."""

        def call(function: Callable[[Any, Any], Any], batch: Any, key: int) -> Any:
            with self._statistics_kept(), self._pass(key), self.autocast():
                return copied(function(self.model, map_arrays(self._place, copied(batch))))

        with ExitStack() as undo:
            undo.enter_context(self.result())
            undo.callback(self._loan.rejoin)  # a pass that fails has not
            undo.callback(self.model.zero_grad)
            undo.enter_context(_in_eval_mode(self.model, self._criterion))
            loan = Loan(nn.Module(), dict(self._metrics))
            undo.callback(loan.give_back)
            loan.move_to(self.device)
            return measure(call, self._criterion, self._metrics, batches, first_key)

    def loss_ceiling(self, updates: Updates, index: int) -> float:
        """A user's loss has no known unit, so it is held against the model as it was given."""
        parts = [self.weights, *self.statistics]
        present = [part.clone() for part in parts]
        overwrite(parts, self._given)
        loss = self.score(updates, index)
        overwrite(parts, present)
        return loss + CEILING_FACTOR * abs(loss)

    def stepped_state(self) -> list[Any]:
        return [*super().stepped_state(), self._notes]

    def state(self) -> Arrays:
        saved = {tensor.data_ptr() for tensor in saved_tensors(self.model).values()}
        held = {
            HELD + name: tensor.numpy(force=True).copy()
            for name, tensor in self._loan.changeable.items()
            if tensor.data_ptr() not in saved
        }
        return super().state() | held | {"outliers": self._outliers.numpy(force=True).copy()}

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self._untrained = False
        load_held(self.model, self._criterion, state)
        self._outliers.copy_(torch.as_tensor(state.get("outliers", 0)))

    def continue_from(self, state: Arrays) -> None:
        """The loss keeps its own values: the new run may have another."""
        super().continue_from(state)
        load_held(self.model, None, state)

    def read_slots(self, slots: Ints) -> Arrays:
        return self._form.to_arrays(self._buffer[slots])

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        self._buffer[slots] = self._form.from_arrays(contents)
        self._filled[slots] = True

    def _place(self, part: Any) -> Any:
        """A part of a collated batch, on the device and with floats like the weights'."""
        if isinstance(part, np.ndarray):
            if part.dtype.kind not in "biufc":
                return part
            part = torch.from_numpy(part.copy())
        options: dict[str, Any] = {}
        if isinstance(part, Tensor | PackedSequence):
            floats = part.data.is_floating_point()
            options["dtype"] = self.weights.dtype if floats else part.data.dtype
            options["non_blocking"] = self.device.type == "cuda"
        return part.to(self.device, **options)

    def _descend(self) -> None:
        """One wild sample must not ruin the model, so a gradient far above all before it is cut
        down to their size. If such gradients keep coming, the data has changed, and they pass."""
        largest, streak = self._outliers
        norm, bound = self.gradient.norm(), largest * 2**streak
        wild = (norm > OUTLIER_FACTOR * bound) & (largest > 0)
        self.gradient *= torch.where(wild, bound / norm, 1)
        largest.copy_(torch.where(wild, largest, torch.maximum(largest, norm)))
        streak.add_(1).mul_(wild)
        super()._descend()

    @contextmanager
    def _pass(self, key: int) -> Iterator[None]:
        """A user's loss may also draw from NumPy's generator, or Python's."""
        with super()._pass(key), python_seeded(key):
            yield
        self._loan.rejoin()


@contextmanager
def _in_eval_mode(*holders: Any) -> Iterator[None]:
    roots = [holder for holder in holders if isinstance(holder, nn.Module)]
    modes = {module: module.training for root in roots for module in root.modules()}
    try:
        for root in roots:
            root.eval()
        yield
    finally:
        for root in roots:
            root.train(modes[root])  # a module may do more there than set its flag
        for module, training in modes.items():
            module.training = training


def load_held(model: nn.Module, loss: Loss | None, state: Arrays) -> None:
    """Set the tensors outside the model's state dict, as far as `state` has them."""
    for name, place in find_places(model, loss).items():
        tensor, saved = place.read().data, state.get(HELD + name)
        if saved is not None and saved.shape == tensor.shape:
            value = torch.from_numpy(saved).to(tensor)
            if not torch.equal(tensor, value):  # a constant may be read-only, or an expanded view
                tensor.copy_(value)
