"""A run's `predictions.csv`."""

import csv
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from aso_ray.core.errors import RunError


class PredictionLog:
    """Goes on from a checkpoint, at which it had `size` bytes for `rows` rows.

    Later lines are cut, since their rows will be read again. Those of a `live` feed will not, so
    they stay. They also go to standard output, at once: a pipe is waiting for them.
    """

    def __init__(
        self, path: Path, size: int, rows: int, live: bool, fail: Callable[[Exception], None]
    ) -> None:
        self._path, self._echo, self._fail = path, live, fail
        self._file: BinaryIO | None = None
        self.size, self.rows = 0, rows
        if path.exists():
            with path.open("r+b") as file:
                self.size = file.seek(min(size, path.stat().st_size))
                for line in file if live else ():
                    if line.endswith(b"\n"):
                        self.rows += self.size > 0  # the first is the header
                        self.size += len(line)
                file.truncate(self.size)

    def header(self) -> list[str]:
        if not self.size:
            return []
        with self._path.open(encoding="utf-8", newline="") as file:
            # Without the apostrophe that `csv_lines` puts before what looks like a formula.
            return [re.sub(r"^'(?=\s*[-=+@])", "", name) for name in next(csv.reader(file))]

    def write(self, lines: bytes, rows: int) -> None:
        self._file = self._file or self._path.open("ab")
        self._file.write(lines)
        self._file.flush()
        self.size += len(lines)
        self.rows += rows
        if self._echo:
            try:
                sys.stdout.buffer.write(lines)
                sys.stdout.buffer.flush()
            except OSError as error:
                self._echo = False
                self._fail(RunError(f"the predictions' reader has gone ({error.strerror})"))

    def sync(self) -> None:
        """A checkpoint must not count lines that a power cut could take."""
        if self._file is not None:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
