"""Clips played one after another, decoded in parallel and a bounded distance ahead."""

import logging
from collections import deque
from collections.abc import Container, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Any

import numpy as np

from aso_ray.core.errors import InputError
from aso_ray.core.machine import keep_freed_memory, usable_cores
from aso_ray.streams.ahead import ReadAhead
from aso_ray.streams.base import Position
from aso_ray.streams.chunked import ChunkedStream
from aso_ray.streams.video import ledger
from aso_ray.streams.video.clip import Chunks, Clip, FrameFormat, UnreadableClip
from aso_ray.streams.video.ledger import Entry

log = logging.getLogger(__name__)

CHUNKS_AHEAD = 4
MOST_THREADS = 16


class NoneReadable(InputError):
    """Of the clips that a stream was given."""


class FrameStream(ChunkedStream):
    """Hands out uint8 frames of shape (height, width, 3). An unreadable clip is skipped."""

    def __init__(
        self, clips: Sequence[Clip], facts: dict[str, Any], form: FrameFormat | None = None
    ) -> None:
        super().__init__(np.empty(0, (form or clips[0].format).dtype))
        self._clips, self._workers, self._facts = clips, decoding_threads(), facts
        self._skipped: dict[str, str] = {}
        self._entries: dict[Entry, None] = {}  # an ordered set
        self._waiting = deque((clip, Entry(clip.name)) for clip in clips)
        self._decoders: deque[ReadAhead[np.ndarray]] = deque()  # of the first that are waiting
        self._frames = self._damaged = 0
        self._entry: Entry | None = None  # of `chunk`
        self._warned: Entry | None = None
        self._entered = 0  # how much of `chunk` the entry and the counts include
        keep_freed_memory()
        with ThreadPoolExecutor(self._workers) as pool:
            self._counts = list(pool.map(self._count, clips))
        self.length = sum(self._counts)
        if len(self._skipped) == len(clips) and not self.live:
            name, problem = clips[0].name, self._skipped[clips[0].name]
            raise NoneReadable(f"data.path: no video is readable. {name}: {problem}")

    def read(self, count: int) -> np.ndarray:
        return np.concatenate([piece["pixels"] for piece in (self._empty, *self.pieces(count))])

    def next_stretch(self) -> tuple[str, int]:
        at_hand = self.ready() and max(self.left_in_chunk(), 1)
        return self._entry.name if self._entry else "", at_hand

    def located(self, count: int) -> Iterator[tuple[list[str], list[int], np.ndarray]]:
        """The whole stream in blocks of about `count`: each frame's clip, its number among those
        kept of that clip, and its record."""
        while True:
            names, numbers, chunks = list[str](), list[int](), []
            while len(names) < count and (chunk := self.next_chunk()) is not None and self._entry:
                names += [self._entry.name] * len(chunk)
                numbers += range(self._entry.frames, self._entry.frames + len(chunk))
                self.chunk, self.taken = chunk, len(chunk)
                chunks.append(chunk)
            if not chunks:
                return
            yield names, numbers, np.concatenate(chunks)

    def next_chunk(self) -> np.ndarray | None:
        self._enter_taken()
        while self._waiting:
            for clip, entry in islice(self._waiting, len(self._decoders), self._workers):
                self._decoders.append(ReadAhead(_decode(clip, entry), CHUNKS_AHEAD + 1))
            clip, entry = self._waiting[0]
            try:
                for chunk in filter(len, self._decoders[0]):
                    self._entry, self._entered = entry, 0
                    return chunk
                if self._entry is entry:  # it may have been incomplete at an earlier try
                    self._skipped.pop(clip.name, None)
                entry.finished = True
            except UnreadableClip as problem:
                self._skip(clip, problem)
            finally:
                self._entries[entry] = None
            self._decoders.popleft().close()
            self._waiting.popleft()
        return None

    def position(self) -> Position:
        self._enter_taken()
        return {
            "clips": ledger.pack(self._entries),
            "frames": self._frames,
            "damaged": self._damaged,
            "skipped": dict(self._skipped),
            "counted": sum(self._counts),
        }

    def seek(self, position: Position) -> None:
        position = ledger.upgraded(position, self._clips)
        entries = ledger.unpack(position["clips"])
        self._entries = dict.fromkeys(entries)
        self._frames, self._damaged = position["frames"], position["damaged"]
        self._skipped |= position["skipped"]
        self._waiting.clear()
        absent, counts = self._queue(self._clips), dict(zip(self._clips, self._counts, strict=True))
        to_come = sum(max(counts[clip] - entry.frames, 0) for clip, entry in self._waiting)
        # The same data keeps its first estimate, so that evaluations fall where they would have.
        changed = absent or ledger.pack(entries) != position["clips"]
        if changed or position.get("counted") != self.length:
            self.length = self._frames + to_come

    def is_at(self, position: Position) -> bool:
        def read(position: Position) -> tuple[list[Any], list[int], list[str]]:
            entries = [e for e in ledger.unpack(position["clips"]) if e.frames]
            whole = [e.fingerprint for e in entries if e.name not in position["skipped"]]
            return whole, [e.frames for e in entries[-1:]], sorted(position["skipped"])

        return read(ledger.upgraded(position, self._clips)) == read(self.position())

    def facts(self) -> dict[str, Any]:
        self._enter_taken()
        skipped = {"skipped_clip_names": sorted(self._skipped)} if self._skipped else {}
        damaged = {"damaged_frames": self._damaged} if self._damaged else {}
        return self._facts | {"skipped_clips": len(self._skipped)} | skipped | damaged

    def close(self) -> None:
        while self._decoders:
            self._decoders.pop().close()

    def _queue(self, clips: Sequence[Clip], unchanged: Container[str] = ()) -> list[Entry]:
        """What has not been read of `clips`. Returns the entries that are of none of them, nor of
        the `unchanged` clips that were queued before."""
        entries = [entry for entry in self._entries if entry.name not in unchanged]
        found = ledger.match(entries, clips)
        for clip, entry in zip(clips, found, strict=True):
            if not (entry and entry.finished):
                self._waiting.append((clip, entry or Entry(clip.name)))
        present = set(found)
        absent = [entry for entry in entries if entry not in present]
        for entry in absent[: -ledger.MOST_ABSENT]:
            del self._entries[entry]
        return absent

    def _enter_taken(self) -> None:
        if self._entry is None or not len(frames := self.chunk[self._entered : self.taken]):
            return
        self._entry.advance(frames)
        self._entered, self._frames = self.taken, self._frames + len(frames)
        if damaged := int(frames["damaged"].sum()):
            self._damaged += damaged
            if self._warned is not self._entry:
                log.warning("Passing over the damaged frames of %s", self._entry.name)
            self._warned = self._entry

    def _count(self, clip: Clip) -> int:
        try:
            return clip.count()
        except UnreadableClip as problem:
            self._skip(clip, problem)
            return 0

    def _skip(self, clip: Clip, problem: UnreadableClip) -> None:
        if clip.name not in self._skipped:
            log.warning("Skipping what cannot be read of %s: %s", clip.name, problem)
        self._skipped.setdefault(clip.name, str(problem))


def decoding_threads() -> int:
    return min(usable_cores() + 1, MOST_THREADS)


def _decode(clip: Clip, entry: Entry) -> Chunks:
    """On a thread of its own; PyAV works without the interpreter's lock."""
    # First: what a recorder appends meanwhile must make the clip look changed.
    if entry.fingerprint is None:
        entry.fingerprint = ledger.fingerprint(clip)
    yield from clip.chunks(entry.cursor)
