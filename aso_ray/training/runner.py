"""A whole run: check the input, place the replicas, and see the training through failures."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from typing import Any

from aso_ray.cluster.placement import Spawn, place
from aso_ray.config import Config, load_config
from aso_ray.config.comparing import inherit, require_resumable, settle
from aso_ray.config.sources import Overrides
from aso_ray.core.errors import InputError, RunError
from aso_ray.core.files import DISK_FULL
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.machine import require_memory
from aso_ray.core.objects import AnyPath
from aso_ray.core.population import ReplicaLost
from aso_ray.core.settings import any_path
from aso_ray.methods.base import Method, MethodSetup
from aso_ray.store.checkpoints import Checkpoint, CheckpointReader, saved_samples, saved_states
from aso_ray.store.folder import RunFolder
from aso_ray.store.mirror import working_folder
from aso_ray.streams.base import Stream
from aso_ray.training.progress import Progress
from aso_ray.training.saved import SavedRun
from aso_ray.training.session import Session, too_short
from aso_ray.training.signals import deferred_stop
from aso_ray.workloads import find_workload
from aso_ray.workloads.base import Workload

log = logging.getLogger(__name__)

# Actors lost in a row without a new checkpoint, after which the fault is not theirs.
MOST_LOSSES = 5


def run(
    config: Config,
    out: str | AnyPath,
    *,
    resume: bool = False,
    progress: bool = False,
    workload: Workload | None = None,
) -> dict[str, Any]:
    """Train as `config` says, write the run folder `out`, and return its summary.

    With `resume`, the run that is already there goes on with the samples that it has not seen.
    `workload` stands in for the one that the config names.
    """
    with working_folder(any_path(out, "--out")) as folder, _causes_named(folder):
        fresh = not folder.holds_run
        if not fresh and not resume:
            raise InputError(
                f"{folder.home} already holds a run. Choose another --out, or continue it with "
                "--resume"
            )
        if not fresh:
            earlier = load_config(folder.config)
            config = settle(inherit(config, earlier), earlier)
            require_resumable(earlier, config, folder.home)
        saved, parent = CheckpointReader(folder.checkpoints), None
        if saved.load() is None:
            config, parent = with_parent(config)
        try:
            workload = workload or build_workload(config, saved.load() or parent)
            _train(config, folder, saved, parent, workload, Progress(progress))
        except InputError:
            if fresh and not saved_samples(folder.checkpoints) and not folder.predictions.exists():
                folder.discard()
            raise
        return folder.read_summary()


def resume(
    out: str | AnyPath, overrides: Overrides = (), *, progress: bool = False
) -> dict[str, Any]:
    """Continue the run in the folder `out`, finished or not, with what it has not seen."""
    folder = RunFolder(any_path(out, "DIR"))
    if not folder.config.is_file():
        raise InputError(f"{out}: no run to resume here (it has no {folder.config.name})")
    return run(load_config(folder.config, overrides), out, resume=True, progress=progress)


def with_parent(config: Config) -> tuple[Config, Checkpoint | None]:
    """The config with what it inherits from the run that `--from` names, and that run's model."""
    if config.task.from_path is None:
        return config, None
    parent = SavedRun(config.task.from_path, config.task.workload)
    config = inherit(config, parent.config)
    parent.require_same(config, find_workload(config.task.workload).state_sections)
    return config, parent.checkpoint


def build_workload(config: Config, earlier: Checkpoint | None = None) -> Workload:
    kind = find_workload(config.task.workload)
    return kind(config.task, earlier.notes["position"] if earlier else None)


def learner_setup(config: Config, workload: Workload, method: Method) -> LearnerSetup:
    return LearnerSetup(
        config.task.optim.rule(workload.default_rate, method.adagrad, method.orthogonal),
        method.slots,
        bf16=config.task.precision == "bf16",
        auto_rate=method.setup.auto_rate,
        average_steps=method.average_steps if method.setup.averaged else 0,
        contests=method.width > 1,
    )


def build_method(config: Config, workload: Workload) -> Method:
    task = config.task
    plain_steps = task.optim.name == "sgd" and not task.optim.momentum
    auto = task.optim.rate == "auto"
    setup = MethodSetup(
        task.batch_size,
        task.seed,
        workload.smallest_batch,
        plain_steps,
        auto,
        auto or bool(task.optim.average),
        workload.could_forget,
    )
    method = config.training.method.build(setup)
    asked = {"optim.rate=auto": auto, "optim.average": task.optim.average}
    for key, given in (asked | {"method.replicas": method.replicas > 1}).items():
        if given and not workload.raceable:
            raise InputError(f"{key}: is for video and your own model, not for {task.workload}")
    if auto and not method.races:
        raise InputError("optim.rate=auto: needs method.name=aso_long. Choose it, or give a number")
    require_memory(method.slots, workload.sample_bytes)
    return method


