"""A learner around any torch module, with all that a step changes kept in flat tensors."""

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup, Team
from aso_ray.core.plan import Arrays, Floats, Ints, Updates
from aso_ray.core.rules import TOTALS, descend
from aso_ray.workloads.auto_rate import JUDGE_LEAN, SECOND_DECAY, AutoRate
from aso_ray.workloads.torch_state import computes_in_bf16, seeded, torch_settings, usable_device
from aso_ray.workloads.weight_average import WeightAverage

# Each tensor starts on a cache line, as it would in memory of its own.
ALIGNMENT = 16
CACHED_WEIGHTS = 2**16


class TorchLearner(Learner):
    """Subclasses hold the buffer, and say how slots become a batch and a batch a loss.

    On a GPU, each step or attempt waits for the device once.
    """

    def __init__(self, model: nn.Module, setup: LearnerSetup, held: Iterable[Tensor] = ()) -> None:
        """`held` are the tensors that a pass may change besides the model's registered ones."""
        self.device = usable_device(setup.device)
        self.model, self.rule, self.threads = model, setup.rule, setup.threads
        on_gpu = self.device.type == "cuda"
        self._bf16 = setup.bf16 and computes_in_bf16(self.device)

        self._trained: list[Tensor] = [each for each in model.parameters() if each.requires_grad]
        self.weights = _gather(self._trained, training_dtype(model), self.device)
        self.gradient = torch.zeros_like(self.weights)
        self._gradients = [
            self.gradient.as_strided(each.shape, each.stride(), each.storage_offset())
            for each in self._trained
        ]
        self._used = np.zeros(len(self._trained), bool)
        """The parameters that have a part in the present gradient."""
        self.moments = self.weights.new_zeros(self.rule.moment_count, len(self.weights))
        self.totals = self.weights.new_zeros(TOTALS, dtype=torch.float64)
        # A CPU makes all of a step's passes over one piece while that is in its cache.
        cached = self.rule.piecewise and not on_gpu
        piece = CACHED_WEIGHTS * setup.threads if cached else len(self.weights)
        flat = self.weights, self.gradient, self.moments
        self._pieces = list(zip(*(each.split(piece, dim=-1) for each in flat), strict=True))
        # BatchNorm's running statistics, a teacher and the like, one flat tensor for each type.
        trained = set(self._trained)
        every = dict.fromkeys([*model.buffers(), *model.parameters(), *held])
        others = [each for each in every if each not in trained and each.layout == torch.strided]
        self.statistics = [
            _gather([each for each in others if each.dtype == dtype], dtype, self.device)
            for dtype in dict.fromkeys(each.dtype for each in others)
        ]
        self.touched = list(self.statistics)
        """What a pass through the model may change."""
        self._auto = AutoRate() if setup.auto_rate else None
        if self._auto:
            self.rule = self.rule._replace(second_decay=SECOND_DECAY)
        steps = setup.average_steps
        self._average = WeightAverage(self.weights, steps) if steps else None

    def in_use(self) -> AbstractContextManager[None]:
        return torch_settings(self.threads)

    @abstractmethod
    def batch(self, slots: Ints, key: int) -> Any:
        """The model's input for some slots, with all of its randomness drawn from `key`."""

    @abstractmethod
    def loss(self, batch: Any) -> Tensor:
        """The mean loss of a batch."""

    def step(self, updates: Updates, index: int) -> float:
        before = [part.clone() for part in self.touched]
        loss = (
            self._sound_gradient(updates, index, before)
            if self._auto
            else self._gradient(updates, index).item()
        )
        if math.isfinite(loss):
            self._descend()
        else:
            overwrite(self.touched, before)
        return loss

    def score(self, updates: Updates, index: int) -> float:
        return self._score(self._last_batch(updates, index), int(updates.keys[index])).item()

    def attempt(self, updates: Updates, index: int, judge: Updates | None) -> tuple[float, float]:
        if self._auto:
            return super().attempt(updates, index, judge)
        loss, batch = self._backward(updates, index)
        self._descend()
        if judge is None:
            score = self._score(batch, int(updates.keys[index]))
        else:
            score = self._score(self._last_batch(judge, 0), int(judge.keys[0]))
        before, after = torch.stack([loss, score]).tolist()
        return before, after if math.isfinite(before) else math.nan

    def judge(self, judge: Updates) -> Floats:
        with self._weights_averaged(JUDGE_LEAN):
            return super().judge(judge)

    def result(self) -> AbstractContextManager[None]:
        """Within the block, the model is the one that the run would end with."""
        return self._weights_averaged()

    def gauges(self) -> dict[str, float]:
        return {"optim/rate": self.gain * self.base_rate()}

    def base_rate(self) -> float:
        return self._auto.scale if self._auto else self.rule.rate

    def averaged_state(self) -> list[Any]:
        return [self.weights, self.moments.view(-1), *self._tuning_state().values()]

    def stepped_state(self) -> list[Any]:
        return [*self.averaged_state(), self.totals, *self.statistics]

    def state(self) -> Arrays:
        with self.result():
            state = _copied(self._named_state())
        return (
            state | _copied(self._tuning_state() | self._last_state()) if self._average else state
        )

    def load_state(self, state: Arrays) -> None:
        """An average may be asked for, or given up, in the middle of a run."""
        for name, part in self._named_state().items():
            part.copy_(torch.from_numpy(state[name]))
        for name, part in (self._tuning_state() | self._last_state()).items():
            if name in state:
                torch.as_tensor(part).copy_(torch.from_numpy(state[name]))

    def continue_from(self, state: Arrays) -> None:
        """The model alone: the new run may have another optimiser."""
        try:
            load_model(self.model, state)
        except RuntimeError as error:
            raise InputError(f"from_path: that run has another model: {error}") from None

    def to_device(self, array: Any) -> Tensor:
        """Copy a NumPy array over without making the host wait."""
        tensor = torch.from_numpy(array)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, self._bf16)

    def _named_state(self) -> dict[str, Tensor]:
        """The model's tensors go by their own names, so a checkpoint outlives this layout."""
        model = {f"weights.{name}": part for name, part in saved_tensors(self.model).items()}
        return model | {"moments": self.moments, "totals": self.totals}

    def _tuning_state(self) -> dict[str, Any]:
        average, auto = self._average, self._auto
        state = {"average": average.weights, "averaged_steps": average.steps} if average else {}
        return state | ({"auto_rate": auto.state} if auto else {})

    def _last_state(self) -> dict[str, Tensor]:
        """What training goes on from, where the result is an average."""
        return {f"last.{n}": part for n, part in enumerate([self.weights, *self.statistics])}

    def _weights_averaged(self, lean: float = 0) -> AbstractContextManager[None]:
        average = self._average
        return (
            self._weights_from(average.including(self.weights, lean)) if average else nullcontext()
        )

    @contextmanager
    def _weights_from(self, weights: Tensor) -> Iterator[None]:
        present = self.weights.clone()
        self.weights.copy_(weights)
        try:
            yield
        finally:
            self.weights.copy_(present)

    def _gradient(self, updates: Updates, index: int) -> Tensor:
        if self.team is None or len(list(updates.terms(index))) == 1:
            return self._backward(updates, index)[0]
        return self._backward_together(updates, index, self.team)

    def _sound_gradient(self, updates: Updates, index: int, before: list[Tensor]) -> float:
        """Under `auto`. If the last steps did harm, the run first goes back to its average."""
        auto, average = self._auto, self._average
        assert auto and average

        def measure() -> list[float]:
            return torch.stack([self._gradient(updates, index), self.gradient.norm()]).tolist()

        def loss_of_average() -> float:
            with self._weights_from(average.weights):
                return self.score(updates, index)

        loss, norm = measure()
        if auto.went_wrong(loss, loss_of_average):
            overwrite(self.touched, before)
            self.weights.copy_(average.weights)
            self.moments.zero_()
            self.totals.zero_()
            loss, norm = measure()
        if not math.isfinite(loss + norm):
            return math.nan
        if not auto.scale and norm:
            auto.start(self._trained, self.rule.adam, norm)
        auto.clip(self.gradient, norm, loss)
        return loss

    def _backward(self, updates: Updates, index: int) -> tuple[Tensor, Any]:
        """Fill the gradient. Returns the last batch's loss, NaN if the gradient is bad, and that
        batch, which alone moves the statistics."""
        key, (*others, last) = int(updates.keys[index]), updates.terms(index)
        self._zero_gradient()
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
            self._zero_gradient()
            with self._statistics_kept() if place < len(terms) - 1 else nullcontext():
                loss, _ = self._add_gradient(*terms[place], key)
            own[place] = torch.cat([self.gradient, self.to_device(self._used)])
        total = self.gradient.new_zeros(len(self.gradient) + len(self._used))
        for place in range(len(terms)):
            part = own.pop(place) if place in own else torch.empty_like(total)
            team.broadcast([part], place % team.size)
            total += part
        gradient, uses = total.split([len(self.gradient), len(self._used)])
        self.gradient.copy_(gradient)
        self._used = uses.cpu().numpy() > 0
        team.broadcast([loss, *self.touched], (len(terms) - 1) % team.size)
        return loss + 0 * self.gradient.sum()

    def _zero_gradient(self) -> None:
        self.gradient.zero_()
        self._used[:] = False

    @torch.enable_grad()
    def _add_gradient(self, weight: float, slots: Ints, key: int) -> tuple[Tensor, Any]:
        batch = self.batch(slots, key)
        with self._pass(key):
            with self.autocast():
                loss = self.loss(batch)
            (loss if weight == 1 else weight * loss).backward()
        self._collect_gradient()
        return loss.detach().to(self.weights.dtype), batch

    def _collect_gradient(self) -> None:
        """Each `grad` is empty between passes, so a loss that calls `zero_grad` loses nothing."""
        sums, parts = [], []
        for place, parameter in enumerate(self._trained):
            if parameter.grad is not None:
                sums.append(self._gradients[place])
                parts.append(parameter.grad.to_dense())
                self._used[place], parameter.grad = True, None
        if parts:
            torch._foreach_add_(sums, parts)

    def _descend(self) -> None:
        """As in torch's optimisers, a parameter that the loss did not use stays as it is."""
        unused = []
        for place in np.flatnonzero(~self._used):
            view = self._gradients[place]
            span = slice(view.storage_offset(), view.storage_offset() + view.numel())
            unused += [self.weights[span], self.moments[:, span]]
        before = [part.clone() for part in unused]
        if self._average:
            self._average.add(self.weights)
        rule = self.rule._replace(rate=self.gain * self.base_rate())
        for piece, (weights, gradient, moments) in enumerate(self._pieces, start=1):
            totals = self.totals if piece == len(self._pieces) else self.totals.clone()
            descend(rule, weights, gradient, moments, totals)
        overwrite(unused, before)

    @torch.no_grad()
    def _score(self, batch: Any, key: int) -> Tensor:
        """With BatchNorm's batch statistics, as in training, but leaving no trace in it."""
        with self._statistics_kept(), self._pass(key), self.autocast():
            return self.loss(batch).detach().to(self.weights.dtype)

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        before = [part.clone() for part in self.touched]
        try:
            yield
        finally:
            overwrite(self.touched, before)

    def _last_batch(self, updates: Updates, index: int) -> Any:
        *_, (_, slots) = updates.terms(index)
        return self.batch(slots, int(updates.keys[index]))

    def _pass(self, key: int) -> AbstractContextManager[None]:
        """Surrounds each use of the model. Dropout and its kin draw from the update's key too."""
        return seeded(key, self.device)


def training_dtype(model: nn.Module) -> torch.dtype:
    double = all(each.dtype == torch.float64 for each in model.parameters() if each.requires_grad)
    return torch.float64 if double else torch.float32


def saved_tensors(model: nn.Module) -> dict[str, Tensor]:
    """The entries of the module's state dict that training can change."""
    entries = model.state_dict().items()
    return {name: v for name, v in entries if isinstance(v, Tensor) and v.layout == torch.strided}


def load_model(model: nn.Module, state: Arrays) -> None:
    """Give a module the weights in a learner's state."""
    weights = {
        name.removeprefix("weights."): torch.from_numpy(array)
        for name, array in state.items()
        if name.startswith("weights.")
    }
    saved = saved_tensors(model)
    rest = {name: value for name, value in model.state_dict().items() if name not in saved}
    model.load_state_dict(rest | weights)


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


def _copied(parts: dict[str, Any]) -> Arrays:
    return {name: torch.as_tensor(part).cpu().numpy().copy() for name, part in parts.items()}


def overwrite(parts: list[Tensor], values: list[Tensor]) -> None:
    for part, value in zip(parts, values, strict=True):
        part.copy_(value)
