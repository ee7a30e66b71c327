"""What every stream offers."""

import sys
from abc import ABC, abstractmethod
from typing import Any

# A block of consecutive samples: anything that has a length, can be sliced and can be pickled.
Samples = Any
# Plain JSON data.
Position = dict[str, Any]


class Stream(ABC):
    """Samples in order, each handed out once. How reads are sized never changes the samples."""

    length: int | None = None
    """How many samples to expect, where that is cheap to know. It may be an estimate."""

    live: bool = False
    """Its samples come in their own time, and cannot be read again."""

    def ready(self) -> int:
        """Of a live stream, how many samples are there to read. Waits for one; 0 is the end."""
        return sys.maxsize

    @abstractmethod
    def read(self, count: int) -> Samples:
        """The next `count` samples. Fewer means that the stream has ended."""

    @abstractmethod
    def position(self) -> Position:
        """The place after the last sample handed out, however far the stream has read ahead."""

    @abstractmethod
    def seek(self, position: Position) -> None:
        """Move a fresh stream to `position`. Raises InputError if the data before it changed."""

    def facts(self) -> dict[str, Any]:
        """Entries for the run's summary, such as how many files were skipped."""
        return {}

    def close(self) -> None:  # noqa: B027
        """Release files and threads."""
