"""Clips played one after another, decoded in parallel and a bounded distance ahead."""

import logging
import queue
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from typing import Any

import numpy as np

from aso_ray.errors import InputError
from aso_ray.machine import keep_freed_memory, usable_cores
from aso_ray.streams.base import Position
from aso_ray.streams.chunked import ChunkedStream
from aso_ray.streams.video.clip import START, Clip, Cursor, UnreadableClip

log = logging.getLogger(__name__)

CHUNKS_AHEAD = 4
MOST_THREADS = 16


class FrameStream(ChunkedStream):
    """Hands out uint8 frames of shape (height, width, 3). An unreadable clip is skipped."""

    def __init__(self, clips: Sequence[Clip], facts: dict[str, Any]) -> None:
        super().__init__(np.empty(0, clips[0].format.dtype))
        self._clips, self._workers, self._facts = clips, decoding_threads(), facts
        self._skipped: dict[str, str] = {}
        self._fingerprints: list[Any] = []
        self._decoders: deque[_Decoder] = deque()
        self._index = 0  # of the clip being decoded
        self._start = START  # where its decoder starts
        self._chunk_clip, self._chunk_start = 0, START  # where `chunk` came from
        keep_freed_memory()
        with ThreadPoolExecutor(self._workers) as pool:
            self.length = sum(pool.map(self._count, clips))
        if len(self._skipped) == len(clips):
            name, problem = clips[0].name, self._skipped[clips[0].name]
            raise InputError(f"data.path: no video is readable. {name}: {problem}")

    def read(self, count: int) -> np.ndarray:
        return np.concatenate([piece["pixels"] for piece in (self._empty, *self.pieces(count))])

    def located(self, count: int) -> Iterator[tuple[list[str], list[int], np.ndarray]]:
        """The whole stream in blocks of about `count`: each frame's clip, its number among those
        kept of that clip, and its record."""
        names: list[str] = []
        numbers: list[int] = []
        chunks = []
        while (chunk := self.next_chunk()) is not None:
            names += [self._clips[self._chunk_clip].name] * len(chunk)
            numbers += range(self._chunk_start.frames, self._start.frames)
            chunks.append(chunk)
            if len(names) >= count:
                yield names, numbers, np.concatenate(chunks)
                names, numbers, chunks = [], [], []
        if chunks:
            yield names, numbers, np.concatenate(chunks)

    def next_chunk(self) -> np.ndarray | None:
        while self._index < len(self._clips):
            for clip in self._clips[
                self._index + len(self._decoders) : self._index + self._workers
            ]:
                self._decoders.append(_Decoder(clip, START if self._decoders else self._start))
            try:
                chunk = self._decoders[0].take()
            except UnreadableClip as problem:
                self._skip(self._clips[self._index], problem)
                chunk = None
            if chunk is None:
                self._decoders.popleft()
                self._index, self._start = self._index + 1, START
            elif len(chunk):
                self._chunk_clip, self._chunk_start = self._index, self._start
                self._start = Cursor(self._start.frames + len(chunk), int(chunk["stamp"][-1]))
                return chunk
        return None

    def position(self) -> Position:
        cursor = self._chunk_start
        if self.taken:
            cursor = Cursor(cursor.frames + self.taken, int(self.chunk["stamp"][self.taken - 1]))
        for clip in self._clips[len(self._fingerprints) : self._chunk_clip + 1]:
            self._fingerprints.append([clip.name, _fingerprint(clip)])
        return {"clips": list(self._fingerprints), "cursor": list(cursor), "skipped": self._skipped}

    def seek(self, position: Position) -> None:
        for index, (name, earlier) in enumerate(position["clips"]):
            clip = self._clips[index] if index < len(self._clips) else None
            if clip is None or clip.name != name:
                found = "nothing" if clip is None else clip.name
                raise InputError(f"data.path has changed: {found} is where {name} was")
            if _fingerprint(clip, earlier) != earlier:
                raise InputError(f"data.path has changed: {name} is not what the run read")
        self._fingerprints = position["clips"]
        self._skipped |= position["skipped"]
        self._chunk_clip = self._index = len(position["clips"]) - 1
        self._chunk_start = self._start = Cursor(*position["cursor"])

    def facts(self) -> dict[str, Any]:
        skipped = {"skipped_clip_names": sorted(self._skipped)} if self._skipped else {}
        return self._facts | {"skipped_clips": len(self._skipped)} | skipped

    def close(self) -> None:
        while self._decoders:
            self._decoders.pop().cancel()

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


def _fingerprint(clip: Clip, earlier: Any = None) -> Any:
    with suppress(OSError):
        return clip.fingerprint(earlier)
    return None


class _Decoder:
    """Decodes one clip on a thread of its own; PyAV works without the interpreter's lock."""

    def __init__(self, clip: Clip, after: Cursor) -> None:
        self._chunks: queue.Queue[np.ndarray | Exception | None] = queue.Queue(CHUNKS_AHEAD)
        self._cancelled = False
        self._thread = threading.Thread(target=self._decode, args=(clip, after), daemon=True)
        self._thread.start()

    def take(self) -> np.ndarray | None:
        if isinstance(item := self._chunks.get(), Exception):
            raise item
        return item

    def cancel(self) -> None:
        self._cancelled = True
        while self._thread.is_alive():
            with suppress(queue.Empty):
                self._chunks.get(timeout=0.005)

    def _decode(self, clip: Clip, after: Cursor) -> None:
        try:
            with closing(clip.chunks(after)) as chunks:
                for chunk in chunks:
                    if self._cancelled:
                        return
                    self._chunks.put(chunk)
            self._chunks.put(None)
        except Exception as error:  # raised again on the reader's thread
            self._chunks.put(error)
