"""The user's own model, loss and samples, from Python or from a file that a config names."""

import itertools
import runpy
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from pydantic import NonNegativeInt
from torch import nn

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.population import Population
from aso_ray.core.settings import Settings, UserPath
from aso_ray.streams.base import Position, Stream
from aso_ray.workloads.base import Reported, Workload, WorkloadConfig
from aso_ray.workloads.custom.figures import HELDOUT, Metrics, heldout_means
from aso_ray.workloads.custom.heldout import Batches, read_heldout
from aso_ray.workloads.custom.learner import CustomLearner, Loss
from aso_ray.workloads.custom.ragged import OVERHEAD_BYTES, Collate, RaggedForm
from aso_ray.workloads.custom.samples import SampleForm
from aso_ray.workloads.custom.seeding import drawn_from, python_seeded
from aso_ray.workloads.custom.sources import (
    Source,
    count_samples,
    is_loader,
    open_source,
    own_collate,
    peek,
    single_samples,
)
from aso_ray.workloads.custom.stream import Form, IterableStream, ShuffledRaggedStream, was_stacked
from aso_ray.workloads.custom.tensors import find_places
from aso_ray.workloads.torch_learner import training_dtype
from aso_ray.workloads.torch_state import seeded

MOST_RECORDS = 2000
BATCHES_IN_A_SHARE = 16


class Task(NamedTuple):
    model: nn.Module
    loss: Loss
    """Takes the model and a batch, which is nested like a sample, and returns the mean loss."""
    samples: Source
    heldout: Source | None = None
    metrics: Metrics | None = None
    collate: Collate | None = None


class CodeConfig(Settings):
    path: UserPath | None = None
    """A Python file. Running the config runs it."""
    function: str = "task"
    """Its function that returns (model, loss, samples), or a dict of these and of `heldout`,
    `metrics` and `collate`."""
    options: dict[str, Any] = {}  # noqa: RUF012
    """Keyword arguments for that function."""


class HeldoutConfig(Settings):
    times: NonNegativeInt = 10
    """Evaluate held-out samples before training and at this many even marks. 0 never evaluates."""


class CustomConfig(WorkloadConfig):
    code: CodeConfig = CodeConfig()
    evaluate: HeldoutConfig = HeldoutConfig()


