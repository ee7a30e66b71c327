"""Training one line of metrics at a time, without letting the actors wait for the line."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from aso_ray.runs.metrics import MetricsWriter
from aso_ray.runs.tally import Tally
from aso_ray.trainer import Trainer


class Recorder:
    """Actors that follow a chain are sent the next one before their last is recorded."""

    def __init__(self, trainer: Trainer, metrics: MetricsWriter, train_seconds: float) -> None:
        self.train_seconds = train_seconds
        self.loss: float | None = None
        """In the last line written."""
        self._trainer, self._metrics = trainer, metrics
        self._unwritten: Callable[[], None] | None = None
        self._clock = time.perf_counter()

    def train(self, until_samples: int, until_steps: int, until_time: float) -> Tally:
        trainer, method = self._trainer, self._trainer.method
        before = method.seen, method.steps
        tally = trainer.advance(until_samples, until_steps, until_time)
        scalars = method.gauges()
        if trainer.stream.live:
            facts = trainer.stream.facts().items()
            scalars |= {f"feed/{name}": n for name, n in facts if isinstance(n, int)}
        self._catch_up()
        after = method.seen, method.steps
        self._unwritten = partial(self._write, tally, before, after, scalars)
        if not (tally.running and trainer.population.remote):
            self._catch_up()
        return tally

    @contextmanager
    def paused(self) -> Iterator[None]:
        """With all steps finished and written, and the training's clock stopped."""
        self._catch_up()
        began = time.perf_counter()
        yield
        self._clock += time.perf_counter() - began

    def _catch_up(self) -> None:
        write, self._unwritten = self._unwritten, None
        if write is not None:
            write()

    def _write(
        self, tally: Tally, before: tuple[int, int], after: tuple[int, int], noted: dict[str, float]
    ) -> None:
        self._trainer.settle(tally)
        samples, steps = after[0] - before[0], after[1] - before[1]
        gauges = self._trainer.population.ask("gauges") if tally.gauges is None else tally.gauges
        scalars = tally.scalars() | noted | gauges
        began, self._clock = self._clock, time.perf_counter()
        elapsed = self._clock - began
        self.train_seconds += elapsed
        if samples:
            scalars["time/samples_per_second"] = samples / elapsed
            for phase, seconds in tally.phases(elapsed).items():
                scalars[f"time/{phase}_ms"] = 1000 * seconds / max(steps, 1)
            self._metrics.write(*after, scalars, tally.kappa_counts())
            self.loss = scalars.get("train/loss")
