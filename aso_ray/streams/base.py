"""What every stream offers, and every source of one."""

import sys
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from aso_ray.core.plan import Samples
from aso_ray.core.settings import Settings

# Plain JSON data.
Position = dict[str, Any]


class SourceConfig(Settings):
    """The section `data.source`: where samples come from. A subclass has a `name` and its keys."""

    name: str
    live: ClassVar[bool] = False
    """What it gives comes in its own time, and cannot be had again."""
    reads_path: ClassVar[bool] = False
    """It reads `data.path`."""

    def check_path(self, path: object) -> None:
        if self.reads_path and path is None:
            raise ValueError(f"the source {self.name} needs data.path")
        if path is not None and not self.reads_path:
            raise ValueError(f"the source {self.name} reads no data.path: set one of them to null")


class Stream(ABC):
    """Samples in order, each handed out once. How reads are sized never changes the samples."""

    length: int | None = None
    """How many samples to expect, where that is cheap to know. It may be an estimate."""

    live: bool = False
    """Its samples come in their own time."""
    repeatable: bool = True
    """A fresh stream can give again what this one has handed out, as a recording's URL does."""

    def wait(self, seconds: float) -> bool:
        """Whether `ready` will answer at once. Waits about that long for it."""
        return True

    def ready(self) -> int:
        """How many samples can be read without waiting or failing. Waits for one; 0 is the end."""
        return sys.maxsize

    def next_stretch(self) -> tuple[str, int]:
        """The recording that the next samples are of, and how many of them are `ready`."""
        return "", self.ready()

    @abstractmethod
    def read(self, count: int) -> Samples:
        """Up to `count` samples; none means that the stream has ended. If a read of no more than
        `ready` raises, `position` is as before, so that the run can still be saved."""

    @abstractmethod
    def position(self) -> Position:
        """The place after the last sample handed out, however far the stream has read ahead."""

    @abstractmethod
    def seek(self, position: Position) -> None:
        """Move a fresh stream past what `position` has seen. Raises InputError if that cannot be
        told from what is new."""

    def is_at(self, position: Position) -> bool:
        """Whether it has handed out just the samples that came before `position`."""
        return position == self.position()

    def facts(self) -> dict[str, Any]:
        """Entries for the run's summary, such as how many files were skipped."""
        return {}

    def passed_over(self) -> str:
        """A sentence on the samples that it has held back, for a run that ends with too few."""
        return ""

    def close(self) -> None:  # noqa: B027
        """Release files and threads."""
