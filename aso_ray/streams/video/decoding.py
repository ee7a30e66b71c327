"""A video file as a clip, through PyAV."""

import itertools
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import Interpolation, VideoReformatter

from aso_ray.streams.video.clip import (
    CHUNK_FRAMES,
    NO_STAMP,
    START,
    Chunks,
    Clip,
    Cursor,
    FrameFormat,
    Pick,
    UnreadableClip,
)

# Below this many pixels a frame, the codec's own threads cost more than they save.
THREADED_PIXELS = 640 * 360
# Past this many frames, picking a few of them seeks instead of decoding all.
LONG_CLIP_FRAMES = 1000
# Headers often miss the count of frames by this many.
LENGTH_DOUBT = 1
# A file that holds less than this share of what its header promises was cut short.
WHOLE_SHARE = 0.8
FINGERPRINT_BYTES = 2**14
LARGEST_SOURCE_SIDE = 16_384
RGB, AREA = av.VideoFormat("rgb24"), Interpolation.AREA


class VideoFile(Clip):
    def __init__(
        self, path: Path, name: str, frame_format: FrameFormat, label: str | None = None
    ) -> None:
        super().__init__(name, frame_format, label)
        self.path = path
        self._header: tuple[int, float] | None = None

    @property
    def _extent(self) -> tuple[int, float]:
        """Its frames and seconds, by its header if that says."""
        if self._header is None:  # Python 3.11's cached_property lets only one thread in
            with self._open() as (container, stream):
                seconds = _promised_seconds(container, stream)
                frames = stream.frames or round(seconds * (stream.average_rate or 0))
                frames = frames or sum(packet.size > 0 for packet in container.demux(stream))
            self._header = frames, seconds
        return self._header

    def is_long(self) -> bool:
        frames, seconds = self._extent
        return frames > LONG_CLIP_FRAMES and seconds > 0

    def count(self) -> int:
        frames, seconds = self._extent
        if self.format.fps and seconds:
            frames = min(frames, math.ceil(seconds * self.format.fps))
        return math.ceil(frames / self.format.stride)

    def chunks(self, after: Cursor = START) -> Chunks:
        chunk, filled = np.empty(CHUNK_FRAMES, self.format.dtype), 0
        try:
            for frame in self._frames(after):
                chunk[filled] = frame
                filled += 1
                if filled == len(chunk):
                    yield chunk
                    chunk, filled = np.empty_like(chunk), 0
        except UnreadableClip:
            yield chunk[:filled]
            raise
        yield chunk[:filled]

    def fingerprint(self, earlier: Any = None) -> Any:
        return file_fingerprint(self.path, earlier)

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        if self.is_long():
            return [self._pick_by_seeking(*each) for each in picks]
        return self._pick_in_one_pass(picks, self.count())

    def _pick_by_seeking(self, count: int, consecutive: bool) -> np.ndarray:
        with self._open() as (container, stream):
            seconds = _promised_seconds(container, stream)
            fit = FrameFitter(self.format, stream)
            shares = [0.5] if consecutive else (np.arange(count) + 0.5) / count
            picked: list[np.ndarray] = []
            for share in shares:
                # The key frame before each time will do, and needs no other frame decoded.
                container.seek((container.start_time or 0) + int(share * seconds * av.time_base))
                frames = thin(container.decode(stream), self.format)
                picked += map(fit, itertools.islice(frames, count if consecutive else 1))
        if not picked:
            raise UnreadableClip("it has no frames")
        return np.stack(picked)[np.arange(count) * len(picked) // count]

    def _pick_in_one_pass(self, picks: tuple[Pick, ...], expected: int) -> list[np.ndarray]:
        """Scale only the frames that may be picked, if the clip has about the expected length."""
        lengths = range(max(expected - LENGTH_DOUBT, 1), expected + LENGTH_DOUBT + 1)
        wanted = {i for each in picks for length in lengths for i in each.indices(length).tolist()}
        with self._open() as (container, stream):
            fit, kept = FrameFitter(self.format, stream), self._kept_after(START, container, stream)
            pixels: list[Any] = [
                fit(frame) if i in wanted else None for i, frame in enumerate(kept)
            ]
        if len(pixels) not in lengths:
            return self._pick_in_one_pass(picks, len(pixels))
        return [np.stack([pixels[i] for i in each.indices(len(pixels))]) for each in picks]

    def _frames(self, after: Cursor) -> Iterator[tuple[int, float, np.ndarray]]:
        with self._open() as (container, stream):
            fit = FrameFitter(self.format, stream)
            start = float((stream.start_time or 0) * (stream.time_base or 0))
            for frame in self._kept_after(after, container, stream):
                stamp = NO_STAMP if frame.pts is None else frame.pts
                yield stamp, (frame.time or start) - start, fit(frame)

    def _kept_after(
        self, after: Cursor, container: InputContainer, stream: av.VideoStream
    ) -> Iterator[av.VideoFrame]:
        """Seek to the cursor's frame; where a file has no such timestamp, count up to it."""
        codec = stream.codec_context
        codec.thread_type = "AUTO" if codec.width * codec.height >= THREADED_PIXELS else "NONE"
        if after.frames and after.stamp != NO_STAMP:
            container.seek(after.stamp, stream=stream)
            frames = _decode_whole(container, stream)
            first = next((f for f in frames if f.pts is None or f.pts >= after.stamp), None)
            if first is not None and first.pts == after.stamp:
                yield from itertools.islice(
                    thin(itertools.chain([first], frames), self.format), 1, None
                )
                return
            with self._open() as reopened:
                yield from self._kept_after(Cursor(after.frames), *reopened)
        else:
            kept = thin(_decode_whole(container, stream), self.format)
            yield from itertools.islice(kept, after.frames, None)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        try:
            with av.open(f"file:{self.path}") as container:
                if not container.streams.video:
                    raise UnreadableClip("it has no video track")
                stream = container.streams.video[0]
                if (codec := stream.codec_context) is None:
                    raise UnreadableClip("FFmpeg has no decoder for it")
                if max(codec.width, codec.height) > LARGEST_SOURCE_SIDE:
                    raise UnreadableClip(f"its frames pass {LARGEST_SOURCE_SIDE:,} pixels a side")
                yield container, stream
        except (av.FFmpegError, OSError) as error:
            raise UnreadableClip(error.strerror or str(error)) from error


class FrameFitter:
    """Makes a frame upright, with square pixels, scaled to cover the format and cropped to it."""

    def __init__(self, frame_format: FrameFormat, stream: av.VideoStream) -> None:
        self._format = frame_format
        self._pixel_aspect = float(stream.sample_aspect_ratio or 1)
        self._reformatter = VideoReformatter()

    def __call__(self, frame: av.VideoFrame) -> np.ndarray:
        shape = frame.width, frame.height, frame.rotation
        cover, crop, turns = _fit(*shape, self._pixel_aspect, self._format)
        # Clips are decoded side by side, and waking threads for each frame would cost more.
        scaled = self._reformatter.reformat(frame, *cover, RGB, interpolation=AREA, threads=1)
        cropped = scaled.to_ndarray()[crop]
        return np.rot90(cropped, turns) if turns else cropped


@lru_cache
def _fit(
    columns: int, rows: int, rotation: int, pixel_aspect: float, frame_format: FrameFormat
) -> tuple[tuple[int, int], tuple[slice, slice], int]:
    """The size to scale a frame to, the part of that to keep, and its quarter turns."""
    turns = round(rotation / 90) % 4
    width, height = frame_format[:2] if turns % 2 == 0 else frame_format[1::-1]
    scale = max(width / (columns * pixel_aspect), height / rows)
    cover = max(round(columns * pixel_aspect * scale), width), max(round(rows * scale), height)
    left, top = (cover[0] - width) // 2, (cover[1] - height) // 2
    return cover, np.s_[top : top + height, left : left + width], turns


def thin(frames: Iterator[av.VideoFrame], frame_format: FrameFormat) -> Iterator[av.VideoFrame]:
    """The first frame of each 1/fps of a second, and of those, one in `stride`."""
    if fps := frame_format.fps:
        timed = itertools.groupby(frames, lambda frame: _tick(frame, fps))
        frames = (next(group) for _, group in timed)
    return itertools.islice(frames, 0, None, frame_format.stride)


def file_fingerprint(path: Path, earlier: Any = None) -> list[int]:
    """The size, and a checksum of three stretches: reading 200 hours of video would take long."""
    size = min(path.stat().st_size, earlier[0] if earlier else math.inf)
    crc = 0
    with path.open("rb") as file:
        for offset in (0, size // 2, max(size - FINGERPRINT_BYTES, 0)):
            file.seek(int(offset))
            crc = zlib.crc32(file.read(int(min(FINGERPRINT_BYTES, size - offset))), crc)
    return [int(size), crc]


def _decode_whole(container: InputContainer, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
    """FFmpeg ends a truncated file quietly, so its end is held against the header."""
    frame = None
    for frame in container.decode(stream):
        yield frame
    if frame is None:
        raise UnreadableClip("it has no frames")
    promised = _promised_seconds(container, stream)
    if frame.time is not None and frame.time_base is not None:
        reached = frame.time + float((frame.duration - (stream.start_time or 0)) * frame.time_base)
        if reached + 1 / (stream.average_rate or 1) < WHOLE_SHARE * promised:
            raise UnreadableClip(f"it is truncated, at {reached:.1f} s of {promised:.1f}")


def _promised_seconds(container: InputContainer, stream: av.VideoStream) -> float:
    if stream.frames and stream.average_rate and container.format.name == "avi":
        return float(stream.frames / stream.average_rate)  # its duration is guessed from its size
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / av.time_base


def _tick(frame: av.VideoFrame, fps: float) -> object:
    # The small lead keeps a frame that is on a tick from rounding down to the one before.
    return object() if frame.time is None else math.floor(frame.time * fps + 1e-6)
