"""A replica of the user's own model and loss."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Ints, Updates
from aso_ray.workloads.custom.samples import SampleForm
from aso_ray.workloads.custom.tensors import Loan, find_places
from aso_ray.workloads.torch_learner import TorchLearner, overwrite, saved_tensors
from aso_ray.workloads.torch_state import usable_device

Loss = Callable[[Any, Any], Tensor]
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
        form: SampleForm,
        setup: LearnerSetup,
    ) -> None:
        self._criterion, self._form = loss, form
        self._buffer = np.zeros(setup.slots, form.dtype)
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
        self._outliers = self.weights.new_zeros(2)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._undo, super().in_use():
            yield

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        kept = store != NO_SLOT
        self._buffer[store[kept]] = samples[kept]

    def batch(self, slots: Ints, key: int) -> np.ndarray:
        """Each pass unpacks tensors of its own, since a loss may overwrite them."""
        return self._buffer[slots]

    @torch.enable_grad()  # also when it is scored, since a loss may take gradients itself
    def loss(self, batch: np.ndarray) -> Tensor:
        return self._criterion(self.model, self._form.unpack(batch, self.to_device)).mean()

    def loss_ceiling(self, updates: Updates, index: int) -> float:
        """A user's loss has no known unit, so it is held against the model as it was given."""
        parts = [self.weights, *self.statistics]
        present = [part.clone() for part in parts]
        overwrite(parts, self._given)
        loss = self.score(updates, index)
        overwrite(parts, present)
        return loss + CEILING_FACTOR * abs(loss)

    def stepped_state(self) -> list[Any]:
        return [*super().stepped_state(), self._outliers]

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
        load_held(self.model, self._criterion, state)
        self._outliers.copy_(torch.as_tensor(state.get("outliers", 0)))

    def continue_from(self, state: Arrays) -> None:
        """The loss keeps its own values: the new run may have another."""
        super().continue_from(state)
        load_held(self.model, None, state)

    def read_slots(self, slots: Ints) -> Arrays:
        return {name: self._buffer[name][slots] for name in self._form.dtype.names or ()}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        for name, values in contents.items():
            self._buffer[name][slots] = values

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
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            stack.callback(np.random.set_state, np.random.get_state())
            stack.enter_context(super()._pass(key))
            random.seed(key)
            np.random.seed(key % 2**32)
            yield
        self._loan.rejoin()


def load_held(model: nn.Module, loss: Loss | None, state: Arrays) -> None:
    """Set the tensors outside the model's state dict, as far as `state` has them."""
    for name, place in find_places(model, loss).items():
        tensor, saved = place.read().data, state.get(HELD + name)
        if saved is not None and saved.shape == tensor.shape:
            value = torch.from_numpy(saved).to(tensor)
            if not torch.equal(tensor, value):  # a constant may be read-only, or an expanded view
                tensor.copy_(value)
