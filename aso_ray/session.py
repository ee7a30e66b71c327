"""One stretch of a run, from its last checkpoint until it ends, is stopped, or loses an actor."""

import hashlib
import logging
import math
import sys
import time
from contextlib import closing
from functools import partial
from typing import Any

from aso_ray.config import Config
from aso_ray.divergence import DivergenceCheck
from aso_ray.errors import InputError, RunError, RunStopped
from aso_ray.methods.base import Method
from aso_ray.plan import Arrays
from aso_ray.population import Population, ReplicaLost
from aso_ray.recorder import Recorder
from aso_ray.runs.checkpoints import Checkpoint, CheckpointReader, CheckpointWriter
from aso_ray.runs.folder import RunFolder
from aso_ray.runs.metrics import MetricsWriter
from aso_ray.runs.predictions import PredictionLog
from aso_ray.runs.progress import Progress
from aso_ray.signals import Stop
from aso_ray.streams.base import Stream
from aso_ray.trainer import Trainer
from aso_ray.workloads.base import Workload

log = logging.getLogger(__name__)

CHECKPOINT_SHARE = 0.02
# A slow feed gets a line of metrics this often, and is saved once it has been silent so long.
LIVE_SECONDS = 5
NOTHING_YET: dict[str, Any] = {
    "written": {"metrics": 0, "predictions": 0, "predicted_rows": 0},
    "evaluations": [],
    "marks_passed": 0,
    "train_seconds": 0.0,
    "checkpoint_seconds": 0.0,
    "failed_steps": 0,
    "failed_in_a_row": 0,
}


