"""Training a module of the user's own from Python."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import nn

from aso_ray.config.sources import Overrides, load_config
from aso_ray.results.saved import SavedRun
from aso_ray.runner import run
from aso_ray.workloads.custom.workload import CustomConfig, CustomWorkload, Loss, Task
from aso_ray.workloads.torch_learner import model_weights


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
    {"method.name": "aso", "cluster.actors": 2}. The model ends with the trained weights.
    """
    config = load_config("custom", overrides)
    assert isinstance(config.task, CustomConfig)
    workload = CustomWorkload(config.task, task=Task(model, loss, samples))
    summary = run(config, out, resume=resume, progress=progress, workload=workload)
    load_weights(model, out)
    return summary


def load_weights(model: nn.Module, run: str | Path) -> None:
    """Give `model` the weights that a run of the `custom` workload has reached."""
    model.load_state_dict(model_weights(SavedRun(run, "custom").checkpoint.parts["learner"]))
