"""The videos or images in `data.path`."""

from typing import Literal

from aso_ray.core.settings import local_path
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.dataset import VIDEO_SOURCES, VideoConfig, VideoSource
from aso_ray.streams.video.listing import ClipFinder


@VIDEO_SOURCES.register
class FootageSource(VideoSource):
    name: Literal["footage"]
    """A video, a folder or a manifest in `data.path`."""
    reads_path = True

    def clips(self, data: VideoConfig, finder: ClipFinder) -> list[Clip]:
        return finder.footage(local_path(str(data.path), "data.path"), "data.path")
