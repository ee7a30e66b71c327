"""A whole run: check the input, place the replicas, and see the training through failures."""

import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from aso_ray.cluster.placement import place
from aso_ray.config import Config, load_config
from aso_ray.config.sources import Overrides
from aso_ray.errors import InputError, RunError
from aso_ray.machine import require_memory
from aso_ray.methods.base import Method, MethodSetup
from aso_ray.population import ReplicaLost
from aso_ray.results.saved import SavedRun
from aso_ray.runs.checkpoints import saved_states
from aso_ray.runs.folder import RunFolder, claim
from aso_ray.runs.progress import Progress
from aso_ray.session import Session, too_short
from aso_ray.settings import identity, without_secrets
from aso_ray.signals import deferred_stop
from aso_ray.streams.base import Stream
from aso_ray.workloads import find_workload
from aso_ray.workloads.base import Workload
from aso_ray.workloads.learner import LearnerSetup

log = logging.getLogger(__name__)

# Actors lost in a row without a new checkpoint, after which the fault is not theirs.
MOST_LOSSES = 5


def run(
    config: Config,
    out: str | Path,
    *,
    resume: bool = False,
    progress: bool = False,
    workload: Workload | None = None,
) -> dict[str, Any]:
    """Train as `config` says, write the run folder `out`, and return its summary.

    With `resume`, a run of the same config that is already there is continued. `workload`
    stands in for the one that the config names.
    """
    folder = RunFolder(Path(out))
    if resume and folder.finished:
        _require_same_run(config, folder)
        return folder.read_summary()
    workload = workload or build_workload(config)
    with claim(folder.path), _causes_named(folder):
        fresh = not folder.holds_run
        if not fresh and not resume:
            raise InputError(
                f"{folder.path} already holds a run. Choose another --out, or continue it with "
                "--resume"
            )
        if not fresh:
            _require_same_run(config, folder)
        try:
            summary = _train(config, folder, workload, Progress(progress))
        except InputError:
            if fresh and not saved_states(folder.checkpoints):
                folder.discard()
            raise
        folder.write_summary(summary)
        return folder.read_summary()


def resume(out: str | Path, overrides: Overrides = (), *, progress: bool = False) -> dict[str, Any]:
    """Continue the run in the folder `out`. Overrides may change `cluster` and `checkpoint`."""
    folder = RunFolder(Path(out))
    if not folder.config.is_file():
        raise InputError(f"{out}: no run to resume here (it has no {folder.config.name})")
    return run(load_config(folder.config, overrides), out, resume=True, progress=progress)


def build_workload(config: Config) -> Workload:
    kind, task = find_workload(config.task.workload), config.task
    if task.from_path is None:
        return kind(task)
    earlier = SavedRun(task.from_path, task.workload)
    earlier.require_same(config, kind.state_sections)
    return kind(task, earlier.checkpoint.notes["position"])


def learner_setup(config: Config, workload: Workload, method: Method) -> LearnerSetup:
    rule = config.task.optim.rule(workload.default_rate, method.adagrad, method.orthogonal)
    return LearnerSetup(rule, method.slots)


def build_method(config: Config, workload: Workload) -> Method:
    task = config.task
    plain_steps = task.optim.name == "sgd" and not task.optim.momentum
    method = config.training.method.build(
        MethodSetup(task.batch_size, task.seed, workload.smallest_batch, plain_steps)
    )
    require_memory(method.slots, workload.sample_bytes)
    return method


def _train(
    config: Config, folder: RunFolder, workload: Workload, progress: Progress
) -> dict[str, Any]:
    method = build_method(config, workload)
    setup = learner_setup(config, workload, method)

    with ExitStack() as stack:
        stream = stack.enter_context(closing(_open_stream(workload, method)))
        _require_one_step(config, workload, method, stream)
        spawn = stack.enter_context(place(config.training.cluster, workload, setup, method))
        folder.write_config(config.to_dict())
        losses, newest = 0, saved_states(folder.checkpoints)[-1:]
        while True:
            try:
                with spawn(losses > 0) as population, deferred_stop() as stop, progress.shown():
                    session = Session(config, folder, workload, stream, method, population, stop)
                    return session.run(progress)
            except ReplicaLost as lost:
                before, newest = newest, saved_states(folder.checkpoints)[-1:]
                losses = losses + 1 if newest == before else 1
                if losses >= MOST_LOSSES:
                    raise RunError(
                        f"{lost}, {losses} times in a row. It may be short of memory, or slower "
                        "than cluster.hang_seconds"
                    ) from lost
                log.warning("Going back to the last checkpoint: %s", lost)
            method = build_method(config, workload)
            if not stream.live:
                stream.close()
                stream = stack.enter_context(closing(_open_stream(workload, method)))


def _require_one_step(config: Config, workload: Workload, method: Method, stream: Stream) -> None:
    """Refuse a short stream before Ray starts. A length may be an estimate, so it is checked."""
    needed, length = method.intake(1, 1), config.task.max_samples
    if not stream.live and stream.length is not None and stream.length < needed:
        with closing(workload.open_stream()) as trial:
            length = min(len(trial.read(needed)), length or needed)
    if length is not None and length < needed:
        raise InputError(too_short(length, method))


def _open_stream(workload: Workload, method: Method) -> Stream:
    return workload.open_shuffled() if method.shuffled else workload.open_stream()


def _require_same_run(config: Config, folder: RunFolder) -> None:
    saved, given = identity(load_config(folder.config).to_dict()), identity(config.to_dict())
    for key in saved | given:
        if saved.get(key) != given.get(key):
            old, new = (without_secrets(str(side.get(key))) for side in (saved, given))
            raise InputError(f"{folder.path} holds another run: its {key} is {old}, not {new}")


@contextmanager
def _causes_named(folder: RunFolder) -> Iterator[None]:
    """Failures of the machine, said in terms of what the user can change."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(
            f"the disk is full ({error.strerror}). The last checkpoint is whole: free some space, "
            f"then run: {folder.resume_command}"
        ) from error
    except RuntimeError as error:
        # By name, since the driver need not import torch.
        if type(error).__name__ != "OutOfMemoryError":
            raise
        raise RunError(
            "the GPU is out of memory. Lower batch_size or augment.size, shrink the buffer, or "
            "raise cluster.gpus_per_actor. The last checkpoint is whole"
        ) from error
