"""Decoded frames on disk, shared between runs and bounded in size."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from aso_ray.files import atomic_writer
from aso_ray.streams.video.clip import CHUNK_FRAMES, START, Chunks, Clip, Cursor, Pick
from aso_ray.streams.video.decoding import VideoFile

SUFFIX = ".frames"


class FrameCache:
    """Once full it takes no more. Runs scan their clips in the same order, so evicting the least
    recently used would always drop the clip that is needed soonest."""

    def __init__(self, folder: Path, limit_bytes: float) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self._limit = limit_bytes
        self._sizes: dict[str, int] = {}

    @contextmanager
    def writer(self, path: Path, size: int) -> Iterator[BinaryIO | None]:
        """A file with `size` bytes set aside for it, or None if there is no room."""
        with ExitStack() as stack:
            file = None
            with FileLock(self.folder / ".lock"):
                if self._used() + size <= self._limit:
                    file = stack.enter_context(atomic_writer(path, durable=False))
                    file.truncate(size)
            yield file
            if file is not None:
                file.truncate()

    def _used(self) -> int:
        """Bytes on disk, with what other runs have written or set aside."""
        used = 0
        for entry in os.scandir(self.folder):
            with suppress(FileNotFoundError):
                size = self._sizes.get(entry.name) or entry.stat().st_size
                used += size
                if entry.name.endswith(SUFFIX):  # finished, so its size is final
                    self._sizes[entry.name] = size
        return used


class CachedClip(Clip):
    def __init__(self, source: VideoFile, cache: FrameCache) -> None:
        super().__init__(source.name, source.format, source.label)
        self._source, self._cache = source, cache
        stat = source.path.stat()
        identity = ascii((str(source.path), stat.st_size, stat.st_mtime_ns, source.format))
        self._path = cache.folder / (hashlib.sha256(identity.encode()).hexdigest()[:32] + SUFFIX)

    def count(self) -> int:
        return self._source.count()

    def fingerprint(self, earlier: Any = None) -> Any:
        return self._source.fingerprint(earlier)

    def chunks(self, after: Cursor = START) -> Chunks:
        size = self.format.dtype.itemsize
        if self._path.exists():
            with self._path.open("rb") as file:
                file.seek(after.frames * size)
                while len(chunk := np.fromfile(file, self.format.dtype, CHUNK_FRAMES)):
                    yield chunk
        elif after.frames:
            yield from self._source.chunks(after)
        else:
            with self._cache.writer(self._path, self.count() * size) as file:
                for chunk in self._source.chunks():
                    if file is not None:
                        file.write(chunk.tobytes())
                    yield chunk

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        # A long file is sampled by seeking; the cache must not change which frames that gives.
        if self._source.is_long():
            return self._source.pick(*picks)
        return super().pick(*picks)
