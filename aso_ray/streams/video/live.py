"""Frames that come in their own time, as from a camera."""

import logging
import threading
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice, takewhile
from typing import Any, NamedTuple

import av
import numpy as np

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.settings import without_secrets
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.video.clip import UnreadableClip, checksum
from aso_ray.streams.video.dataset import VideoConfig, VideoDataset, VideoSource
from aso_ray.streams.video.decoding import frame_fitter

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 10.0
# How many of a recording's frames were read, and the checksums of its 1st, 2nd, 4th, 8th...
BEGINNING: Position = {"frames": 0, "checksums": []}


class Connection(NamedTuple):
    recording: bool
    """It starts with the same frames each time, and can wait for the reader."""
    frames: Iterator[av.VideoFrame]
    pixel_aspect: float = 1
    take_damage: Callable[[], int] = lambda: 0


class FeedSource(VideoSource):
    @abstractmethod
    def connect(
        self, data: VideoConfig, wanted: Callable[..., bool]
    ) -> AbstractContextManager[Connection]:
        """Frames for as long as they are `wanted`. After an OSError it is called again."""

    def open(self, data: VideoConfig, dataset: VideoDataset, backlog: int) -> Stream:
        return LiveStream(self, data, backlog)


class FrameSource(FeedSource):
    """Arrays from Python code. A subclass has a `name`, its keys and `frames`."""

    @abstractmethod
    def frames(self) -> Iterable[np.ndarray]:
        """Unless it is `live`, each call gives the same from the first on, and maybe more."""

    @contextmanager
    def connect(self, data: VideoConfig, wanted: Callable[..., bool]) -> Iterator[Connection]:
        kept = islice(takewhile(wanted, self.frames()), 0, None, data.stride)
        yield Connection(not self.live, map(self._as_frame, map(np.asarray, kept)))

    def _as_frame(self, pixels: np.ndarray) -> av.VideoFrame:
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            found = f"{pixels.dtype} of shape {pixels.shape}"
            raise InputError(f"data.source: {self.name} gave {found}, not uint8 (height, width, 3)")
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")


