"""A clip: any finite run of frames that can be read from a saved place."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Chunks = Generator[np.ndarray, None, None]

CHUNK_FRAMES = 64
NO_STAMP = np.iinfo(np.int64).min


class UnreadableClip(Exception):
    """The clip, or the rest of it, cannot be decoded."""


class FrameFormat(NamedTuple):
    """Which frames are kept, and the size that they are scaled and centre-cropped to."""

    width: int
    height: int
    stride: int = 1
    fps: float | None = None
    fit: Callable[[np.ndarray, float], np.ndarray] | None = None
    """Scales and crops in place of the quick way, given upright RGB and its pixel aspect."""

    @property
    def dtype(self) -> np.dtype:
        """A frame: the decoder's timestamp, seconds into its clip, how many damaged frames were
        passed over next to it, and its RGB pixels."""
        pixels = ("pixels", np.uint8, (self.height, self.width, 3))
        return np.dtype([("stamp", "i8"), ("seconds", "f8"), ("damaged", "i8"), pixels])


class Cursor(NamedTuple):
    """A place in a clip: the count of frames before it, and the stamp of the last of them."""

    frames: int = 0
    stamp: int = NO_STAMP


START = Cursor()


class Pick(NamedTuple):
    """Some frames of a clip: evenly spaced, or a run from the middle."""

    frames: int
    consecutive: bool = False

    def indices(self, length: int) -> np.ndarray:
        """A clip with too few frames repeats some."""
        if self.consecutive and length >= self.frames:
            return (length - self.frames) // 2 + np.arange(self.frames)
        return ((np.arange(self.frames) + 0.5) * length / self.frames).astype(int)


@dataclass(eq=False)
class Clip(ABC):
    name: str
    format: FrameFormat
    label: str | None

    @abstractmethod
    def count(self) -> int:
        """About how many frames it gives."""

    @abstractmethod
    def chunks(self, after: Cursor = START) -> Chunks:
        """Its frames after a cursor, a few at a time, as arrays of `format.dtype`."""

    @abstractmethod
    def fingerprint(self) -> Any:
        """JSON that changes with the content, and not with where it is kept."""

    def continued(self, earlier: Any, cursor: Cursor, first_frame: int | None) -> Cursor | None:
        """Where to go on, given how far it was read when its fingerprint was `earlier`, and the
        checksum of its first frame then. None if this is other footage."""
        return None

    def upgraded(self, earlier: Any, cursor: Cursor) -> tuple[Any, Cursor]:
        """A fingerprint and a cursor of version 0.1, in their present form."""
        return earlier, cursor

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        """The pixels of each pick, from one reading."""
        pixels = np.concatenate(list(self.chunks()))["pixels"]
        return [pixels[each.indices(len(pixels))] for each in picks]


def checksum(pixels: np.ndarray) -> int:
    return zlib.crc32(pixels.tobytes())
