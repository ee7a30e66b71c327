"""The user's own model, loss and samples, from Python or from a file that a config names."""

import copy
import runpy
from collections.abc import Callable, Iterable, Sized
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aso_ray.errors import InputError
from aso_ray.plan import NO_SLOT, Arrays, Ints
from aso_ray.settings import Settings, UserPath
from aso_ray.streams.base import Position, Stream
from aso_ray.workloads.base import Ask, Workload, WorkloadConfig
from aso_ray.workloads.custom.samples import IterableStream, SampleForm, peek
from aso_ray.workloads.learner import Learner, LearnerSetup
from aso_ray.workloads.torch_learner import TorchLearner

Loss = Callable[[Any, Any], Tensor]
MOST_RECORDS = 2000


class Task(NamedTuple):
    model: nn.Module
    loss: Loss
    """Takes the model and a batch, which is nested like a sample, and returns the mean loss."""
    samples: Iterable[Any]


class CodeConfig(Settings):
    path: UserPath | None = None
    """A Python file. Running the config runs it."""
    function: str = "task"
    """Its function that returns (model, loss, samples)."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """Keyword arguments for that function."""


class CustomConfig(WorkloadConfig):
    code: CodeConfig = CodeConfig()


class CustomWorkload(Workload):
    config_type = CustomConfig
    config: CustomConfig
    default_rate = 1e-2
    uses_gpu = True
    smallest_batch = 2  # BatchNorm needs two

    def __init__(
        self, config: CustomConfig, earlier: Position | None = None, task: Task | None = None
    ) -> None:
        super().__init__(config)
        self._given = task
        self._task = task or self._task_from_file()
        if not any(parameter.requires_grad for parameter in self._task.model.parameters()):
            raise InputError("the model has no parameter to train")
        first, samples = peek(self._task.samples)
        self._unread: Iterable[Any] | None = samples
        self._form = SampleForm(first)
        self.sample_bytes = self._form.dtype.itemsize

    def open_stream(self) -> Stream:
        source = self._task.samples
        if self._unread is None and self._given is None:
            source = self._task_from_file().samples
        elif self._unread is None and iter(source) is source:
            raise InputError("an actor was lost, and an iterator cannot be rewound: resume the run")
        samples, self._unread = self._unread or source, None
        length = len(source) if isinstance(source, Sized) else None
        return IterableStream(iter(samples), self._form, length)

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        return partial(CustomLearner, self._task.model, self._task.loss, self._form)

    def samples_per_record(self, length: int | None) -> int:
        batch_size = self.config.batch_size
        return batch_size * min(max((length or 0) // batch_size // MOST_RECORDS, 1), 100)

    def summarize(self, ask: Ask, evaluations: list[dict[str, float]]) -> dict[str, Any]:
        return {}

    def _task_from_file(self) -> Task:
        code = self.config.code
        if code.path is None:
            raise InputError("code.path: needs a value. To go on with `fit`, pass it resume=True")
        if not code.path.is_file():
            raise InputError(f"code.path: {code.path} is not a file")
        # Run rather than imported, so that its classes travel whole to nodes that lack the file.
        names = runpy.run_path(str(code.path))
        if not callable(names.get(code.function)):
            raise InputError(f"code.function: {code.path} has no function {code.function!r}")
        torch.manual_seed(self.config.seed)
        return Task(*names[code.function](**code.options))


class CustomLearner(TorchLearner):
    def __init__(self, model: nn.Module, loss: Loss, form: SampleForm, setup: LearnerSetup) -> None:
        super().__init__(copy.deepcopy(model), setup)
        self._criterion, self._form = loss, form
        self._buffer = np.zeros(setup.slots, form.dtype)

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        kept = store != NO_SLOT
        self._buffer[store[kept]] = samples[kept]

    def batch(self, slots: Ints, key: int) -> Any:
        return self._form.unpack(self._buffer[slots], self.to_device)

    def loss(self, batch: Any) -> Tensor:
        return self._criterion(self.model, batch).mean()

    def read_slots(self, slots: Ints) -> Arrays:
        return {name: self._buffer[name][slots] for name in self._form.dtype.names or ()}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        for name, values in contents.items():
            self._buffer[name][slots] = values