class Session:
    """Surrounds the trainer with what a run keeps: metrics, evaluations and checkpoints."""

    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        saved: CheckpointReader,
        workload: Workload,
        stream: Stream,
        method: Method,
        population: Population,
        stop: Stop,
    ) -> None:
        """`stream` stands at the position of the `saved` checkpoint, if there is one."""
        self.folder = folder
        self.workload = workload
        self.stream = stream
        self.method = method
        self.population = population
        self.stop = stop
        self.schedule = config.training.checkpoint
        self.length = expected_length(config, stream)
        self.store = CheckpointWriter(
            saved, method.slots, workload.sample_bytes, self.schedule.keep
        )
        if (checkpoint := saved.load()) is not None:
            method.load_state(checkpoint.parts["method"])
            population.tell("load_state", checkpoint.parts["learner"])
            for slots, contents in saved.buffer():
                population.tell("write_slots", slots, contents)
        method.warm_up()

        notes = checkpoint.notes if checkpoint else NOTHING_YET
        self.evaluations: list[dict[str, float]] = list(notes["evaluations"])
        self.marks_passed = notes["marks_passed"]
        self.checkpoint_seconds = notes["checkpoint_seconds"]
        self._saved_samples = method.seen
        self._save_at = time.monotonic() + self.schedule.every_seconds

        written = notes["written"]
        self.metrics = MetricsWriter(folder.metrics, folder.tensorboard, written["metrics"])
        self.predictions = PredictionLog(
            folder.predictions,
            written["predictions"],
            written["predicted_rows"],
            stream.live,
            stop.fail,
        )
        limit = config.task.max_samples or sys.maxsize
        self.trainer = Trainer(stream, method, population, limit, stop)
        self.trainer.divergence = DivergenceCheck(notes["failed_steps"], notes["failed_in_a_row"])
        if transcribe := workload.transcriber(stream, population.ask):
            self.trainer.after_ingest = lambda samples: self.predictions.write(
                transcribe(samples, self.predictions.rows), len(samples)
            )
        self.recorder = Recorder(self.trainer, self.metrics, notes["train_seconds"])

    def run(self, progress: Progress, parent: Checkpoint | None) -> None:
        """Train to the end of the stream, and write the summary."""
        with closing(self.metrics), closing(self.predictions):
            if parent is not None:  # saved at once, so that the parent is never needed again
                self.population.tell("continue_from", parent.parts["learner"])
                self._save()
            self._evaluate_if_due(progress)
            while not self.trainer.ended and not self._stopped:
                self._train_and_keep(progress)
                self._evaluate_if_due(progress)
            self._end(progress)

    @property
    def _stopped(self) -> bool:
        draining = self.stream.live and not self.stop.overdue and self.stream.wait(0)
        return self.stop.requested and not draining

    def _train_and_keep(self, progress: Progress) -> None:
        method, before = self.method, self.method.seen
        record_due = _next_multiple(method.seen, self.workload.samples_per_record(self.length))
        step_due = _next_multiple(method.steps, self.schedule.every_steps or sys.maxsize)
        unsaved = method.seen > self._saved_samples
        save_due = self._save_at if unsaved and not self.trainer.divergence.exploding else math.inf
        tally = self.recorder.train(
            record_due, step_due, min(time.monotonic() + LIVE_SECONDS, save_due)
        )
        self.store.mark_filled(tally.filled_slots())
        if method.seen > before:  # a finished run that goes on is not finished any more
            self.folder.summary.unlink(missing_ok=True)
        silent = self.stream.live and method.seen == before
        if method.steps >= step_due or time.monotonic() >= self._save_at or silent:
            self._save_if_sound()
        progress.update(method.seen, self.length, self.recorder.loss)

    def _end(self, progress: Progress) -> None:
        """Save first, whatever the reason. A feed has no end but a stop, so that is one too."""
        method, stop = self.method, self.stop
        if not method.steps and isinstance(stop.failure, InputError):
            raise stop.failure
        if not method.steps and self.trainer.ended:
            raise InputError(too_short(method.seen, method))
        self._save_if_sound()
        self.trainer.divergence.require_sound(method.steps, ending=True)
        ended = self.trainer.ended or (self.stream.live and method.steps > 0)
        if ended and stop.failure is None:
            self._evaluate(self.workload.evaluations, progress)
        saved = f"{method.seen:,} samples are saved. Continue with: {self.folder.resume_command}"
        if isinstance(stop.failure, InputError | RunError):
            raise type(stop.failure)(f"{stop.failure}. {saved}") from stop.failure
        if stop.failure is not None:
            stop.failure.add_note(saved)
            raise stop.failure
        if ended:
            self.folder.write_summary(self._summary())
        if not self.trainer.ended and not (ended and stop.by_hand):
            raise RunStopped(f"stopped. {saved}")
        if not self.trainer.ended:
            log.info("Stopped. %s", saved)

    def _evaluate_if_due(self, progress: Progress) -> None:
        """At 0% and at each even mark. The last one waits for the stream's real end, whatever its
        length was said to be."""
        marks = self.workload.evaluations
        mark = min(marks * self.method.seen // (self.length or sys.maxsize), marks - 1)
        if mark >= self.marks_passed and not self.trainer.ended and not self.stop.requested:
            self._evaluate(mark, progress)

    def _evaluate(self, mark: int, progress: Progress) -> None:
        if not self.workload.evaluations:
            return
        with self.recorder.paused(), progress.phase("evaluating"):
            try:
                results = self.workload.evaluate(self.population.ask)
            except ReplicaLost:
                raise
            except Exception as error:  # it works on a copy, so the model is whole
                self.stop.fail(error)
                return
        self.evaluations.append(results)
        self.marks_passed = mark + 1
        scalars = {f"eval/{name}": value for name, value in results.items()}
        scalars["eval/stream_share"] = mark / self.workload.evaluations
        self.metrics.write(self.method.seen, self.method.steps, scalars, {})

    def _save_if_sound(self) -> None:
        with self.recorder.paused():
            if self.method.seen > self._saved_samples and not self.trainer.divergence.exploding:
                self._save()

    def _save(self) -> None:
        began = time.monotonic()
        parts = {"learner": self.population.ask("state"), "method": self.method.state()}
        notes = {
            "position": self.stream.position(),
            "written": {
                "metrics": self.metrics.size,
                "predictions": self.predictions.size,
                "predicted_rows": self.predictions.rows,
            },
            "evaluations": self.evaluations,
            "marks_passed": self.marks_passed,
            "train_seconds": self.recorder.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "failed_steps": self.trainer.divergence.failed_steps,
            "failed_in_a_row": self.trainer.divergence.streak,
        }
        self.predictions.sync()
        read_slots = partial(self.population.ask, "read_slots")
        self.store.save(self.method.seen, Checkpoint(parts, notes), read_slots)
        cost = time.monotonic() - began
        self.checkpoint_seconds += cost
        self._saved_samples = self.method.seen
        self._save_at = time.monotonic() + max(self.schedule.every_seconds, cost / CHECKPOINT_SHARE)

    def _summary(self) -> dict[str, Any]:
        return {
            "samples": self.method.seen,
            "steps": self.method.steps,
            "train_seconds": self.recorder.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "weights_sha256": weights_sha256(self.population.ask("state")),
            "buffer_samples": self.method.held,
            "failed_steps": self.trainer.divergence.failed_steps,
            **self.stream.facts(),
            **self.workload.summarize(self.population.ask, self.evaluations),
        }


def expected_length(config: Config, stream: Stream) -> int | None:
    return min(filter(None, [config.task.max_samples, stream.length]), default=None)


def weights_sha256(state: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        if name.startswith("weights"):
            digest.update(state[name].tobytes())
    return digest.hexdigest()


def too_short(length: int, method: Method) -> str:
    needed = method.seen + method.intake(1, 1)
    return (
        f"the stream has {length:,} samples, fewer than the {needed:,} of one step. "
        "Check data.path and max_samples, or lower batch_size"
    )


def _next_multiple(value: int, step: int) -> int:
    return (value // step + 1) * step
