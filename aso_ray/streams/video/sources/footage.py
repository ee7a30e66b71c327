"""The videos or images in `data.path`."""

from typing import Literal

from aso_ray.core.settings import any_path
from aso_ray.streams.base import Stream
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.dataset import VIDEO_SOURCES, VideoConfig, VideoDataset, VideoSource
from aso_ray.streams.video.listing import ClipFinder, videos_in
from aso_ray.streams.video.watched import WatchedFolder


@VIDEO_SOURCES.register
class FootageSource(VideoSource):
    name: Literal["footage"]
    """A video, a folder or a manifest in `data.path`."""
    reads_path = True

    def clips(self, data: VideoConfig, finder: ClipFinder) -> list[Clip]:
        path = any_path(str(data.path), "data.path")
        if _watched(data):  # it may be empty as yet
            return [finder.video(path / name, name) for name in videos_in(path)]
        return finder.footage(path, "data.path")

    def open(self, data: VideoConfig, dataset: VideoDataset, backlog: int) -> Stream:
        if _watched(data):
            return WatchedFolder(
                any_path(str(data.path), "data.path"), ClipFinder(data.frame_format)
            )
        return super().open(data, dataset, backlog)


def _watched(data: VideoConfig) -> bool:
    return data.watch and any_path(str(data.path), "data.path").is_dir()
