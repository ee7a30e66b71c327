"""One stretch of a run, from its last checkpoint until it ends, is stopped, or loses an actor."""

import hashlib
import sys
import time
from contextlib import closing
from functools import partial
from typing import Any

from aso_ray.config import Config
from aso_ray.errors import InputError, RunStopped
from aso_ray.methods.base import Method
from aso_ray.plan import Arrays
from aso_ray.population import Population
from aso_ray.recorder import Recorder
from aso_ray.results.saved import SavedRun
from aso_ray.runs.checkpoints import Checkpoint, CheckpointReader, CheckpointWriter
from aso_ray.runs.folder import RunFolder
from aso_ray.runs.metrics import MetricsWriter
from aso_ray.runs.progress import Progress
from aso_ray.runs.transcript import Transcript
from aso_ray.signals import Stop
from aso_ray.streams.base import Stream
from aso_ray.trainer import Trainer
from aso_ray.workloads.base import Workload

CHECKPOINT_SHARE = 0.02
NOTHING_YET: dict[str, Any] = {"written": {"metrics": 0, "predictions": 0}, "train_seconds": 0.0}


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
        stop: Stop,
    ) -> None:
        self.config = config
        self.folder = folder
        self.workload = workload
        self.stream = stream
        self.method = method
        self.population = population
        self.schedule = config.training.checkpoint
        limit = config.task.max_samples or sys.maxsize
        self.trainer = Trainer(stream, method, population, limit, stop)
        self.length = expected_length(config, stream)
        self.evaluations: list[dict[str, float]] = []
        self.marks_passed = 0
        self.checkpoint_seconds = 0.0
        self._save_at = time.monotonic() + self.schedule.every_seconds

        reader = CheckpointReader(folder.checkpoints)
        checkpoint = reader.load()
        self.store = CheckpointWriter(
            reader, method.slots, workload.sample_bytes, self.schedule.keep
        )
        if checkpoint is not None:
            self._restore(checkpoint, reader)
        elif (task := config.task).from_path is not None:
            earlier = SavedRun(task.from_path, task.workload).checkpoint
            population.tell("continue_from", earlier.parts["learner"])
        method.warm_up()

        notes = checkpoint.notes if checkpoint else NOTHING_YET
        written = notes["written"]
        self.metrics = MetricsWriter(folder.metrics, folder.tensorboard, written["metrics"])
        self.transcript = Transcript(folder.predictions, written["predictions"], stream.live)
        if transcribe := workload.transcriber(stream, population.ask):
            self.trainer.after_ingest = lambda samples: self.transcript.write(
                transcribe(samples, method.seen - len(samples))
            )
        self.recorder = Recorder(self.trainer, self.metrics, notes["train_seconds"])

    def run(self, progress: Progress) -> dict[str, Any]:
        """Train to the end of the stream and return the summary."""
        with closing(self.metrics), closing(self.transcript):
            self._evaluate_if_due(progress)
            while not self.trainer.ended:
                self._train_and_keep(progress)
                self._evaluate_if_due(progress)
        return self._summary()

    def _train_and_keep(self, progress: Progress) -> None:
        method = self.method
        record_due = _next_multiple(method.seen, self.workload.samples_per_record(self.length))
        step_due = _next_multiple(method.steps, self.schedule.every_steps or sys.maxsize)
        tally = self.recorder.train(record_due, step_due)
        if self.trainer.ended and method.steps == 0:
            raise InputError(too_short(method.seen, method))
        self.store.mark_filled(tally.filled_slots())
        stopping = self.trainer.stop.requested
        due = method.steps >= step_due or time.monotonic() >= self._save_at
        if due or stopping or self.trainer.ended:
            with self.recorder.paused():
                self._save()
        progress.update(method.seen, self.length, self.recorder.loss)
        if stopping:
            raise RunStopped(
                f"stopped after {self.method.seen:,} samples, and saved. "
                f"Continue with: {self.folder.resume_command}"
            )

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
        with self.recorder.paused(), progress.phase("evaluating"):
            results = self.workload.evaluate(self.population.ask)
        self.evaluations.append(results)
        self.marks_passed = mark + 1
        scalars = {f"eval/{name}": value for name, value in results.items()}
        scalars["eval/stream_share"] = mark / marks
        self.metrics.write(self.method.seen, self.method.steps, scalars, {})

    def _save(self) -> None:
        began = time.monotonic()
        parts = {
            "learner": self.population.ask("state"),
            "method": self.method.state(),
            "trainer": self.trainer.state(),
        }
        notes = {
            "position": self.stream.position(),
            "written": {"metrics": self.metrics.size, "predictions": self.transcript.size},
            "evaluations": self.evaluations,
            "marks_passed": self.marks_passed,
            "train_seconds": self.recorder.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
        }
        read_slots = partial(self.population.ask, "read_slots")
        self.store.save(self.method.seen, Checkpoint(parts, notes), read_slots)
        cost = time.monotonic() - began
        self.checkpoint_seconds += cost
        self._save_at = time.monotonic() + max(self.schedule.every_seconds, cost / CHECKPOINT_SHARE)

    def _restore(self, checkpoint: Checkpoint, reader: CheckpointReader) -> None:
        parts, notes = checkpoint
        self.stream.seek(notes["position"])
        self.method.load_state(parts["method"])
        self.trainer.load_state(parts["trainer"])
        self.population.tell("load_state", parts["learner"])
        for slots, contents in reader.buffer():
            self.population.tell("write_slots", slots, contents)
        self.evaluations, self.marks_passed = notes["evaluations"], notes["marks_passed"]
        self.checkpoint_seconds = notes["checkpoint_seconds"]

    def _summary(self) -> dict[str, Any]:
        return {
            "samples": self.method.seen,
            "steps": self.method.steps,
            "train_seconds": self.recorder.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "weights_sha256": weights_sha256(self.population.ask("state")),
            "buffer_samples": self.method.held,
            "failed_steps": self.trainer.failed_steps,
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
