"""Image files, in order, as a clip."""

import functools
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from aso_ray.streams.video.clip import (
    CHUNK_FRAMES,
    START,
    Chunks,
    Clip,
    Cursor,
    FrameFormat,
    Pick,
    UnreadableClip,
)


class ImageSequence(Clip):
    """Images have no times, so `fps` leaves them all in; `stride` applies."""

    def __init__(
        self, paths: Sequence[Path], name: str, frame_format: FrameFormat, label: str | None = None
    ) -> None:
        super().__init__(name, frame_format, label)
        self.paths = paths[:: frame_format.stride]

    def count(self) -> int:
        return len(self.paths)

    def chunks(self, after: Cursor = START) -> Chunks:
        """A broken image costs only itself: the rest are read, and then it is reported."""
        problems = []
        first = after.stamp + 1 if after.frames else 0
        for start in range(first, len(self.paths), CHUNK_FRAMES):
            frames = []
            for index, path in enumerate(self.paths[start : start + CHUNK_FRAMES], start):
                try:
                    frames.append((index, np.nan, self._load(path)))
                except UnreadableClip as problem:
                    problems.append(problem)
            yield np.array(frames, self.format.dtype)
        if problems:
            raise UnreadableClip(f"{len(problems)} of its images are broken, first {problems[0]}")

    def pick(self, *picks: Pick) -> list[np.ndarray]:
        load = functools.cache(lambda index: self._load(self.paths[index]))
        return [np.stack([*map(load, each.indices(len(self.paths)))]) for each in picks]

    def fingerprint(self, earlier: Any = None) -> Any:
        paths = self.paths[: earlier[0] if earlier else None]
        listing = "".join(f"{path.name!a}{path.stat().st_size}" for path in paths)
        return [len(paths), zlib.crc32(listing.encode())]

    def _load(self, path: Path) -> np.ndarray:
        size = self.format.width, self.format.height
        try:
            with Image.open(path) as image:
                image.draft("RGB", (max(size), max(size)))  # JPEG can decode at a lower scale
                upright: Image.Image = ImageOps.exif_transpose(image)
                if upright.mode.startswith("I;16"):  # converting would clip it to white
                    upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
                fitted = ImageOps.fit(upright.convert("RGB"), size, Image.Resampling.BILINEAR)
                return np.asarray(fitted)
        except (OSError, Image.DecompressionBombError) as error:
            raise UnreadableClip(f"{path.name}: {error}") from error
