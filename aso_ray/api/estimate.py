"""Sizing a run up before it starts, by taking a few of its steps and writing nothing."""

import sys
import time
from contextlib import closing
from typing import Any

from aso_ray.config import Config
from aso_ray.core.errors import InputError
from aso_ray.training.intake import Intake
from aso_ray.training.loop import Goal, train
from aso_ray.training.runner import build_method, build_workload, placed, with_parent
from aso_ray.training.session import expected_length, too_short
from aso_ray.training.signals import Stop

TRIAL_SECONDS = 3
FEED_SECONDS = 30


def dry_run(config: Config) -> dict[str, Any]:
    """The stream's length, the buffer's size, and the training time on the run's own actors."""
    config, parent = with_parent(config)
    workload = build_workload(config, parent)
    with (
        closing(workload.open_stream()) as stream,
        placed(config, workload, fresh=True) as (config, spawn),
        spawn(False) as population,
    ):
        method = build_method(config, workload)
        length = expected_length(config, stream)
        stop = Stop()
        intake = Intake(stream, config.task.max_samples, 0, stop)

        def advance(samples: int, steps: int) -> None:
            goal = Goal(samples, steps, time.monotonic() + FEED_SECONDS)
            for _, step in list(train(intake, method, population, goal)):
                step.outcome()
            if stop.failure is not None:
                raise stop.failure

        began, first = time.perf_counter(), 0
        advance(1, 1)
        if not method.steps and not stream.live:
            raise InputError(too_short(method.seen, method, stream))
        if not intake.ended:  # the first step is slower than the rest
            began, first = time.perf_counter(), method.seen
        while not intake.ended and time.perf_counter() - began < TRIAL_SECONDS:
            advance(method.seen + workload.samples_per_record(length), sys.maxsize)
        rate = (method.seen - first) / (time.perf_counter() - began)
    return {
        "samples": length or "unknown",
        "buffer_samples": method.slots,
        "buffer_megabytes_per_actor": method.slots * workload.sample_bytes / 1e6,
        "samples_per_second": rate,
        "estimated_train_minutes": length / rate / 60 if length and rate else "unknown",
        **stream.facts(),
    }
