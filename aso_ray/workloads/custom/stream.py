"""The user's samples as a stream, in their own order or shuffled."""

import itertools
import sys
import tempfile
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from aso_ray.core.errors import InputError, RunStopped
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.shuffled import ShuffledStream
from aso_ray.workloads.custom.ragged import RaggedForm
from aso_ray.workloads.custom.samples import SampleForm

Form = SampleForm | RaggedForm
SKIP_SAMPLES = 1024
COLLATED = "collated"


class IterableStream(Stream):
    """An iterable cannot seek, so a resumed run reads past what it has seen, and checks it."""

    def __init__(self, samples: Iterator[Any], form: Form, length: int | None) -> None:
        self._samples, self._form, self.length = samples, form, length
        self._read = self._crc = 0
        self._taken: list[Any] = []
        self._failure: Exception | None = None

    def ready(self) -> int:
        self._take(1)
        return sys.maxsize if self._taken or self._failure else 0

    def read(self, count: int) -> np.ndarray:
        self._take(count)
        if self._failure and not self._taken:
            raise self._failure
        samples, self._taken = self._taken[:count], self._taken[count:]
        block = self._form.pack(samples, self._read)
        self._read, self._crc = self._read + len(block), self._form.checksum(block, self._crc)
        return block

    def position(self) -> Position:
        collated = {COLLATED: True} if isinstance(self._form, RaggedForm) else {}
        return {"read": self._read, "crc32": self._crc} | collated

    def seek(self, position: Position) -> None:
        while len(self.read(min(SKIP_SAMPLES, position["read"] - self._read))):
            pass
        if self.position() != position:
            raise InputError(
                f"the first {position['read']:,} samples are not those that the run read"
            )

    def _take(self, count: int) -> None:
        """Copied as they come, since a generator may hand out one buffer again and again."""
        missing = 0 if self._failure else max(count - len(self._taken), 0)
        try:
            for sample in itertools.islice(self._samples, missing):
                self._taken.append(self._form.keep(sample))
        except Exception as error:  # raised once the samples before it are handed out
            self._failure = error
        except KeyboardInterrupt:  # a second Ctrl-C, on a generator that stays silent
            self._failure = RunStopped("stopped")


def was_stacked(position: Position) -> bool:
    """Whether the run that got there, shuffled or not, had no function to collate with."""
    return COLLATED not in position.get("source", position)


class ShuffledRaggedStream(ShuffledStream):
    """Only rows of one size can be shuffled, so they say where a sample lies in a second file."""

    def __init__(self, source: Stream, limit: int | None, seed: int) -> None:
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(_Spooled(source, self._spool), limit, seed)

    def read(self, count: int) -> np.ndarray:
        samples = []
        for start, size in super().read(count):
            self._spool.seek(start)
            samples.append(self._spool.read(size))
        return np.array(samples, object)

    def close(self) -> None:
        self._spool.close()
        super().close()


class _Spooled(Stream):
    def __init__(self, source: Stream, file: IO[bytes]) -> None:
        self._source, self._file = source, file

    def read(self, count: int) -> np.ndarray:
        places = [(self._file.tell(), self._file.write(kept)) for kept in self._source.read(count)]
        return np.array(places, np.int64).reshape(-1, 2)

    def position(self) -> Position:
        return self._source.position()

    def seek(self, position: Position) -> None:
        self._source.seek(position)
