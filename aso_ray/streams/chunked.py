"""Reading any number of samples from a source that makes them in chunks of its own size."""

import sys
from abc import abstractmethod

import numpy as np

from aso_ray.streams.base import Stream


class ChunkedStream(Stream):
    def __init__(self, empty: np.ndarray) -> None:
        """`empty` is an array of no samples, which gives their shape and type."""
        self._empty = self.chunk = empty
        self.taken = 0
        """How many samples of `chunk` have been handed out."""
        self._failure: Exception | None = None

    @abstractmethod
    def next_chunk(self) -> np.ndarray | None:
        """The chunk after the present one, or None at the end."""

    def ready(self) -> int:
        return sys.maxsize if self._has_samples() or self._failure else 0

    def read(self, count: int) -> np.ndarray:
        pieces = self.pieces(count)
        return pieces[0] if len(pieces) == 1 else np.concatenate([self._empty, *pieces])

    def pieces(self, count: int) -> list[np.ndarray]:
        """The next samples, as views of the chunks that they are in."""
        pieces = []
        while count > 0 and self._has_samples():
            pieces.append(self.chunk[self.taken : self.taken + count])
            self.taken += len(pieces[-1])
            count -= len(pieces[-1])
        if self._failure and not pieces:
            raise self._failure
        return pieces

    def _has_samples(self) -> bool:
        """A failure waits until the samples before it have been handed out."""
        while self.taken == len(self.chunk) and self._failure is None:
            try:
                if (chunk := self.next_chunk()) is None:
                    break
                self.chunk, self.taken = chunk, 0
            except Exception as error:
                self._failure = error
        return self.taken < len(self.chunk)
