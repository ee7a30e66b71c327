"""A learner around any torch module, with all that a step changes kept in flat tensors."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numba
import torch
from torch import Tensor, nn

from aso_ray.errors import InputError
from aso_ray.machine import keep_freed_memory
from aso_ray.optim.rules import TOTALS, descend
from aso_ray.plan import Arrays, Ints, Updates
from aso_ray.workloads.learner import Learner, LearnerSetup, Team

# Each tensor starts on a cache line, as it would in memory of its own.
ALIGNMENT = 16
CACHED_WEIGHTS = 2**16


class TorchLearner(Learner):
    """Subclasses hold the buffer, and say how slots become a batch and a batch a loss.

    On a GPU the passes run in bf16, and each step or attempt waits for the device once.
    """

    def __init__(self, model: nn.Module, setup: LearnerSetup) -> None:
        configure_torch(setup.threads)
        self.device = torch.device(setup.device)
        self.model = model.to(self.device).train()
        self.rule = setup.rule

        parameters: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
        self.weights = _gather(parameters, torch.float32, self.device)
        self.gradient = torch.zeros_like(self.weights)
        for parameter in parameters:
            parameter.grad = self.gradient.as_strided(
                parameter.shape, parameter.stride(), parameter.storage_offset()
            )
        self.moments = self.weights.new_zeros(self.rule.moment_count, len(self.weights))
        self.totals = self.weights.new_zeros(TOTALS, dtype=torch.float64)
        # A CPU makes all of a step's passes over one piece while that is in its cache.
        cached = self.rule.piecewise and self.device.type == "cpu"
        piece = CACHED_WEIGHTS * setup.threads if cached else len(self.weights)
        flat = self.weights, self.gradient, self.moments
        self._pieces = list(zip(*(each.split(piece, dim=-1) for each in flat), strict=True))
        # BatchNorm's running statistics and the like, one flat tensor for each type.
        buffers = list(model.buffers())
        self.statistics = [
            _gather([each for each in buffers if each.dtype == dtype], dtype, self.device)
            for dtype in dict.fromkeys(each.dtype for each in buffers)
        ]

    @abstractmethod
    def batch(self, slots: Ints, key: int) -> Any:
        """The model's input for some slots, with all of its randomness drawn from `key`."""

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The mean loss of a batch."""

    def step(self, updates: Updates, index: int) -> float:
        before = [part.clone() for part in self.statistics]
        if self.team is None or len(list(updates.terms(index))) == 1:
            loss = self._backward(updates, index)[0].item()
        else:
            loss = self._backward_together(updates, index, self.team).item()
        if math.isfinite(loss):
            self._descend()
        else:
            _overwrite(self.statistics, before)
        return loss

    def score(self, updates: Updates, index: int) -> float:
        return self._score(self._last_batch(updates, index), int(updates.keys[index])).item()

    def attempt(self, updates: Updates, index: int, judge: Updates | None) -> tuple[float, float]:
        loss, batch = self._backward(updates, index)
        self._descend()
        if judge is None:
            score = self._score(batch, int(updates.keys[index]))
        else:
            score = self._score(self._last_batch(judge, 0), int(judge.keys[0]))
        before, after = torch.stack([loss, score]).tolist()
        return before, after if math.isfinite(before) else math.nan

    def stepped_state(self) -> list[Any]:
        return [self.weights, self.moments.view(-1), self.totals, *self.statistics]

    def state(self) -> Arrays:
        return {name: part.cpu().numpy().copy() for name, part in self._named_state().items()}

    def load_state(self, state: Arrays) -> None:
        for name, part in self._named_state().items():
            part.copy_(torch.from_numpy(state[name]))

    def continue_from(self, state: Arrays) -> None:
        """The model alone: the new run may have another optimiser."""
        try:
            self.model.load_state_dict(model_weights(state))
        except RuntimeError as error:
            raise InputError(f"from_path: that run has another model: {error}") from None

    def to_device(self, array: Any) -> Tensor:
        """Copy a NumPy array over without making the host wait."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor

    def autocast(self) -> torch.autocast:
        on_gpu = self.device.type == "cuda"
        enabled = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled)

    def _named_state(self) -> dict[str, Tensor]:
        """The model's tensors go by their own names, so a checkpoint outlives this layout."""
        model = {f"weights.{name}": part for name, part in self.model.state_dict().items()}
        return model | {"moments": self.moments, "totals": self.totals}

    def _backward(self, updates: Updates, index: int) -> tuple[Tensor, Any]:
        """Fill the gradient. Returns the last batch's loss, NaN if the gradient is bad, and that
        batch, which alone moves the statistics."""
        key, (*others, last) = int(updates.keys[index]), updates.terms(index)
        self.gradient.zero_()
        for weight, slots in others:
            with self._statistics_kept():
                self._add_gradient(weight, slots, key)
        loss, batch = self._add_gradient(*last, key)
        return loss + 0 * self.gradient.sum(), batch

    def _backward_together(self, updates: Updates, index: int, team: Team) -> Tensor:
        """As `_backward`, with batch i on replica i mod n. The gradients are summed in the batches'
        order, which an all-reduce would not promise, so the bits are those of one replica."""
        key, terms = int(updates.keys[index]), list(updates.terms(index))
        loss, own = self.weights.new_zeros(()), {}
        for place in range(team.rank, len(terms), team.size):
            self.gradient.zero_()
            with self._statistics_kept() if place < len(terms) - 1 else nullcontext():
                loss, _ = self._add_gradient(*terms[place], key)
            own[place] = self.gradient.clone()
        self.gradient.zero_()
        for place in range(len(terms)):
            part = own.pop(place) if place in own else torch.empty_like(self.gradient)
            team.broadcast([part], place % team.size)
            self.gradient += part
        team.broadcast([loss, *self.statistics], (len(terms) - 1) % team.size)
        return loss + 0 * self.gradient.sum()

    def _add_gradient(self, weight: float, slots: Ints, key: int) -> tuple[Tensor, Any]:
        batch = self.batch(slots, key)
        with self._pass(key):
            loss = self.loss(batch)
        (loss if weight == 1 else weight * loss).backward()
        return loss.detach().float(), batch

    def _descend(self) -> None:
        for weights, gradient, moments in self._pieces:
            descend(self.rule, weights, gradient, moments, self.totals)

    @torch.no_grad()
    def _score(self, batch: Any, key: int) -> Tensor:
        """With BatchNorm's batch statistics, as in training, but leaving no trace in it."""
        with self._statistics_kept(), self._pass(key):
            return self.loss(batch).float()

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        before = [part.clone() for part in self.statistics]
        yield
        _overwrite(self.statistics, before)

    def _last_batch(self, updates: Updates, index: int) -> Any:
        *_, (_, slots) = updates.terms(index)
        return self.batch(slots, int(updates.keys[index]))

    @contextmanager
    def _pass(self, key: int) -> Iterator[None]:
        """Dropout and its kin draw from the update's key too."""
        if self.device.type == "cuda":
            torch.cuda.manual_seed(key)
        torch.default_generator.manual_seed(key)
        with self.autocast():
            yield


def model_weights(state: Arrays) -> dict[str, Tensor]:
    """The module's state dict, out of a learner's state."""
    named = (name.partition(".") for name in state)
    return {
        key: torch.from_numpy(state[f"weights.{key}"])
        for head, _, key in named
        if head == "weights"
    }


def configure_torch(threads: int) -> None:
    # In this order: both may use one OpenMP library, which Numba resets when it starts.
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    torch.set_num_threads(threads)
    torch.backends.cudnn.benchmark = True
    keep_freed_memory()


def _gather(tensors: list[Tensor], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Move tensors into one flat tensor and leave them as views of it, each in its own layout."""
    sizes = [-(-tensor.numel() // ALIGNMENT) * ALIGNMENT for tensor in tensors]
    flat = torch.zeros(sum(sizes), dtype=dtype, device=device)
    offset = 0
    for tensor, size in zip(tensors, sizes, strict=True):
        view = flat.as_strided(tensor.shape, torch.empty_like(tensor).stride(), offset)
        tensor.data = view.copy_(tensor.data)
        offset += size
    return flat


def _overwrite(parts: list[Tensor], values: list[Tensor]) -> None:
    for part, value in zip(parts, values, strict=True):
        part.copy_(value)