class LiveStream(Stream):
    """A thread connects again and again, and queues at most `backlog` frames. When training falls
    behind, a recording waits, and of a camera's frames the oldest are dropped."""

    live = True

    def __init__(self, source: FeedSource, data: VideoConfig, backlog: int) -> None:
        self._source, self._data = source, data
        self._shown = without_secrets(str(data.path or f"the source {source.name}"))
        self._position = {"dropped_frames": 0, "reconnections": 0, "damaged_frames": 0} | BEGINNING
        self._place = BEGINNING  # after the last frame that was queued
        # Each frame, with the count of damaged ones before it, and a recording's place after it.
        self._queue: deque[tuple[np.ndarray, int, Position]] = deque(maxlen=backlog)
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._closed = self.repeatable = self._resumed = False
        self._failure: Exception | None = None
        self._received, self._since = 0, time.time()

    def wait(self, seconds: float | None) -> bool:
        # Not before: frames that came while the actors were starting would count as dropped.
        if self._thread.ident is None:
            self._thread.start()
        with self._changed:
            return self._changed.wait_for(lambda: bool(self._queue) or self._closed, seconds)

    def ready(self) -> int:
        self.wait(None)
        with self._changed:
            if self._failure and not self._queue:
                raise self._failure
            return len(self._queue)

    def next_stretch(self) -> tuple[str, int]:
        """A camera's recording ends with its connection."""
        at_hand = self.ready()
        return (
            "" if self.repeatable else f"{self._since}/{self._position['reconnections']}",
            at_hand,
        )

    def read(self, count: int) -> np.ndarray:
        frames = np.empty(min(count, self.ready()), self._data.frame_format.dtype["pixels"])
        with self._changed:
            for index in range(len(frames)):
                frames[index], damaged, place = self._queue.popleft()
                self._position["damaged_frames"] += damaged
                self._position |= place
            self._changed.notify_all()
        return frames

    def position(self) -> Position:
        with self._changed:
            return dict(self._position)

    def seek(self, position: Position) -> None:
        """A camera goes on with what arrives next, and a recording after what was read."""
        self._position |= position
        self._place, self._resumed = {key: self._position[key] for key in BEGINNING}, True

    def facts(self) -> dict[str, Any]:
        counts = self.position()
        damaged = ["damaged_frames"] if counts["damaged_frames"] else []
        return {name: counts[name] for name in ("dropped_frames", "reconnections", *damaged)}

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def _run(self) -> None:
        try:
            self._connect_again_and_again()
        except Exception as error:  # raised again on the reader's thread
            self._failure = error
        self.close()

    def _connect_again_and_again(self) -> None:
        down_since, pause, broken_at = None, FIRST_RETRY_SECONDS, None
        patience = self._data.retry_seconds
        while not self._closed:
            before = self._received
            try:
                with self._source.connect(self._data, lambda *_: not self._closed) as connection:
                    if self._receive(connection):
                        return
                log.warning("%s gives another recording now, which counts as new", self._shown)
                self._place = BEGINNING
                continue
            except (UnreadableClip, av.FFmpegError, OSError) as error:
                # Never the text of another's error, which may have the whole URL.
                own = isinstance(error, UnreadableClip)
                cause = str(error) if own else getattr(error, "strerror", None) or "no answer"
                broken = self.repeatable and (own or isinstance(error, av.InvalidDataError))
            if self._closed:
                return
            if not (self._received or self._resumed):
                key = "data.path" if self._data.path else "data.source"
                raise InputError(f"{key}: no video comes from {self._shown} ({cause})")
            if broken and broken_at == self._place:  # twice, so it is not the connection
                log.warning("Skipping what cannot be read of %s: %s", self._shown, cause)
                return
            broken_at = self._place if broken else None
            if down_since is None or self._received > before:
                log.warning("Lost %s (%s); reconnecting", self._shown, cause)
                self._position["reconnections"] += 1
                down_since, pause = time.monotonic(), FIRST_RETRY_SECONDS
            elif time.monotonic() - down_since > patience:
                raise RunError(
                    f"{self._shown} has been down for longer than data.retry_seconds ({cause})"
                )
            with self._changed:
                self._changed.wait_for(lambda: self._closed, min(pause, patience))
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _receive(self, connection: Connection) -> bool:
        """False if a recording no longer has the frames that were read from it."""
        self.repeatable, frames, pixel_aspect, take_damage = connection
        fit = frame_fitter(self._data.frame_format, pixel_aspect)
        # A recording comes from its start, which every server can give.
        queued = self._place["frames"] if self.repeatable else 0
        checksums, number = self._place["checksums"], 0
        for number, frame in enumerate(frames, start=1):
            marked = self.repeatable and number.bit_count() == 1
            if number > queued:
                pixels = fit(frame).copy()
                checksums = [*checksums, checksum(pixels)] if marked else checksums
                if self.repeatable:
                    self._place = {"frames": number, "checksums": checksums}
                self._put(pixels, take_damage())
            else:
                take_damage()  # it was counted when they were read
                if marked and checksum(fit(frame)) != checksums[number.bit_length() - 1]:
                    return False
        with self._changed:
            if self.repeatable and number > queued and not self._closed:
                self._position["damaged_frames"] += take_damage()
        return True

    def _put(self, pixels: np.ndarray, damaged: int) -> None:
        queue = self._queue
        with self._changed:
            if self.repeatable:
                self._changed.wait_for(lambda: self._closed or len(queue) != queue.maxlen)
            if self._closed:
                return
            if len(queue) == queue.maxlen:
                self._position["dropped_frames"] += 1
                self._position["damaged_frames"] += queue[0][1]
            queue.append((pixels, damaged, self._place))
            self._received += 1
            self._changed.notify_all()