@contextmanager
def placed(config: Config, workload: Workload, fresh: bool) -> Iterator[tuple[Config, Spawn]]:
    """A new run may share its steps among all the actors that it gets. Its config then says so,
    and gives the same weights on any other number."""

    def shared_among(actors: int) -> Config:
        method = config.training.method.shared_among(actors if fresh and workload.raceable else 1)
        return replace(config, training=config.training.model_copy(update={"method": method}))

    method = build_method(config, workload)
    setup = learner_setup(config, workload, method)
    with place(
        config.training.cluster, workload, setup, lambda n: build_method(shared_among(n), workload)
    ) as (actors, spawn):
        yield shared_among(actors), spawn


def _train(
    config: Config,
    folder: RunFolder,
    saved: CheckpointReader,
    parent: Checkpoint | None,
    workload: Workload,
    progress: Progress,
) -> None:
    method = build_method(config, workload)
    with ExitStack() as stack:
        stream = _open_stream(workload, method, saved, stack)
        if saved.load() is None:
            _require_one_step(config, workload, method, stream)
        elif folder.finished and not _has_more(config, stream, saved_samples(saved.folder)):
            log.info("%s has finished, and there are no new samples", folder.home)
            # What came may have been passed over, and counted.
            summary = folder.read_summary()
            if news := {n: it for n, it in stream.facts().items() if it and it != summary.get(n)}:
                folder.write_summary(summary | news)
            return
        config, spawn = stack.enter_context(placed(config, workload, saved.load() is None))
        folder.write_config(config.to_dict())
        losses, newest = 0, saved_states(folder.checkpoints)[-1:]
        while True:
            method = build_method(config, workload)
            try:
                with spawn(losses > 0) as population, deferred_stop() as stop, progress.shown():
                    session = Session(
                        config, folder, saved, workload, stream, method, population, stop
                    )
                    if session.run(progress, None if saved.load() else parent):
                        return
                log.info("There is room again for the actors that were lost")
            except ReplicaLost as lost:
                before, newest = newest, saved_states(folder.checkpoints)[-1:]
                losses = losses + 1 if newest == before else 1
                if losses >= MOST_LOSSES:
                    raise RunError(
                        f"{lost}, {losses} times in a row. It may be short of memory, or slower "
                        "than cluster.hang_seconds"
                    ) from lost
                log.warning("Going back to the last checkpoint: %s", lost)
            saved = CheckpointReader(folder.checkpoints)
            if stream.repeatable:
                stream.close()
                stream = _open_stream(workload, method, saved, stack)


def _open_stream(
    workload: Workload, method: Method, saved: CheckpointReader, stack: ExitStack
) -> Stream:
    stream = workload.open_shuffled() if method.shuffled else workload.open_stream()
    stack.callback(stream.close)
    if (checkpoint := saved.load()) is not None:
        stream.seek(checkpoint.notes["position"])
    return stream


def _has_more(config: Config, stream: Stream, seen: int) -> bool:
    if config.task.max_samples is not None and seen >= config.task.max_samples:
        return False
    return stream.live or stream.ready() > 0


def _require_one_step(config: Config, workload: Workload, method: Method, stream: Stream) -> None:
    """Refuse a short stream before Ray starts. A length may be an estimate, so it is checked."""
    needed, length = method.intake(1, 1), config.task.max_samples
    if not stream.live and stream.length is not None and stream.length < needed:
        with closing(workload.open_stream()) as trial:
            found = 0
            while found < needed and (count := len(trial.read(needed - found))):
                found += count
        length = min(found, length or needed)
    if length is not None and length < needed:
        raise InputError(too_short(length, method, stream))


@contextmanager
def _causes_named(folder: RunFolder) -> Iterator[None]:
    """Failures of the machine, said in terms of what the user can change."""
    try:
        yield
    except OSError as error:
        if error.errno not in DISK_FULL:
            raise
        raise RunError(
            f"{folder.path}: the disk is full ({error.strerror}). Free some space. {_left(folder)}"
        ) from error
    except RuntimeError as error:
        # By name, since the driver need not import torch.
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise RunError(
            "the GPU is out of memory. Lower batch_size or the samples' size, shrink the buffer, "
            f"or raise cluster.gpus_per_actor. {_left(folder)}"
        ) from error


def _left(folder: RunFolder) -> str:
    if not saved_states(folder.checkpoints):
        return "No checkpoint had been written yet"
    return f"The last checkpoint is whole. Continue with: {folder.resume_command}"
