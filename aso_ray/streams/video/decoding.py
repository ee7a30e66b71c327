"""A video file as a clip, through PyAV."""

import math
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from aso_ray.core.objects import AnyPath
from aso_ray.streams.video import clip
from aso_ray.streams.video.clip import Chunks, Clip, Cursor, FrameFormat, Pick, UnreadableClip
from aso_ray.streams.video.packets import Decoded, Track, thin

# Below this many pixels a frame, the codec's own threads cost more than they save.
THREADED_PIXELS = 640 * 360
# Past this many frames, picking a few of them seeks instead of decoding all.
LONG_CLIP_FRAMES = 1000
# Headers often miss the count of frames by this many.
LENGTH_DOUBT = 1
FINGERPRINT_BYTES = 2**14
RGB, AREA = av.VideoFormat("rgb24"), Interpolation.AREA


@dataclass(eq=False)
class VideoFile(Clip):
    path: AnyPath
    _header: tuple[int, float, bool] | None = None

    @property
    def _extent(self) -> tuple[int, float, bool]:
        """Its frames and seconds, by its header if that says, and whether a time can be sought."""
        if self._header is None:  # Python 3.11's cached_property lets only one thread in
            with self._open() as track:
                stream, seconds = track.stream, track.promised_seconds()
                frames = stream.frames or round(seconds * (stream.average_rate or 0))
                frames = frames or sum(packet.size > 0 for packet in track.container.demux(stream))
                self._header = frames, seconds or float(frames / track.rate), seconds > 0
        return self._header

    def is_long(self) -> bool:
        frames, _, seekable = self._extent
        return frames > LONG_CLIP_FRAMES and seekable

    def count(self) -> int:
        frames, seconds, _ = self._extent
        if self.format.fps and seconds:
            frames = min(frames, math.ceil(seconds * self.format.fps))
        return math.ceil(frames / self.format.stride)

    def chunks(self, after: Cursor = clip.START) -> Chunks:
        # A chunk waits for the frame after it, so that the last can carry the damage that follows.
        chunk, filled = np.empty(clip.CHUNK_FRAMES - 1, self.format.dtype), 0
        try:
            with self._kept_after(after) as (track, kept):
                fit = frame_fitter(self.format, track.pixel_aspect)
                for frame, stamp, time in kept:
                    if filled == len(chunk):
                        yield chunk
                        chunk, filled = np.empty_like(chunk), 0
                    seconds = 0 if time is None else time - track.start
                    chunk[filled] = stamp, seconds, track.take_damage(), fit(frame)
                    filled += 1
                chunk["damaged"][filled - 1] += track.take_damage()
        except UnreadableClip:
            yield chunk[:filled]
            raise
        yield chunk[:filled]

    def fingerprint(self) -> Any:
        return file_fingerprint(self.path)

    def continued(self, earlier: Any, cursor: Cursor, first_frame: int | None) -> Cursor | None:
        """A recorder appends to its file, and may write the header again when it closes it."""
        if not isinstance(earlier, list) or self.path.stat().st_size < earlier[0]:
            return None
        if file_fingerprint(self.path, earlier[0]) == earlier:
            return cursor
        with closing(self.chunks()) as chunks:
            opening = next(chunks)["pixels"][:1]
        return cursor if clip.checksum(opening) == first_frame else None

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        if self.is_long():
            return [self._pick_by_seeking(*each) for each in picks]
        return self._pick_in_one_pass(picks, self.count())

    def _pick_by_seeking(self, count: int, consecutive: bool) -> np.ndarray:
        with self._open() as track:
            container, seconds = track.container, track.promised_seconds()
            fit = frame_fitter(self.format, track.pixel_aspect)
            shares = [0.5] if consecutive else (np.arange(count) + 0.5) / count
            picked: list[np.ndarray] = []
            for share in shares:
                # The key frame before each time will do, and needs no other frame decoded.
                container.seek((container.start_time or 0) + int(share * seconds * av.time_base))
                kept = thin(track.decode(track.packets()), self.format)
                picked += (fit(k.frame) for k in islice(kept, count if consecutive else 1))
        if not picked:
            raise UnreadableClip("it has no frames")
        return np.stack(picked)[np.arange(count) * len(picked) // count]

    def _pick_in_one_pass(self, picks: tuple[Pick, ...], expected: int) -> list[np.ndarray]:
        """Scale only the frames that may be picked, if the clip has about the expected length."""
        lengths = range(max(expected - LENGTH_DOUBT, 1), expected + LENGTH_DOUBT + 1)
        wanted = {i for each in picks for length in lengths for i in each.indices(length).tolist()}
        pixels: list[Any] = []
        try:
            with self._kept_after(clip.START) as (track, kept):
                fit = frame_fitter(self.format, track.pixel_aspect)
                for index, each in enumerate(kept):
                    pixels.append(fit(each.frame) if index in wanted else None)
        except UnreadableClip:
            if not pixels:  # otherwise what came before the fault will do
                raise
        if len(pixels) not in lengths:
            return self._pick_in_one_pass(picks, len(pixels))
        return [np.stack([pixels[i] for i in each.indices(len(pixels))]) for each in picks]

    @contextmanager
    def _kept_after(self, after: Cursor) -> Iterator[tuple[Track, Iterator[Decoded]]]:
        """Seek to the cursor's frame; where a file has no such timestamp, count up to it."""
        for seeking in (True, False) if after.frames and after.stamp != clip.NO_STAMP else (False,):
            with self._open(threaded=True) as track:
                frames = track.find(after.stamp) if seeking else track.decode_whole(track.packets())
                if frames is not None:
                    kept = thin(frames, self.format)
                    for _ in islice(kept, 1 if seeking else after.frames):
                        track.take_damage()  # it was counted when they were read
                    yield track, kept
                    return

    @contextmanager
    def _open(self, threaded: bool = False) -> Iterator[Track]:
        try:
            # FFmpeg reads a local file itself, without the interpreter's lock.
            source = f"file:{self.path}" if isinstance(self.path, Path) else self.path.open("rb")
            with av.open(source, "r") as container:
                track = Track(container, self.format.fps if threaded else None)
                if threaded:
                    codec = track.stream.codec_context
                    large = codec.width * codec.height >= THREADED_PIXELS
                    codec.thread_type = "AUTO" if large else "NONE"
                yield track
        except (av.FFmpegError, OSError) as error:
            raise UnreadableClip(error.strerror or str(error)) from error


def frame_fitter(form: FrameFormat, pixel_aspect: float) -> Callable[[av.VideoFrame], np.ndarray]:
    """Makes a frame upright, with square pixels, scaled to cover the format and cropped to it."""
    # Clips are decoded side by side, and waking threads for each frame would cost more.
    reformat = partial(VideoReformatter().reformat, format=RGB, threads=1)

    def fit(frame: av.VideoFrame) -> np.ndarray:
        turns = round(frame.rotation / 90) % 4
        if form.fit:
            aspect = 1 / pixel_aspect if turns % 2 else pixel_aspect
            return form.fit(np.rot90(reformat(frame).to_ndarray(), turns), aspect)
        width, height = (form.height, form.width) if turns % 2 else (form.width, form.height)
        columns, rows = frame.width * pixel_aspect, frame.height
        scale = max(width / columns, height / rows)
        cover = max(round(columns * scale), width), max(round(rows * scale), height)
        left, top = (cover[0] - width) // 2, (cover[1] - height) // 2
        scaled = reformat(frame, *cover, interpolation=AREA).to_ndarray()
        cropped = scaled[top : top + height, left : left + width]
        return np.rot90(cropped, turns) if turns else cropped

    return fit


def file_fingerprint(path: AnyPath, size: int | None = None) -> list[int]:
    """The size, and a checksum of three stretches: reading 200 hours of video would take long."""
    size = path.stat().st_size if size is None else size
    crc = 0
    with path.open("rb") as file:
        for offset in (0, size // 2, max(size - FINGERPRINT_BYTES, 0)):
            file.seek(offset)
            crc = zlib.crc32(file.read(min(FINGERPRINT_BYTES, size - offset)), crc)
    return [size, crc]
