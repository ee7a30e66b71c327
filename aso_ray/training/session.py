"""One stretch of a run, from its last checkpoint until it ends, is stopped, or loses an actor."""

import copy
import hashlib
import logging
import math
import sys
import time
from contextlib import closing
from typing import Any

from aso_ray.config import Config
from aso_ray.core.errors import InputError, RunError, RunStopped
from aso_ray.core.plan import Arrays
from aso_ray.core.population import Population, ReplicaLost
from aso_ray.methods.base import Method
from aso_ray.store.checkpoints import Checkpoint, CheckpointReader, CheckpointWriter
from aso_ray.store.folder import RunFolder
from aso_ray.store.metrics import MetricsWriter
from aso_ray.store.predictions import PredictionLog
from aso_ray.streams.base import Stream
from aso_ray.training.divergence import DivergenceCheck
from aso_ray.training.intake import Intake
from aso_ray.training.loop import Goal, train
from aso_ray.training.progress import Progress
from aso_ray.training.recorder import EndLosses, Recorder, Stretch
from aso_ray.training.signals import Stop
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
    "end_losses": [[], []],
}


class Session:
    """Surrounds the loop with what a run keeps: metrics, evaluations and checkpoints."""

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
        self._config = config
        self.store = CheckpointWriter(
            saved, method.slots, workload.sample_bytes, self.schedule.keep
        )
        if (checkpoint := saved.load()) is not None:
            method.load_state(checkpoint.parts["method"])
            population.every.load_state(checkpoint.parts["learner"])
            for slots, contents in saved.buffer():
                population.every.write_slots(slots, contents)
        method.warm_up()

        notes = checkpoint.notes if checkpoint else NOTHING_YET
        self.evaluations: list[dict[str, float]] = list(notes["evaluations"])
        self.marks_passed = notes["marks_passed"]
        self.checkpoint_seconds = notes["checkpoint_seconds"]
        self._saved_samples = method.seen
        self._every_steps = self.schedule.every_steps or sys.maxsize
        self._save_at_step = _next_multiple(method.steps, self._every_steps)
        self._save_at = time.monotonic() + self.schedule.every_seconds

        written = notes["written"]
        self.metrics = MetricsWriter(folder.metrics, folder.tensorboard, written["metrics"])
        self.predictions = PredictionLog(
            folder.predictions,
            written["predictions"],
            written["predicted_rows"],
            stream.live and not stream.repeatable,
            stop.fail,
        )
        header = self.predictions.header()
        self.prediction_lines = workload.prediction_lines(stream, population.first, header)
        self.intake = Intake(stream, config.task.max_samples, method.seen, stop)
        self.divergence = DivergenceCheck(notes["failed_steps"], notes["failed_in_a_row"])
        ends = EndLosses(*copy.deepcopy(notes["end_losses"]))
        self.recorder = Recorder(
            self.metrics, population, self.divergence, notes["train_seconds"], ends
        )

    @property
    def length(self) -> int | None:
        """A stream's estimate falls as it passes samples over."""
        return expected_length(self._config, self.stream)

    def run(self, progress: Progress, parent: Checkpoint | None) -> bool:
        """Train to the end of the stream, and write the summary. False if it has saved short of
        that, so that the run can take its lost actors back."""
        with closing(self.metrics), closing(self.predictions):
            if parent is not None:  # saved at once, so that the parent is never needed again
                self.population.every.continue_from(parent.parts["learner"])
                self._save()
            self._evaluate_if_due(progress)
            while not self.intake.over:
                idle = not self._train_a_stretch()
                if self._save_is_due() or (idle and self.stream.live):
                    self._save_if_sound()
                progress.update(self.method.seen, self.length, self.recorder.loss)
                self._evaluate_if_due(progress)
                if self.population.could_grow() and not self.intake.over and self._save_if_sound():
                    return False
            self._end(progress)
        return True

    def _train_a_stretch(self) -> bool:
        """As far as one line of metrics covers. Returns whether any sample came."""
        method, steps = self.method, []
        waiting = method.seen > self._saved_samples and not self.divergence.exploding
        goal = Goal(
            _next_multiple(method.seen, self.workload.samples_per_record(self.length)),
            self._save_at_step,
            min(time.monotonic() + LIVE_SECONDS, self._save_at if waiting else math.inf),
        )
        for samples, step in train(self.intake, method, self.population, goal):
            steps.append(step)
            self.store.mark_filled(step.plan.store)
            if self.prediction_lines:
                lines = self.prediction_lines(samples, self.predictions.rows)
                self.predictions.write(lines, len(samples))
            if self.stream.live:  # or the feed's backlog would move to the actors
                step.outcome()
        gauges = method.gauges()
        if self.stream.live:
            facts = self.stream.facts().items()
            gauges |= {f"feed/{name}": n for name, n in facts if isinstance(n, int)}
        self.recorder.record(Stretch(steps, method.seen, method.steps, gauges))
        if steps:  # a finished run that goes on is not finished any more
            self.folder.summary.unlink(missing_ok=True)
        return bool(steps)

    def _save_is_due(self) -> bool:
        by_steps = self.method.steps >= self._save_at_step
        self._save_at_step = _next_multiple(self.method.steps, self._every_steps)
        return by_steps or time.monotonic() >= self._save_at

    def _end(self, progress: Progress) -> None:
        """Save first, whatever the reason. A feed has no end but a stop, so that is one too."""
        method, stop = self.method, self.stop
        if not method.steps and isinstance(stop.failure, InputError):
            raise stop.failure
        if not method.steps and self.intake.ended:
            raise InputError(too_short(method.seen, method, self.stream))
        self._save_if_sound()
        self.divergence.require_sound(method.steps, ending=True)
        ended = self.intake.ended or (self.stream.live and method.steps > 0)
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
        if not self.intake.ended and not (ended and stop.by_hand):
            raise RunStopped(f"stopped. {saved}")
        if not self.intake.ended:
            log.info("Stopped. %s", saved)

    def _evaluate_if_due(self, progress: Progress) -> None:
        """At 0% and at each even mark. The last one waits for the stream's real end, whatever its
        length was said to be."""
        marks = self.workload.evaluations
        mark = min(marks * self.method.seen // (self.length or sys.maxsize), marks - 1)
        if mark >= self.marks_passed and not self.intake.ended and not self.stop.requested:
            self._evaluate(mark, progress)

    def _evaluate(self, mark: int, progress: Progress) -> None:
        if not self.workload.evaluations:
            return
        with self.recorder.paused(), progress.phase("evaluating"):
            try:
                results = self.workload.evaluate(self.population)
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

    def _save_if_sound(self) -> bool:
        """Whether the newest checkpoint is now up to date."""
        with self.recorder.paused():
            if self.method.seen > self._saved_samples and not self.divergence.exploding:
                self._save()
        return self.method.seen == self._saved_samples

    def _save(self) -> None:
        began = time.monotonic()
        parts = {"learner": self.population.first.state(), "method": self.method.state()}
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
            "failed_steps": self.divergence.failed_steps,
            "failed_in_a_row": self.divergence.streak,
            "end_losses": self.recorder.ends,
        }
        self.predictions.sync()
        self.store.save(
            self.method.seen, Checkpoint(parts, notes), self.population.first.read_slots
        )
        written = time.monotonic()
        # An outage must not put the next try off.
        cost = (time.monotonic() if self.folder.publish() else written) - began
        self.checkpoint_seconds += cost
        self._saved_samples = self.method.seen
        self._save_at = time.monotonic() + max(self.schedule.every_seconds, cost / CHECKPOINT_SHARE)

    def _summary(self) -> dict[str, Any]:
        return {
            "samples": self.method.seen,
            "steps": self.method.steps,
            "train_seconds": self.recorder.train_seconds,
            "checkpoint_seconds": self.checkpoint_seconds,
            "weights_sha256": weights_sha256(self.population.first.state()),
            "buffer_samples": self.method.held,
            "failed_steps": self.divergence.failed_steps,
            **self.stream.facts(),
            **self.workload.summarize(self.population.first, self.evaluations),
            **(self._outcome() if self.workload.raceable else {}),
        }

    def _outcome(self) -> dict[str, float]:
        """What the run chose, and how far it came."""
        rate = self.method.gain * self.population.first.base_rate()
        return {"rate": rate, "replicas": self.method.replicas} | self.recorder.ends.means()


def expected_length(config: Config, stream: Stream) -> int | None:
    return min(filter(None, [config.task.max_samples, stream.length]), default=None)


def weights_sha256(state: Arrays) -> str:
    digest = hashlib.sha256()
    for name in sorted(state):
        if name.startswith("weights"):
            digest.update(state[name].tobytes())
    return digest.hexdigest()


def too_short(length: int, method: Method, stream: Stream) -> str:
    needed = method.seen + method.intake(1, 1)
    return (
        f"the stream has {length:,} samples, fewer than the {needed:,} of one step. "
        f"{stream.passed_over()}Check data.path and max_samples, or lower batch_size"
    )


def _next_multiple(value: int, step: int) -> int:
    return (value // step + 1) * step
