"""Training a module of the user's own from Python."""

from pathlib import Path
from typing import Any

from torch import nn

from aso_ray.config.sources import Overrides, load_config
from aso_ray.core.errors import InputError
from aso_ray.core.settings import any_path
from aso_ray.store.checkpoints import CheckpointReader, saved_states
from aso_ray.store.folder import RunFolder
from aso_ray.training.runner import run
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.custom.figures import Metrics
from aso_ray.workloads.custom.learner import Loss, load_held
from aso_ray.workloads.custom.ragged import Collate
from aso_ray.workloads.custom.sources import Source, own_collate
from aso_ray.workloads.custom.workload import CustomConfig, CustomWorkload, Task
from aso_ray.workloads.torch_learner import load_model


def fit(
    model: nn.Module,
    loss: Loss,
    samples: Source,
    out: str | Path,
    overrides: Overrides = (),
    *,
    heldout: Source | None = None,
    metrics: Metrics | None = None,
    collate: Collate | None = None,
    resume: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Train `model` in one pass over `samples`, and return the summary of the run folder `out`.

    `loss(model, batch)` gives a batch's mean loss, or a dict that has it under "loss". `samples`
    and `heldout` are iterables, Datasets or DataLoaders. The loss and each of the `metrics`, which
    are called like it, are averaged over `heldout`. `collate` makes a batch of a list of samples,
    which may then differ in shape.

    `overrides` change the `custom` preset, such as {"method.name": "aso", "cluster.actors": 2}. The
    model ends with the trained weights. After a failure or a stop it has those of the last
    checkpoint, or else those that it came with.
    """
    config = load_config("custom", overrides)
    assert isinstance(config.task, CustomConfig)
    checkpoints = RunFolder(any_path(out, "out")).checkpoints
    # Only a loader with its own `collate_fn` can be read in two ways.
    last = CheckpointReader(checkpoints).load() if resume and own_collate(samples) else None
    task = Task(model, loss, samples, heldout, metrics, collate)
    workload = CustomWorkload(config.task, last.notes["position"] if last else None, task)
    earlier = saved_states(checkpoints)
    try:
        summary = run(config, out, resume=resume, progress=progress, workload=workload)
    except BaseException as error:
        saved = saved_states(checkpoints)
        # A folder that was refused holds the checkpoints of some other run.
        if saved and (saved != earlier or (resume and not isinstance(error, InputError))):
            load_weights(model, out, loss)
        raise
    load_weights(model, out, loss)
    return summary


def load_weights(model: nn.Module, run: str | Path, loss: Loss | None = None) -> None:
    """Give `model`, and any tensors of `loss`, the values that a `custom` run has reached."""
    state = SavedRun(run, "custom").checkpoint.parts["learner"]
    load_model(model, state)
    load_held(model, loss, state)
