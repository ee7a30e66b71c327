"""Decoded frames on disk, shared between runs and bounded in size."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np
from filelock import FileLock

from aso_ray.core.errors import InputError
from aso_ray.core.files import atomic_writer
from aso_ray.streams.video import clip
from aso_ray.streams.video.clip import Chunks, Clip, Cursor, Pick, UnreadableClip
from aso_ray.streams.video.decoding import VideoFile

log = logging.getLogger(__name__)

SUFFIX = ".frames"
# Part of each name, so that files of another layout are never read.
LAYOUT = 2


class FrameCache:
    """Once full it takes no more. Runs scan their clips in the same order, so evicting the least
    recently used would always drop the clip that is needed soonest."""

    def __init__(self, folder: Path, limit_bytes: float) -> None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"data.cache: {folder}: {error.strerror}") from None
        self.folder, self._limit = folder, limit_bytes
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


@dataclass(eq=False, kw_only=True)
class CachedVideo(VideoFile):
    cache: FrameCache

    def chunks(self, after: Cursor = clip.START) -> Chunks:
        """A cache that fails, as on a full disk, costs only time."""
        try:
            with closing(self._through_cache(after)) as chunks:
                for chunk in chunks:
                    yield chunk
                    if len(chunk):
                        after = Cursor(after.frames + len(chunk), int(chunk["stamp"][-1]))
        except OSError as error:
            log.warning("Reading %s without data.cache: %s", self.name, error.strerror)
            yield from super().chunks(after)

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        # A long file is sampled by seeking; the cache must not change which frames that gives.
        if not self.is_long():
            with suppress(UnreadableClip):  # decoding says whether some of it will do
                return Clip.pick(self, *picks)
        return super().pick(*picks)

    def _through_cache(self, after: Cursor) -> Chunks:
        stat, size = self.path.stat(), self.format.dtype.itemsize
        identity = ascii((LAYOUT, str(self.path), stat.st_size, stat.st_mtime_ns, self.format))
        path = self.cache.folder / (hashlib.sha256(identity.encode()).hexdigest()[:32] + SUFFIX)
        if path.exists():
            with path.open("rb") as file:
                file.seek(after.frames * size)
                while len(chunk := np.fromfile(file, self.format.dtype, clip.CHUNK_FRAMES)):
                    yield chunk
        elif after.frames:
            yield from super().chunks(after)
        else:
            with self.cache.writer(path, self.count() * size) as file:
                for chunk in super().chunks():
                    if file is not None:
                        file.write(chunk.tobytes())
                    yield chunk
