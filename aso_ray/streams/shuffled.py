"""A stream of arrays in random order: the ceiling that streaming methods are held against."""

import sys
import tempfile
from contextlib import closing
from typing import Any

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.streams.base import Position, Stream

SPOOL_SAMPLES = 512


class ShuffledStream(Stream):
    """Spools the whole source to a temporary file, so that it need not fit in memory."""

    def __init__(self, source: Stream, limit: int | None, seed: int) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._source, count, most = source, 0, sys.maxsize if limit is None else limit
        with closing(source):
            while count < most and len(block := source.read(min(SPOOL_SAMPLES, most - count))):
                self._file.write(block.tobytes())
                count += len(block)
            self._source_end, self._facts = source.position(), source.facts()
        self._file.flush()
        shape = (count, *block.shape[1:])
        self._samples = np.memmap(self._file, block.dtype, "r", shape=shape) if count else block
        self._order = np.random.default_rng(seed).permutation(count)
        self._read, self.length = 0, count

    def ready(self) -> int:
        return len(self._order) - self._read

    def read(self, count: int) -> np.ndarray:
        chosen = self._order[self._read : self._read + count]
        self._read += len(chosen)
        return np.asarray(self._samples[chosen])

    def position(self) -> Position:
        return {"read": self._read, "length": self.length, "source": self._source_end}

    def seek(self, position: Position) -> None:
        same_length = position.get("length", self.length) == self.length
        if not (same_length and self._source.is_at(position["source"])):
            raise InputError(
                "data.path: the data has changed, and with it the shuffled order. To learn from "
                "it, start a new run with --from"
            )
        self._read = position["read"]

    def facts(self) -> dict[str, Any]:
        return self._facts

    def close(self) -> None:
        self._file.close()
