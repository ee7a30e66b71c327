"""The user's own model, loss and samples, from Python or from a file that a config names."""

import itertools
import runpy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.settings import Settings, UserPath
from aso_ray.streams.base import Position, Stream
from aso_ray.workloads.base import Workload, WorkloadConfig
from aso_ray.workloads.custom.learner import CustomLearner, Loss
from aso_ray.workloads.custom.samples import (
    IterableStream,
    SampleForm,
    count_samples,
    peek,
    single_samples,
)
from aso_ray.workloads.custom.tensors import find_places
from aso_ray.workloads.torch_learner import training_dtype
from aso_ray.workloads.torch_state import seeded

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
        self._task, samples = self._start()
        model = self._task.model
        _require_trainable(model)
        first, unread = peek(samples)
        self._unread: Iterator[Any] | None = unread
        double = training_dtype(model) == torch.float64
        self._form = SampleForm(first, np.float64 if double else np.float32)
        self.sample_bytes = self._form.dtype.itemsize

    def open_stream(self) -> Stream:
        if self._unread is None and self._given and isinstance(self._given.samples, Iterator):
            raise InputError("an actor was lost, and an iterator cannot be rewound: resume the run")
        samples, self._unread = self._unread or self._start()[1], None
        return IterableStream(samples, self._form, count_samples(self._task.samples))

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        model, loss, _ = self._task
        # An actor imports a module's globals afresh, and would give them values of its own.
        start = {name: place.read() for name, place in find_places(model, loss).items()}
        return partial(CustomLearner, model, loss, start, self._form)

    def samples_per_record(self, length: int | None) -> int:
        batch_size = self.config.batch_size
        return batch_size * min(max((length or 0) // batch_size // MOST_RECORDS, 1), 100)

    def _start(self) -> tuple[Task, Iterator[Any]]:
        if self._given is not None:
            return self._given, single_samples(self._given.samples)
        with seeded(self.config.seed):
            task = self._task_from_file()
            return task, _drawn_from(torch.get_rng_state(), single_samples(task.samples))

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
        torch.default_generator.manual_seed(self.config.seed)  # the file may have seeded it too
        return Task(*names[code.function](**code.options))


def _require_trainable(model: nn.Module) -> None:
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if nn.parameter.is_lazy(tensor):
            raise InputError(
                f"the model's {name} has no shape yet: call the model on a batch first"
            )
        if tensor.requires_grad and tensor.is_complex():
            raise InputError(f"the model's {name} is complex: hold it as torch.view_as_real does")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError("the model has no parameter to train")


def _drawn_from(state: Tensor, samples: Iterator[Any]) -> Iterator[Any]:
    """Samples that are made as they are read go on with a generator state of their own."""
    while True:
        with seeded(0):
            torch.set_rng_state(state)
            ahead = list(itertools.islice(samples, 1))
            state = torch.get_rng_state()
        if not ahead:
            return
        yield ahead[0]
