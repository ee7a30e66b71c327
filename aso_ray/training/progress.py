"""How far a run is: a bar on a terminal, and an occasional line in a job's log."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

log = logging.getLogger(__name__)

LINE_SECONDS = 30


class Progress:
    def __init__(self, visible: bool) -> None:
        console = Console(stderr=True)
        self._lines = visible and not console.is_terminal
        self._line_at = 0.0
        self._bar = bars.Progress(
            bars.TextColumn("{task.description:10}"),
            bars.BarColumn(),
            bars.MofNCompleteColumn(),
            bars.TextColumn("{task.fields[loss]}"),
            bars.TimeElapsedColumn(),
            bars.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
            disable=not (visible and console.is_terminal),
        )
        self._task = self._bar.add_task("training", total=None, loss="")

    @contextmanager
    def shown(self) -> Iterator["Progress"]:
        if self._bar.disable:
            yield self
        else:
            with self._bar:
                yield self

    def update(self, samples: int, length: int | None, loss: float | None) -> None:
        note = "" if loss is None else f"loss {loss:.4g}"
        self._bar.update(self._task, completed=samples, total=length, loss=note)
        if self._lines and time.monotonic() >= self._line_at:
            self._line_at = time.monotonic() + LINE_SECONDS
            log.info("%s%s samples  %s", f"{samples:,}", f" of {length:,}" if length else "", note)

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._bar.update(self._task, description=name)
        yield
        self._bar.update(self._task, description="training")
