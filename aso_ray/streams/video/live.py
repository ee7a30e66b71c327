"""A camera, or any URL that PyAV opens, as a stream."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
import numpy as np

from aso_ray.core.errors import InputError, RunError
from aso_ray.core.settings import without_secrets
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.video.clip import FrameFormat, UnreadableClip, checksum
from aso_ray.streams.video.decoding import FrameFitter
from aso_ray.streams.video.packets import Track, thin

log = logging.getLogger(__name__)

SILENCE_SECONDS = 10.0
FIRST_RETRY_SECONDS, LONGEST_RETRY_SECONDS = 0.25, 10.0
# After this many damaged packets in a row, a camera's connection counts as broken.
HOPELESS_PACKETS = 1000
# Formats whose size is that of a playlist or of one picture, and not of the video.
ENDLESS_FORMATS = ("hls", "dash", "sdp", "mpjpeg", "image2", "_pipe")
START: Position = {
    "dropped_frames": 0,
    "reconnections": 0,
    "damaged_frames": 0,
    # How many of a recording's frames were read, and the checksums of its 1st, 2nd, 4th, 8th...
    "frames": 0,
    "checksums": [],
}


class LiveStream(Stream):
    """Holds at most `backlog` frames. When training falls behind, the oldest are dropped.

    A URL whose video has a duration or a size is a recording: it waits for the reader, gives each
    frame once, and ends.
    """

    live = True

    def __init__(self, url: str, frame_format: FrameFormat, backlog: int, patience: float) -> None:
        self._settings = url, frame_format, backlog, patience
        self._shape = frame_format.height, frame_format.width, 3
        self._feed = _Feed(*self._settings, None)

    @property
    def repeatable(self) -> bool:
        return self._feed.recording

    def wait(self, seconds: float | None) -> bool:
        feed = self._feed
        # Not before: frames that came while the actors were starting would count as dropped.
        if feed.ident is None:
            feed.start()
        with feed.changed:
            return feed.changed.wait_for(lambda: bool(feed.frames) or feed.closed, seconds)

    def ready(self) -> int:
        self.wait(None)
        with self._feed.changed:
            if self._feed.failure and not self._feed.frames:
                raise self._feed.failure
            return len(self._feed.frames)

    def read(self, count: int) -> np.ndarray:
        frames = self._feed.take(min(count, self.ready()))
        return np.array(frames, np.uint8).reshape(-1, *self._shape)

    def position(self) -> Position:
        with self._feed.changed:
            return dict(self._feed.position)

    def seek(self, position: Position) -> None:
        """A camera goes on with what arrives next, and a recording after what was read."""
        self._feed.close()
        self._feed = _Feed(*self._settings, position)

    def facts(self) -> dict[str, Any]:
        counts = self.position()
        damaged = ["damaged_frames"] if counts["damaged_frames"] else []
        return {name: counts[name] for name in ("dropped_frames", "reconnections", *damaged)}

    def close(self) -> None:
        self._feed.close()


class _OtherRecording(Exception):
    """The URL no longer gives the frames that were read from it."""


class _Feed(threading.Thread):
    """Connects again and again, and queues what comes."""

    def __init__(
        self,
        url: str,
        frame_format: FrameFormat,
        backlog: int,
        patience: float,
        position: Position | None,
    ) -> None:
        super().__init__(daemon=True)
        self._url, self._format, self._patience = url, frame_format, patience
        self._shown = without_secrets(url)
        self._resumed = position is not None
        self.position = START | (position or {})
        # Each frame, with the count of damaged ones before it, and a recording's place after it.
        self.frames: deque[tuple[np.ndarray, int, Position]] = deque(maxlen=backlog)
        self.changed = threading.Condition()
        self.closed = False
        self.failure: Exception | None = None
        self.recording = False
        self._received = 0
        self._place = {key: self.position[key] for key in ("frames", "checksums")}

    def take(self, count: int) -> list[np.ndarray]:
        with self.changed:
            taken = [self.frames.popleft() for _ in range(count)]
            for _, damaged, place in taken:
                self.position["damaged_frames"] += damaged
                self.position |= place
            self.changed.notify_all()
        return [pixels for pixels, _, _ in taken]

    def close(self) -> None:
        with self.changed:
            self.closed = True
            self.changed.notify_all()

    def run(self) -> None:
        try:
            self._connect_again_and_again()
        except Exception as error:  # raised again on the reader's thread
            self.failure = error
        self.close()

    def _connect_again_and_again(self) -> None:
        down_since, pause, broken_at = None, FIRST_RETRY_SECONDS, None
        while not self.closed:
            before, cause, broken = self._received, "it ended", False
            try:
                self._receive()
                if self.recording or self.closed:
                    return
            except _OtherRecording:
                log.warning("%s gives another recording now, which counts as new", self._shown)
                self._place = {"frames": 0, "checksums": []}
                continue
            except (UnreadableClip, av.FFmpegError, OSError) as error:
                # Never the text of FFmpeg's error, which has the whole URL.
                own = isinstance(error, UnreadableClip)
                cause = str(error) if own else getattr(error, "strerror", None) or "no answer"
                broken = self.recording and (own or isinstance(error, av.InvalidDataError))
            if not (self._received or self._resumed):
                raise InputError(f"data.path: no video comes from {self._shown} ({cause})")
            if broken and broken_at == self._place:  # twice, so it is not the connection
                log.warning("Skipping what cannot be read of %s: %s", self._shown, cause)
                return
            broken_at = self._place if broken else None
            if down_since is None or self._received > before:
                log.warning("Lost %s (%s); reconnecting", self._shown, cause)
                self.position["reconnections"] += 1
                down_since, pause = time.monotonic(), FIRST_RETRY_SECONDS
            elif time.monotonic() - down_since > self._patience:
                raise RunError(
                    f"{self._shown} has been down for longer than data.retry_seconds ({cause})"
                )
            with self.changed:
                self.changed.wait_for(lambda: self.closed, min(pause, self._patience))
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    def _receive(self) -> None:
        """Queue frames for as long as the connection holds."""
        # UDP does not get through NAT or into a container, and tears frames where it does.
        options = {"rtsp_flags": "prefer_tcp"} if self._url.lower().startswith("rtsp") else {}
        with av.open(self._url, container_options=options, timeout=SILENCE_SECONDS) as container:
            track = Track(container)
            sized = bool(container.size) and not container.format.name.endswith(ENDLESS_FORMATS)
            self.recording = sized or bool(container.duration)
            for pixels, place in (self._unread if self.recording else self._arriving)(track):
                with self.changed:
                    if self.recording:
                        self.changed.wait_for(lambda: self.closed or not self._full())
                    if self.closed:
                        return
                    if self._full():
                        self.position["dropped_frames"] += 1
                        self.position["damaged_frames"] += self.frames[0][1]
                    self.frames.append((pixels.copy(), track.take_damage(), place))
                    self._received, self._place = self._received + 1, place
                    self.changed.notify_all()

    def _arriving(self, track: Track) -> Iterator[tuple[np.ndarray, Position]]:
        fit = FrameFitter(self._format, track.stream)
        packets = itertools.takewhile(
            lambda _: not self.closed and track.damaged_in_a_row < HOPELESS_PACKETS, track.packets()
        )
        for each in thin(track.decode(packets), self._format):
            yield fit(each.frame), self._place

    def _unread(self, track: Track) -> Iterator[tuple[np.ndarray, Position]]:
        """A recording from its start, which every server can give, less what was queued before."""
        fit = FrameFitter(self._format, track.stream)
        read, checksums = self._place["frames"], self._place["checksums"]
        # A packet waits for the next, so that the piece of one at a cut is never decoded.
        demuxed = itertools.chain(track.container.demux(track.stream), [None])
        packets = (packet for packet, _ in itertools.pairwise(demuxed) if not self.closed)
        number = 0
        for number, each in enumerate(thin(track.decode_whole(packets), self._format), start=1):
            marked = number.bit_count() == 1
            if number > read:
                pixels = fit(each.frame)
                checksums = [*checksums, checksum(pixels)] if marked else checksums
                yield pixels, {"frames": number, "checksums": checksums}
            else:
                track.take_damage()  # it was counted when they were read
                if marked and checksum(fit(each.frame)) != checksums[number.bit_length() - 1]:
                    raise _OtherRecording
        if number > read:
            with self.changed:
                self.position["damaged_frames"] += track.take_damage()

    def _full(self) -> bool:
        return len(self.frames) == self.frames.maxlen