class CustomWorkload(Workload):
    config_type = CustomConfig
    config: CustomConfig
    reported = Reported(
        measures=("heldout_loss",),
        headlines=("heldout_loss",),
        curves={"eval/heldout_loss": "held-out loss"},
        prefix=HELDOUT,
    )
    default_rate = 1e-2
    uses_gpu = raceable = True
    smallest_batch = 2  # BatchNorm needs two

    def __init__(
        self, config: CustomConfig, earlier: Position | None = None, task: Task | None = None
    ) -> None:
        super().__init__(config)
        self._given = task
        # A run that has taken its loader's batches apart goes on so, since its buffer holds those.
        self._stacked = earlier is not None and config.from_path is None and was_stacked(earlier)
        self._task, samples, collate = self._start()
        double = training_dtype(self._task.model) == torch.float64
        floats = np.float64 if double else np.float32
        self._heldout = self._read_heldout(floats)
        self.evaluations = config.evaluate.times if self._heldout else 0
        first, samples = peek(samples)
        self._form: Form
        if collate is None:
            self._form = SampleForm(first, floats)
            self.sample_bytes = self._form.dtype.itemsize
        else:
            self._form = form = RaggedForm(collate)
            head = [form.keep(sample) for sample in itertools.islice(samples, config.batch_size)]
            form.sealed = True
            self.sample_bytes = sum(map(len, head)) // len(head) + OVERHEAD_BYTES
            samples = itertools.chain(map(form.restore, head), samples)
        self._unread: Iterator[Any] | None = samples

    def open_stream(self) -> Stream:
        if self._unread is None and self._given and isinstance(self._given.samples, Iterator):
            raise InputError("an actor was lost, and an iterator cannot be rewound: resume the run")
        samples, self._unread = self._unread or self._start()[1], None
        return IterableStream(samples, self._form, count_samples(self._task.samples))

    def open_shuffled(self) -> Stream:
        if isinstance(self._form, SampleForm):
            return super().open_shuffled()
        return ShuffledRaggedStream(self.open_stream(), self.config.max_samples, self.config.seed)

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        model, loss = self._task.model, self._task.loss
        # An actor imports a module's globals afresh, and would give them values of its own.
        start = {name: place.read() for name, place in find_places(model, loss).items()}
        metrics, size = self._task.metrics or {}, self.config.batch_size
        return partial(CustomLearner, model, loss, start, self._form, metrics, size)

    def samples_per_record(self, length: int | None) -> int:
        batch_size = self.config.batch_size
        return batch_size * min(max((length or 0) // batch_size // MOST_RECORDS, 1), 100)

    def evaluate(self, population: Population) -> dict[str, float]:
        starts = range(0, len(self._heldout), BATCHES_IN_A_SHARE)
        shares = ((self._heldout[it : it + BATCHES_IN_A_SHARE], it) for it in starts)
        results = heldout_means(list(population.deal(CustomLearner.evaluate, shares)))
        learner = cast(CustomLearner, population.first)
        # Named here, since a run may get its held-out samples only when it is resumed.
        return results | (_as_untrained(results) if learner.is_untrained() else {})

    def summarize(self, learner: Any, evaluations: list[dict[str, float]]) -> dict[str, Any]:
        if not self._heldout:  # any that were saved are of earlier weights
            return {}
        return evaluations[-1] | {
            k: v for k, v in evaluations[0].items() if not k.startswith(HELDOUT)
        }

    def _read_heldout(self, floats: type[np.floating]) -> Batches:
        task, config = self._task, self.config
        if task.heldout is None or not config.evaluate.times:
            return []
        # Apart from the generators that the training samples may be drawn from.
        with seeded(config.seed + 1), python_seeded(config.seed + 1):
            collate = task.collate or own_collate(
                task.heldout if is_loader(task.heldout) else task.samples
            )
            try:
                return read_heldout(task.heldout, collate, config.batch_size, floats)
            except InputError as error:
                raise InputError(f"heldout: {error}") from None

    def _start(self) -> tuple[Task, Iterator[Any], Collate | None]:
        if self._given is not None:
            _check(self._given)
            return self._given, *self._open(self._given)
        with seeded(self.config.seed):
            task = self._task_from_file()
            _check(task)
            samples, collate = self._open(task)
            return task, drawn_from(torch.get_rng_state(), samples), collate

    def _open(self, task: Task) -> tuple[Iterator[Any], Collate | None]:
        if self._stacked and task.collate is None:
            return single_samples(task.samples), None
        return open_source(task.samples, task.collate)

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
        parts = names[code.function](**code.options)
        try:
            return Task(**parts) if isinstance(parts, Mapping) else Task(*parts)
        except TypeError:
            found = list(parts) if isinstance(parts, Mapping) else f"this {type(parts).__name__}"
            raise InputError(
                f"code.function: {code.function} must return (model, loss, samples), or a dict of "
                f"these and of heldout, metrics and collate, not {found}"
            ) from None


def _as_untrained(results: dict[str, float]) -> dict[str, float]:
    return {f"untrained_{name}": value for name, value in results.items()}


def _check(task: Task) -> None:
    _require_trainable(task.model)
    metrics = task.metrics or {}
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise InputError('metrics: expected a dict of functions, as in {"accuracy": accuracy}')
    if "loss" in metrics:
        raise InputError("metrics: the name loss is taken")
    if metrics and task.heldout is None:
        raise InputError(
            "metrics: they are measured on `heldout`, so pass that too. For curves of the "
            "training batches, have the loss return a dict"
        )
    functions = {"loss": task.loss} | {f"metrics[{name!r}]": it for name, it in metrics.items()}
    for name, function in (functions | {"collate": task.collate or list}).items():
        if not callable(function):
            raise InputError(f"{name}: expected a function, not {type(function).__name__}")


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
