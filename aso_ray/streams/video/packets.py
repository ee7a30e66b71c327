"""From a container's packets to timed frames, for files and URLs alike."""

import itertools
import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import av
from av.codec.context import Flags
from av.container import InputContainer
from av.stream import Disposition

from aso_ray.streams.video.clip import NO_STAMP, FrameFormat, UnreadableClip

LARGEST_SOURCE_SIDE = 16_384
# A file that holds less than this share of what its header promises was cut short.
WHOLE_SHARE = 0.8
# The furthest that a codec moves a frame from its place, there and back.
REORDER_FRAMES = 32
PROGRESSIVE = 1  # of FFmpeg's field orders


class Decoded(NamedTuple):
    frame: av.VideoFrame
    stamp: int
    """What finds it again: its timestamp, or in a raw stream, which has none, its number."""
    time: float | None


class Track:
    """A container's video. A damaged packet costs its own frame, and is counted."""

    def __init__(self, container: InputContainer, fps: float | None = None) -> None:
        """With `fps`, it may leave out frames that `thin` would drop."""
        tracks = container.streams.video
        if not tracks:
            raise UnreadableClip("it has no video track")
        self.container = container
        self.stream = min(tracks, key=lambda each: Disposition.attached_pic in each.disposition)
        if (codec := self.stream.codec_context) is None:
            raise UnreadableClip("FFmpeg has no decoder for it")
        if max(codec.width, codec.height) > LARGEST_SOURCE_SIDE:
            raise UnreadableClip(f"its frames pass {LARGEST_SOURCE_SIDE:,} pixels a side")
        self.raw = self.stream.start_time is None
        self.rate = self.stream.guessed_rate or 25
        self.pixel_aspect = float(self.stream.sample_aspect_ratio or 1)
        self._unit = self.stream.time_base or 1
        self._step = 1 / (self.rate * self._unit)  # from one frame's timestamp to the next
        self.start = float((self.stream.start_time or 0) * self._unit)
        # These store only the order of decoding, so FFmpeg's timestamps for B-frames are shuffled.
        self._delay = codec.reorder_depth if container.format.name in ("avi", "asf") else 0
        # After damage, HEVC drops the frames up to the next key frame unless told to flag them.
        self._flags_damage = codec.name == "hevc"
        if self._flags_damage:
            codec.flags |= Flags.output_corrupt
        self._damaged = 0
        self.damaged_in_a_row = 0
        # In other codecs, and in a frame's two fields, FFmpeg also skips pictures that are needed.
        skippable = codec.name == "h264" and codec.field_order == PROGRESSIVE
        self._fps = fps if skippable and not (self.raw or self._delay) else None
        self._recent: deque[tuple[object, int]] = deque(maxlen=REORDER_FRAMES)

    def promised_seconds(self) -> float:
        """Its length by the header, or 0."""
        container, stream = self.container, self.stream
        if stream.frames and stream.average_rate and container.format.name == "avi":
            return float(stream.frames / stream.average_rate)  # its duration is a guess from size
        own = float((stream.duration or 0) * self._unit)
        if own and container.format.name != "asf":
            return own
        # The rest give the time of the end, and Matroska that of one track only as a tag.
        whole = (container.duration or 0) / av.time_base
        end = own or min(_clock_seconds(stream.metadata.get("DURATION", "")), whole) or whole
        return end - self.start if end > self.start else end

    def take_damage(self) -> int:
        """How many frames have been lost since the last call."""
        damaged, self._damaged = self._damaged, 0
        return damaged

    def packets(self) -> Iterator[av.Packet | None]:
        """Where the container breaks off, the frames that the decoder holds back still come."""
        try:
            yield from self.container.demux(self.stream)
        except av.FFmpegError:
            yield None
            raise

    def decode(self, packets: Iterable[av.Packet | None]) -> Iterator[Decoded]:
        numerator, denominator = self._unit.numerator, self._unit.denominator
        following = 0 if self.raw else None
        for number, frame in enumerate(self._frames(packets)):
            ticks = stamp = frame.pts
            if self._delay:
                ticks = None if frame.dts is None else frame.dts - round(self._delay * self._step)
            if ticks is None:
                ticks = following
            if stamp is None:
                stamp = number if self.raw else NO_STAMP
            if ticks is None:
                yield Decoded(frame, stamp, None)
            else:
                following = ticks + (frame.duration or round(self._step))
                yield Decoded(frame, stamp, ticks * numerator / denominator)

    def decode_whole(self, packets: Iterable[av.Packet | None]) -> Iterator[Decoded]:
        """FFmpeg ends a truncated file quietly, so its end is held against the header."""
        last = None
        for last in self.decode(packets):
            yield last
        if last is None:
            raise UnreadableClip("it has no frames")
        if last.time is not None:
            promised, frames = self.promised_seconds(), 1 + self.damaged_in_a_row
            reached = last.time - self.start + float(last.frame.duration * self._unit)
            if reached + frames / (self.stream.average_rate or 1) < WHOLE_SHARE * promised:
                raise UnreadableClip(f"it is truncated, at {reached:.1f} s of {promised:.1f}")

    def find(self, stamp: int) -> Iterator[Decoded] | None:
        """The frames from the one with that stamp on, or None if seeking misses it."""
        doubt = round(REORDER_FRAMES * self._step) if self._delay else 0
        try:
            if not self.raw:
                self.container.seek(max(stamp - doubt, 0) if doubt else stamp, stream=self.stream)
            frames = self.decode_whole(self.packets())
            for each in frames:
                if each.stamp == stamp:
                    return itertools.chain([each], frames)
                if each.stamp == NO_STAMP or each.stamp > stamp + doubt:
                    break
        except (av.FFmpegError, UnreadableClip):
            pass  # a reading from the start will meet the fault again, if it is the file's
        return None

    def _frames(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame]:
        for packet in packets:
            if self._fps:
                # Only a frame that no other refers to is really skipped.
                skip = packet is not None and self._follows_in_its_tick(packet, self._fps)
                self.stream.codec_context.skip_frame = "NONREF" if skip else "DEFAULT"
            frames: Sequence[av.VideoFrame | None] = [None]
            with suppress(av.FFmpegError):
                frames = self.stream.decode(packet)
            for frame in frames:
                if frame is None or (self._flags_damage and frame.is_corrupt):
                    self._damaged += 1
                    self.damaged_in_a_row += 1
                    continue
                if packet is not None and packet.size:  # not just held back until the end
                    self.damaged_in_a_row = 0
                yield frame

    def _follows_in_its_tick(self, packet: av.Packet, fps: float) -> bool:
        if (stamp := packet.pts) is None or packet.is_discard:
            return False
        tick = _tick(stamp * self._unit.numerator / self._unit.denominator, fps)
        follows = any(other == tick and earlier < stamp for other, earlier in self._recent)
        self._recent.append((tick, stamp))
        return follows


def thin(frames: Iterator[Decoded], frame_format: FrameFormat) -> Iterator[Decoded]:
    """The first frame of each 1/fps of a second, and of those, one in `stride`."""
    if fps := frame_format.fps:
        timed = itertools.groupby(frames, lambda each: _tick(each.time, fps))
        frames = (next(group) for _, group in timed)
    return itertools.islice(frames, 0, None, frame_format.stride)


def _tick(time: float | None, fps: float) -> object:
    # The small lead keeps a frame that is on a tick from rounding down to the one before.
    return object() if time is None else math.floor(time * fps + 1e-6)


def _clock_seconds(text: str) -> float:
    found = re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", text.strip())
    return 3600 * int(found[1]) + 60 * int(found[2]) + float(found[3]) if found else 0
