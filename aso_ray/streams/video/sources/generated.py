"""A small made-up video, so that the main job runs without a download.

A clip shows one textured shape drifting over a plain background. The texture is its class; colours,
size and path are its own. Frames of a clip are near copies, as in real footage.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from aso_ray.streams.video.clip import START, Chunks, Clip, Cursor, FrameFormat
from aso_ray.streams.video.dataset import VIDEO_SOURCES, VideoConfig, VideoDataset, VideoSource
from aso_ray.streams.video.listing import ClipFinder

FRAMES = 48
FRAME_RATE = 25
TEXTURES = {
    "bars": lambda x, y: np.sin(x),
    "checks": lambda x, y: np.sin(x) * np.sin(y),
    "dots": lambda x, y: np.cos(x) + np.cos(y) - 0.8,
    "rings": lambda x, y: np.sin(np.hypot(x, y)),
    "spokes": lambda x, y: np.sin(6 * np.arctan2(y, x)),
    "stripes": lambda x, y: np.sin(y),
}


@dataclass(eq=False)
class GeneratedClip(Clip):
    label: str
    number: int

    def count(self) -> int:
        return len(range(0, FRAMES, self.format.stride))

    def chunks(self, after: Cursor = START) -> Chunks:
        rng = np.random.default_rng(self.number)
        light, contrast = rng.uniform(60, 190) + rng.uniform(-15, 15, 3), rng.uniform(15, 45)
        colours = (light + contrast * np.array([[0], [-1], [1]])).astype(np.uint8)
        radius, frequency = rng.uniform(0.5, 0.7), rng.uniform(15, 35)
        phase, speed = rng.uniform(0, 2 * np.pi, 2), rng.uniform(0.02, 0.08, 2)

        stamps = np.arange(0, FRAMES, self.format.stride)
        centres = 0.2 * np.sin(phase + speed * stamps[:, None]).astype(np.float32)
        width, height = self.format.width, self.format.height
        rows, columns = np.indices((height, width), np.float32)
        x = (columns - width / 2) / height - centres[:, 0, None, None]
        y = (rows - height / 2) / height - centres[:, 1, None, None]
        pattern = 1 + (TEXTURES[self.label](frequency * x, frequency * y) > 0)

        frames = np.zeros(len(stamps), self.format.dtype)
        frames["stamp"], frames["seconds"] = stamps, stamps / FRAME_RATE
        frames["pixels"] = colours[pattern * (x * x + y * y < radius**2)]
        yield frames[after.frames :]

    def fingerprint(self) -> Any:
        return self.number


def generated_clips(per_class: int, frame_format: FrameFormat, first: int = 0) -> list[Clip]:
    numbered = enumerate(list(TEXTURES) * per_class, first)
    return [GeneratedClip(f"generated/{it}/{n}", frame_format, it, n) for n, it in numbered]


@VIDEO_SOURCES.register
class GeneratedSource(VideoSource):
    name: Literal["generated"]
    """Made-up video: `data.generated` clips in each class, or else one."""

    @classmethod
    def claims(cls, path: object) -> bool:
        return path is None

    def dataset(self, data: VideoConfig, finder: ClipFinder, training: bool) -> VideoDataset:
        train = generated_clips(data.generated or 1, finder.format)
        test = generated_clips(data.generated or 1, finder.format, first=len(train))
        return VideoDataset(train, train, test)
