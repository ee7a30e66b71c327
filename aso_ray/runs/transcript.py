"""A run's `predictions.csv`."""

import sys
from pathlib import Path
from typing import BinaryIO


class Transcript:
    """Made at its first line, and cut back to `size` so that a resumed run doubles no row.

    With `echo`, each line goes to standard output too, at once: a pipe is waiting for it.
    """

    def __init__(self, path: Path, size: int, echo: bool) -> None:
        self._path, self._echo = path, echo
        self._file: BinaryIO | None = None
        self.size = size

    def write(self, lines: bytes) -> None:
        if self._file is None:
            self._file = self._path.open("ab")
            self._file.truncate(min(self.size, self._path.stat().st_size))
        for file in [sys.stdout.buffer] * self._echo + [self._file]:
            file.write(lines)
            file.flush()
        self.size += len(lines)

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
