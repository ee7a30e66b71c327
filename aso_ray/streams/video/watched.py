"""A folder into which a recorder writes videos, and from which it deletes them."""

import time
from contextlib import suppress

import numpy as np

from aso_ray.core.objects import AnyPath
from aso_ray.streams.base import Position
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.listing import ClipFinder, videos_in
from aso_ray.streams.video.stream import FrameStream

# A file is read once it has stayed the same from one look to the next.
LOOK_SECONDS = 2.0
# A large folder is looked at so seldom that it takes this share of the time.
LOOKING_SHARE = 0.1
PAUSE_SECONDS = 0.005


class WatchedFolder(FrameStream):
    live = True

    def __init__(self, folder: AnyPath, finder: ClipFinder) -> None:
        self._folder, self._finder = folder, finder
        self._seen = self._look()
        self._queued = dict(self._seen)
        super().__init__(self._clips_of(self._seen), {}, finder.format)
        self.length = None

    def ready(self) -> int:
        return self.left_in_chunk()

    def next_chunk(self) -> np.ndarray:
        if (chunk := super().next_chunk()) is not None:
            return chunk
        if time.monotonic() < self._next_look:
            time.sleep(PAUSE_SECONDS)
            return self._empty
        before, self._seen = self._seen, self._look()
        self._queued = {n: it for n, it in self._queued.items() if self._seen.get(n) == it}
        settled = {
            n: it for n, it in self._seen.items() if before.get(n) == it != self._queued.get(n)
        }
        if settled:
            self._queue(self._clips_of(settled), unchanged=self._queued)
            self._queued |= settled
        return self._empty

    def seek(self, position: Position) -> None:
        super().seek(position)
        self.length = None

    def _look(self) -> dict[str, tuple[int, int]]:
        """Each video's size and time. A disk that is away for a while has none."""
        began, found = time.monotonic(), {}
        for name in videos_in(self._folder) if self._folder.is_dir() else ():
            with suppress(OSError):
                stat = (self._folder / name).stat()
                found[name] = stat.st_size, stat.st_mtime_ns
        self._next_look = began + max(LOOK_SECONDS, (time.monotonic() - began) / LOOKING_SHARE)
        return found

    def _clips_of(self, names: dict[str, tuple[int, int]]) -> list[Clip]:
        return [self._finder.video(self._folder / name, name) for name in names]
