"""What a run has read of each clip, so that it can go on when clips come, go, grow or move."""

import base64
import json
import logging
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from aso_ray.streams.base import Position
from aso_ray.streams.video.clip import NO_STAMP, START, Clip, Cursor, UnreadableClip, checksum

log = logging.getLogger(__name__)

# Clips that are no longer there are remembered, in case their disk comes back; but only so many.
MOST_ABSENT = 100_000


@dataclass(slots=True, eq=False)
class Entry:
    name: str
    fingerprint: Any = None
    """The clip's, from before it was read."""
    frames: int = 0
    stamp: int = NO_STAMP
    first_frame: int | None = None
    """Its checksum."""
    finished: bool = False

    @property
    def cursor(self) -> Cursor:
        return Cursor(self.frames, self.stamp)

    def advance(self, frames: np.ndarray) -> None:
        if not self.frames:
            self.first_frame = checksum(frames["pixels"][0])
        self.frames, self.stamp = self.frames + len(frames), int(frames["stamp"][-1])


def pack(entries: Iterable[Entry]) -> str:
    rows = [[e.name, e.fingerprint, e.frames, e.stamp, e.first_frame, e.finished] for e in entries]
    return base64.b64encode(zlib.compress(json.dumps(rows).encode(), 1)).decode()


def unpack(text: str) -> list[Entry]:
    return [Entry(*row) for row in json.loads(zlib.decompress(base64.b64decode(text)))]


def match(entries: Sequence[Entry], clips: Sequence[Clip]) -> list[Entry | None]:
    """Each clip's entry, brought up to date, or None for a clip that is new.

    Content decides, since clips get moved and names used again. A name only tells copies apart, and
    says which clip may have grown.
    """
    fingerprints = [fingerprint(clip) for clip in clips]
    found: list[Entry | None] = [None] * len(clips)
    free = dict.fromkeys(entries)
    for by_name, by_content in ((True, True), (False, True), (True, False)):
        waiting: dict[Any, deque[Entry]] = defaultdict(deque)
        for entry in free:
            waiting[by_name and entry.name, by_content and str(entry.fingerprint)].append(entry)
        for index, (clip, now) in enumerate(zip(clips, fingerprints, strict=True)):
            key = by_name and clip.name, by_content and str(now)
            if found[index] or now is None or not waiting.get(key):
                continue
            entry = waiting[key].popleft() if by_content else waiting[key].pop()
            if by_content or _follow_change(entry, clip):
                found[index], entry.name = entry, clip.name
                del free[entry]
    return found


def fingerprint(clip: Clip) -> Any:
    """None if it cannot be read, which reading it will report."""
    with suppress(OSError):
        return clip.fingerprint()
    return None


def upgraded(position: Position, clips: Sequence[Clip]) -> Position:
    """Version 0.1 listed the clips up to the one that was being read, and had a cursor in that."""
    if "cursor" not in position:
        return position
    by_name = {clip.name: clip for clip in clips}
    entries = []
    for number, (name, earlier) in enumerate(position["clips"], start=1):
        entry = Entry(name, earlier, finished=number < len(position["clips"]))
        if not entry.finished:
            entry.frames, entry.stamp = position["cursor"]
        if clip := by_name.get(name):
            if entry.finished:
                with suppress(UnreadableClip):
                    entry.frames = clip.count()
            elif entry.frames and entry.stamp == NO_STAMP:  # a raw stream, which `fps` left whole
                entry.stamp = (entry.frames - 1) * clip.format.stride
            entry.fingerprint, (entry.frames, entry.stamp) = clip.upgraded(earlier, entry.cursor)
        entries.append(entry)
    frames = sum(entry.frames for entry in entries)
    return position | {"clips": pack(entries), "frames": frames, "damaged": 0}


def _follow_change(entry: Entry, clip: Clip) -> bool:
    """Whether a clip that has changed goes on from the entry of its name."""
    cursor = None if entry.frames else START
    if entry.frames:
        with suppress(OSError, UnreadableClip):
            cursor = clip.continued(entry.fingerprint, entry.cursor, entry.first_frame)
    if cursor is None:
        log.warning("%s is not what the run read under that name, so it counts as new", clip.name)
        return False
    entry.fingerprint, entry.finished = fingerprint(clip), False
    entry.frames, entry.stamp = cursor
    return True
