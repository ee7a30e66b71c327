"""Several cameras, folders or files in one run."""

from typing import Literal

from aso_ray.core.errors import InputError
from aso_ray.core.settings import without_secrets
from aso_ray.streams.base import Stream
from aso_ray.streams.interleaved import Interleaved
from aso_ray.streams.video.dataset import (
    VIDEO_SOURCES,
    VideoConfig,
    VideoDataset,
    VideoSource,
    open_footage,
)
from aso_ray.streams.video.listing import ClipFinder


@VIDEO_SOURCES.register
class SeveralSources(VideoSource):
    name: Literal["several"]
    """The list in `data.path`."""
    reads_path = True

    @classmethod
    def claims(cls, path: object) -> bool:
        return isinstance(path, list)

    def dataset(self, data: VideoConfig, finder: ClipFinder, training: bool) -> VideoDataset:
        """A path that is wrong at the start is a typing mistake, and later a disk that is away."""
        whole = VideoDataset([])
        for part in _parts(data).values():
            try:
                whole.parts.append(found := part.find_source().dataset(part, finder, training))
                whole.stream += found.stream
            except InputError as error:
                if not finder.missing_ok:
                    raise
                whole.parts.append(error)
        return whole

    def open(self, data: VideoConfig, dataset: VideoDataset, backlog: int) -> Stream:
        opened: dict[str, Stream] = {}
        failed: dict[str, Exception] = {}
        for (name, part), found in zip(_parts(data).items(), dataset.parts, strict=True):
            try:
                if isinstance(found, InputError):
                    raise found
                opened[name] = open_footage(part, found, backlog)
            except InputError as error:
                failed[name] = error
        return Interleaved(opened, failed)


def _parts(data: VideoConfig) -> dict[str, VideoConfig]:
    """By names without secrets. The channels of one recorder differ only in their number."""
    parts: dict[str, VideoConfig] = {}
    for place in dict.fromkeys(data.path if isinstance(data.path, list) else [data.path]):
        name = shown = without_secrets(str(place))
        if shown in parts:
            name = f"{shown} ({sum(other.split()[0] == shown for other in parts) + 1})"
        parts[name] = data.model_copy(update={"path": place, "source": None})
    return parts
