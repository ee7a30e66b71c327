"""The frames of one source that show something new, each beside one from a moment before."""

import base64
import sys
import time
import zlib
from collections import deque
from collections.abc import Iterable
from typing import Any

import numpy as np

from aso_ray.streams.base import Position, Stream
from aso_ray.streams.video.change import changed_share, is_cut, thumbnail


class Moments(Stream):
    """With `neighbours`, a sample has the shape (2, height, width, 3): a frame, and one of up to so
    many kept frames before it in its scene. A scene's first frame is its own neighbour."""

    def __init__(
        self, source: Stream, frame_shape: tuple[int, ...], min_change: float, neighbours: int
    ) -> None:
        self._source, self._min_change, self._neighbours = source, min_change, neighbours
        self._frame_shape = frame_shape
        self._shape = (2, *frame_shape) if neighbours else frame_shape
        self._waiting: deque[np.ndarray] = deque()
        self._recent: deque[np.ndarray] = deque(maxlen=max(neighbours, 1))
        self._last: np.ndarray | None = None  # the thumbnail of the last of those
        self._recording, self._idle, self.live = "", 0, source.live
        self._ended = False
        self._count_anew()

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._waiting and not self._ended:
            if self.live and not self._source.wait(max(deadline - time.monotonic(), 0)):
                return False
            self._sift(1)
            if time.monotonic() > deadline:
                break
        return bool(self._waiting) or self._ended

    def ready(self) -> int:
        while not self.wait(1):
            pass
        return sys.maxsize if self._waiting else 0

    def read(self, count: int) -> np.ndarray:
        self.ready()
        while len(self._waiting) < count and not self._ended and self._more_at_hand():
            self._sift(count - len(self._waiting))
        taken = [self._waiting.popleft() for _ in range(min(count, len(self._waiting)))]
        return np.array(taken, np.uint8).reshape(-1, *self._shape)

    def position(self) -> Position:
        return {
            "source": self._source.position(),
            "idle": self._idle,
            "recording": self._recording,
            "recent": _packed(self._recent),
            "waiting": _packed(self._waiting),
        }

    def seek(self, position: Position) -> None:
        self._source.seek(position["source"])
        self._idle, self._recording = position["idle"], position["recording"]
        self._recent.extend(_unpacked(position["recent"], self._frame_shape))
        self._waiting.extend(_unpacked(position["waiting"], self._shape))
        self._last = thumbnail(self._recent[-1]) if self._recent else None
        self._count_anew()

    def is_at(self, position: Position) -> bool:
        return self._source.is_at(position["source"])

    def facts(self) -> dict[str, Any]:
        return self._source.facts() | ({"idle_frames": self._idle} if self._min_change else {})

    def passed_over(self) -> str:
        idle = f"{self._idle:,} more showed nothing new, which data.min_change=0 would keep. "
        return idle if self._idle else ""

    def close(self) -> None:
        self._source.close()

    def _more_at_hand(self) -> bool:
        """A feed's failure is left for the next read, once what came before it is handed out."""
        if not self.live:
            return True
        try:
            return self._source.wait(0) and self._source.ready() > 0
        except Exception:
            return False

    def _sift(self, count: int) -> None:
        recording, at_hand = self._source.next_stretch()
        frames = self._source.read(min(count, at_hand)) if at_hand else ()
        self._ended = not len(frames)
        for frame in frames:
            small, last = thumbnail(frame), self._last
            if last is not None and changed_share(last, small) < self._min_change:
                self._idle += 1
                continue
            if recording != self._recording or last is None or is_cut(last, small):
                self._recent.clear()
            self._waiting.append(self._sample(frame, small))
            self._recent.append(frame)
            self._recording, self._last = recording, small
        self._count_anew()

    def _sample(self, frame: np.ndarray, small: np.ndarray) -> np.ndarray:
        if not self._neighbours:
            return frame
        # Drawn by the picture itself, so that the choice needs no state.
        choices = self._recent or deque([frame])
        return np.stack([frame, choices[zlib.crc32(small.tobytes()) % len(choices)]])

    def _count_anew(self) -> None:
        self.repeatable, length = self._source.repeatable, self._source.length
        self.length = length and max(length - self._idle, 1)


def _packed(frames: Iterable[np.ndarray]) -> str:
    return base64.b64encode(b"".join(frame.tobytes() for frame in frames)).decode()


def _unpacked(text: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, *shape)
