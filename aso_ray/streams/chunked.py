"""Reading any number of samples from a source that makes them in chunks of its own size."""

import math
import sys
import time
from abc import abstractmethod
from typing import Any

import numpy as np

from aso_ray.streams.base import Stream


class ChunkedStream(Stream):
    def __init__(self, empty: Any) -> None:
        """`empty` is a chunk of no samples, which gives their shape and type."""
        self._empty = self.chunk = empty
        self.taken = 0
        """How many samples of `chunk` have been handed out."""
        self._ended = False
        self._failure: Exception | None = None

    @abstractmethod
    def next_chunk(self) -> Any:
        """The chunk after the present one, or None at the end."""

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while self.taken == len(self.chunk) and not self._ended:
            if time.monotonic() >= deadline:
                return False
            try:
                if (chunk := self.next_chunk()) is None:
                    self._ended = True
                else:
                    self.chunk, self.taken = chunk, 0
            except Exception as error:  # kept until the samples before it have been handed out
                self._ended, self._failure = True, error
        return True

    def ready(self) -> int:
        return sys.maxsize if self.left_in_chunk() or self._failure else 0

    def read(self, count: int) -> Any:
        pieces = self.pieces(count)
        return pieces[0] if len(pieces) == 1 else np.concatenate([self._empty, *pieces])

    def pieces(self, count: int) -> list[Any]:
        """The next samples, as views of the chunks that they are in."""
        pieces = []
        while count > 0 and self.left_in_chunk():
            pieces.append(self.chunk[self.taken : self.taken + count])
            self.taken += len(pieces[-1])
            count -= len(pieces[-1])
        if self._failure and not pieces:
            raise self._failure
        return pieces

    def left_in_chunk(self) -> int:
        """Moves on to one that has samples, if there is any."""
        self.wait(math.inf)
        return len(self.chunk) - self.taken
