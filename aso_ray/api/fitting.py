"""Training a module of the user's own from Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from aso_ray.config.sources import Overrides, load_config
from aso_ray.core.errors import InputError
from aso_ray.store.checkpoints import saved_states
from aso_ray.store.folder import RunFolder
from aso_ray.training.runner import run
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.custom.learner import Loss, load_held
from aso_ray.workloads.custom.workload import CustomConfig, CustomWorkload, Task
from aso_ray.workloads.torch_learner import load_model


def fit(
    model: nn.Module,
    loss: Loss,
    samples: Iterable[Any],
    out: str | Path,
    overrides: Overrides = (),
    *,
    resume: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """Train `model` in one pass over `samples`, and return the summary of the run folder `out`.

    `loss(model, batch)` gives a batch's mean loss. `overrides` change the `custom` preset, such as
    {"method.name": "aso", "cluster.actors": 2}. The model ends with the trained weights. After a
    failure or a stop it has those of the last checkpoint, or else those that it came with.
    """
    config = load_config("custom", overrides)
    assert isinstance(config.task, CustomConfig)
    workload = CustomWorkload(config.task, task=Task(model, loss, samples))
    checkpoints = RunFolder(Path(out)).checkpoints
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
