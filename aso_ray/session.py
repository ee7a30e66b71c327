"""One stretch of a run, from its last checkpoint until it ends, is stopped, or loses an actor."""

import hashlib
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from aso_ray.config import Config
from aso_ray.errors import InputError, RunStopped
from aso_ray.methods.base import Method
from aso_ray.plan import Arrays
from aso_ray.population import Population
from aso_ray.runs.checkpoints import Checkpoint, CheckpointStore
from aso_ray.runs.folder import RunFolder
from aso_ray.runs.metrics import MetricsWriter
from aso_ray.runs.progress import Progress
from aso_ray.streams.base import Stream
from aso_ray.trainer import Trainer
from aso_ray.workloads.base import Workload

CHECKPOINT_SHARE = 0.02


class Session:
    """Surrounds the trainer with what a run keeps: metrics, evaluations and checkpoints."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        workload: Workload,
        stream: Stream,
        method: Method,
        population: Population,
    ) -> None:
        self.folder = folder
        self.workload = workload
        self.stream = stream
        self.method = method
        self.population = population
        self.schedule = config.training.checkpoint
        limit = config.task.max_samples
        self.trainer = Trainer(stream, method, population, limit or sys.maxsize)
        self.length = min(filter(None, [limit, stream.length]), default=None)
        self.store = CheckpointStore(
            folder.checkpoints, method.slots, workload.sample_bytes, self.schedule.keep
        )
        self.evaluations: list[dict[str, float]] = []
        self.marks_passed = 0
        self.train_seconds = 0.0
        self.checkpoint_seconds = 0.0
        self._save_at = time.monotonic() + self.schedule.every_seconds

    def run(self, progress: Progress, stop_requested: Callable[[], bool]) -> dict[str, Any]:
        """Train to the end of the stream and return the summary."""
        metrics_bytes = self._restore()
        metrics = MetricsWriter(self.folder.metrics, self.folder.tensorboard, metrics_bytes)
        with closing(metrics) as self.metrics:
            self._evaluate_if_due(progress)
            while not self.trainer.ended:
                loss = self._train_one_record()
                progress.update(self.method.seen, self.length, loss)
                if stop_requested():
                    self._save()
                    raise RunStopped(
                        f"stopped after {self.method.seen:,} samples, and saved. "
                        f"Continue with: {self.folder.resume_command}"
                    )
                if self._checkpoint_due():
                    self._save()
                self._evaluate_if_due(progress)
        return self._summary()

    def _train_one_record(self) -> float | None:
        began, method = time.perf_counter(), self.method
        seen, steps = method.seen, method.steps
        tally = self.trainer.advance(
            _next_multiple(seen, self.workload.samples_per_record(self.length)),
            _next_multiple(steps, self.schedule.every_steps or sys.maxsize),
        )
        if self.trainer.ended and method.steps == 0:
            raise InputError(too_short(method.seen, method))
        self.store.mark_filled(tally.filled_slots())
        scalars = tally.scalars()
        if method.seen > seen:
            scalars |= self.population.ask("gauges")
            tally.lap("exchange")
            elapsed = time.perf_counter() - began
            scalars["time/samples_per_second"] = (method.seen - seen) / elapsed
            for phase, seconds in tally.seconds.items():
                scalars[f"time/{phase}_ms"] = 1000 * seconds / max(method.steps - steps, 1)
            self.metrics.write(method.seen, method.steps, scalars, tally.kappa_counts())
        self.train_seconds += time.perf_counter() - began
        return scalars.get("train/loss")

    def _evaluate_if_due(self, progress: Progress) -> None:
        """At 0%, at each even mark, and at the stream's real end, whatever its length was said
        to be."""
        marks = self.workload.evaluations
        if self.trainer.ended:
            mark = marks
        else:
            mark = min(marks * self.method.seen // (self.length or sys.maxsize), marks - 1)
        if not marks or mark < self.marks_passed:
            return
        with progress.phase("evaluating"):
            results = self.workload.evaluate(self.population.ask)
        self.evaluations.append(results)
        self.marks_passed = mark + 1
        scalars = {f"eval/{name}": value for name, value in results.items()}
        scalars["eval/stream_share"] = mark / marks
        self.metrics.write(self.method.seen, self.method.steps, scalars, {})

    def _checkpoint_due(self) -> bool:
        every_steps = self.schedule.every_steps
        on_step = every_steps is not None and self.method.steps % every_steps == 0
        return self.trainer.ended or on_step or time.monotonic() >= self._save_at

    def _save(self) -> None:
        began = time.monotonic()
        parts = {
            "learner": self.population.ask("state"),
            "method": self.method.state(),
            "trainer": self.trainer.state(),
        }
        notes = {
            "position": self.stream.position(),
            "metrics_bytes": self.metrics.size,
            "evaluations": self.evaluations,
            "marks_passed": self.marks_passed,
            "train_seconds": self.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
        }
        read_slots = partial(self.population.ask, "read_slots")
        self.store.save(self.method.seen, Checkpoint(parts, notes), read_slots)
        cost = time.monotonic() - began
        self.checkpoint_seconds += cost
        self._save_at = time.monotonic() + max(self.schedule.every_seconds, cost / CHECKPOINT_SHARE)

    def _restore(self) -> int:
        """Go back to the newest checkpoint, if any. Returns how much of the metrics it covers."""
        checkpoint = self.store.load()
        if checkpoint is None:
            return 0
        parts, notes = checkpoint
        self.stream.seek(notes["position"])
        self.method.load_state(parts["method"])
        self.trainer.load_state(parts["trainer"])
        self.population.tell("load_state", parts["learner"])
        for slots, contents in self.store.buffer():
            self.population.tell("write_slots", slots, contents)
        self.evaluations, self.marks_passed = notes["evaluations"], notes["marks_passed"]
        self.train_seconds = notes["train_seconds"]
        self.checkpoint_seconds = notes["checkpoint_seconds"]
        return notes["metrics_bytes"]

    def _summary(self) -> dict[str, Any]:
        return {
            "samples": self.method.seen,
            "steps": self.method.steps,
            "train_seconds": self.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "weights_sha256": weights_sha256(self.population.ask("state")),
            "buffer_samples": self.method.held,
            "failed_steps": self.trainer.failed_steps,
            **self.stream.facts(),
            **self.workload.summarize(self.population.ask, self.evaluations),
        }


def weights_sha256(state: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        if name.startswith("weights"):
            digest.update(state[name].tobytes())
    return digest.hexdigest()


def too_short(length: int, method: Method) -> str:
    return (
        f"the stream has {length:,} samples, fewer than the {method.intake(1, 1):,} of one step. "
        "Check data.path and max_samples, or lower batch_size"
    )


def _next_multiple(value: int, step: int) -> int:
    return (value // step + 1) * step
