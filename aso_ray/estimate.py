"""Sizing a run up before it starts, by taking a few of its steps and writing nothing."""

import sys
import time
from contextlib import closing
from typing import Any

from aso_ray.cluster.placement import place
from aso_ray.config import Config
from aso_ray.errors import InputError
from aso_ray.runner import build_method, build_workload, learner_setup, with_parent
from aso_ray.session import expected_length, too_short
from aso_ray.signals import Stop
from aso_ray.trainer import Trainer

TRIAL_SECONDS = 3
FEED_SECONDS = 30


def dry_run(config: Config) -> dict[str, Any]:
    """The stream's length, the buffer's size, and the training time on the run's own actors."""
    config, parent = with_parent(config)
    workload = build_workload(config, parent)
    method = build_method(config, workload)
    setup = learner_setup(config, workload, method)
    with (
        closing(workload.open_stream()) as stream,
        place(config.training.cluster, workload, setup, method) as spawn,
        spawn(False) as population,
    ):
        length = expected_length(config, stream)
        trainer = Trainer(
            stream, method, population, config.task.max_samples or sys.maxsize, Stop()
        )
        began, first = time.perf_counter(), 0
        _advance(trainer, 1, 1)
        if not method.steps and not stream.live:
            raise InputError(too_short(method.seen, method))
        if not trainer.ended:  # the first step is slower than the rest
            began, first = time.perf_counter(), method.seen
        while not trainer.ended and time.perf_counter() - began < TRIAL_SECONDS:
            until = method.seen + workload.samples_per_record(length)
            _advance(trainer, until, sys.maxsize)
        rate = (method.seen - first) / (time.perf_counter() - began)
    return {
        "samples": length or "unknown",
        "buffer_samples": method.slots,
        "buffer_megabytes_per_actor": method.slots * workload.sample_bytes / 1e6,
        "samples_per_second": rate,
        "estimated_train_minutes": length / rate / 60 if length and rate else "unknown",
        **stream.facts(),
    }


def _advance(trainer: Trainer, samples: int, steps: int) -> None:
    trainer.settle(trainer.advance(samples, steps, time.monotonic() + FEED_SECONDS))
    if trainer.stop.failure is not None:
        raise trainer.stop.failure
