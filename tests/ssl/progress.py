"""Building an objective, and telling whether a video run learned anything."""

from contextlib import closing

import numpy as np

import aso_ray
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Updates
from aso_ray.core.rules import Rule
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.ssl.models import build_backbone
from aso_ray.workloads.ssl.workload import SslWorkload

# One frame of each clip: on near copies, a method without a memory learns nothing that lasts.
UNRELATED_FRAMES = ["data.generated=50", "data.stride=48"]


def objective(*overrides, size=32):
    config = aso_ray.load_config(
        "video", ["data.generated=1", "model.name=resnet18", *overrides]
    ).task
    return config.loss.build(*build_backbone(config.model.name, size), config.model)


def losses_before_and_after(run):
    """On the run's own frames, on the CPU. BatchNorm takes each batch's statistics, so unmoved
    weights give the same loss twice."""
    saved = SavedRun(run, "ssl")
    task = saved.config.task
    workload = SslWorkload(task)
    with closing(workload.open_stream()) as stream:
        frames = stream.read(task.max_samples or stream.length)
    learner = workload.learner_factory()(LearnerSetup(Rule(0), len(frames)))
    learner.ingest(frames, np.arange(len(frames)))
    batches = np.random.default_rng(0).integers(len(frames), size=(12, task.batch_size))
    updates = Updates.plain(batches, np.arange(len(batches)))

    def loss():
        with learner.in_use():
            return np.mean([learner.score(updates, index) for index in range(len(batches))])

    before = loss()
    learner.continue_from(saved.checkpoint.parts["learner"])
    return before, loss()
