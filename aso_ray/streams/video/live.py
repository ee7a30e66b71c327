"""A camera, or any URL that PyAV opens, as a stream without an end."""

import logging
import threading
import time
from collections import deque
from typing import Any

import av
import numpy as np

from aso_ray.errors import InputError, RunError
from aso_ray.settings import without_secrets
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.video.clip import FrameFormat
from aso_ray.streams.video.decoding import FrameFitter, thin

log = logging.getLogger(__name__)

SILENCE_SECONDS = 10.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 10.0


class LiveStream(Stream):
    """Holds at most `backlog` frames. When training falls behind, the oldest are dropped.

    A URL whose video has a duration is a recording: it waits for the reader, and it ends.
    """

    live = True

    def __init__(self, url: str, frame_format: FrameFormat, backlog: int, patience: float) -> None:
        self._url, self._format, self._patience = url, frame_format, patience
        self._frames: deque[np.ndarray] = deque(maxlen=backlog)
        self._changed = threading.Condition()
        self._counts = {"dropped_frames": 0, "reconnections": 0}
        self._finished = False
        self._heard_at: float | None = None
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._listen, daemon=True)

    def wait(self, seconds: float | None) -> bool:
        # Not before: frames that came while the actors were starting would count as dropped.
        if self._thread.ident is None:
            self._thread.start()
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._frames) or self._finished, seconds)

    def ready(self) -> int:
        self.wait(None)
        with self._changed:
            if self._failure and not self._frames:
                raise self._failure
            return len(self._frames)

    def read(self, count: int) -> np.ndarray:
        count = min(count, self.ready())
        with self._changed:
            frames = [self._frames.popleft() for _ in range(count)]
            self._changed.notify_all()
        shape = -1, self._format.height, self._format.width, 3
        return np.array(frames, np.uint8).reshape(shape)

    def position(self) -> Position:
        return dict(self._counts)

    def seek(self, position: Position) -> None:
        """It goes on with what arrives next."""
        self._counts = dict(position)

    def facts(self) -> dict[str, Any]:
        return dict(self._counts)

    def close(self) -> None:
        with self._changed:
            self._finished = True
            self._changed.notify_all()

    def _listen(self) -> None:
        try:
            self._connect_again_and_again()
        except Exception as error:  # raised again on the reader's thread
            self._failure = error
        self.close()

    def _connect_again_and_again(self) -> None:
        name = without_secrets(self._url)
        while not self._finished:
            heard_before, cause = self._heard_at, "it ended"
            try:
                if self._receive():
                    return
            except (av.FFmpegError, OSError) as error:
                cause = error.strerror or type(error).__name__
            if self._heard_at is None:
                raise InputError(f"data.path: no video comes from {name} ({cause})")
            if time.monotonic() - self._heard_at > self._patience:
                raise RunError(f"{name} has been down for longer than data.retry_seconds ({cause})")
            if self._heard_at != heard_before:
                log.warning("Lost %s (%s); reconnecting", name, cause)
                self._counts["reconnections"] += 1
                pause = FIRST_RETRY_SECONDS
            time.sleep(pause)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _receive(self) -> bool:
        """Queue frames for as long as the connection holds. Returns whether that is the end."""
        with av.open(self._url, timeout=SILENCE_SECONDS) as container:
            if not container.streams.video:
                return False
            stream, recording = container.streams.video[0], bool(container.duration)
            fit = FrameFitter(self._format, stream)
            for frame in thin(container.decode(stream), self._format):
                pixels = fit(frame).copy()
                with self._changed:
                    if recording:
                        self._changed.wait_for(lambda: self._finished or not self._full())
                    if self._finished:
                        return True
                    self._counts["dropped_frames"] += self._full()
                    self._frames.append(pixels)
                    self._heard_at = time.monotonic()
                    self._changed.notify_all()
        return recording

    def _full(self) -> bool:
        return len(self._frames) == self._frames.maxlen
