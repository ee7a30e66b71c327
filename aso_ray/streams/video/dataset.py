"""The `data` section of a video run, and the clips that it names."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PlainValidator, PositiveFloat, PositiveInt

from aso_ray.core.errors import InputError
from aso_ray.core.objects import STORE_URL, AnyPath
from aso_ray.core.registry import Registry
from aso_ray.core.settings import AS_TEXT, DataPath, Settings, UserPath, absolute_or_stored
from aso_ray.streams.base import SourceConfig, Stream
from aso_ray.streams.video.cache import FrameCache
from aso_ray.streams.video.clip import Clip, FrameFormat
from aso_ray.streams.video.listing import ClipFinder
from aso_ray.streams.video.moments import Moments
from aso_ray.streams.video.stream import FrameStream

VIDEO_SOURCES: Registry["VideoSource"] = Registry("aso_ray.streams.video.sources")
LARGEST_SIDE = 4096


def _places(value: Any) -> Any:
    """The URL of a camera or a web server stays text."""
    if isinstance(value, list | tuple) and value:
        return [_place(each) for each in value]
    return _place(value)


def _place(value: Any) -> str | AnyPath:
    is_url = isinstance(value, str) and re.match(r"\w+://", value)
    return value if is_url and not STORE_URL.fullmatch(value) else absolute_or_stored(value)


class VideoConfig(Settings):
    path: Annotated[Any, PlainValidator(_places), AS_TEXT] | None = None
    """A video, a folder of videos or images, a `.txt` manifest or UCF101's folder, here or in
    object storage; or a camera's URL. A list of these is interleaved."""
    watch: bool = False
    """A folder never ends: its videos are read as they arrive."""
    source: Annotated[Any | None, VIDEO_SOURCES] = None
    """Where the frames come from; by default told from `path`."""
    generated: PositiveInt | None = None
    """Without a `path`, train on made-up video with this many clips in each of six classes."""
    width: int = Field(171, ge=8, le=LARGEST_SIDE)
    """Frames are scaled to cover `width` × `height`, cropped to it and stored so."""
    height: int = Field(128, ge=8, le=LARGEST_SIDE)
    """See `width`."""
    fps: PositiveFloat | None = None
    """Keep at most this many frames a second, by timestamp."""
    stride: PositiveInt = 1
    """Keep one frame in this many, after `fps`."""
    min_change: float = Field(0, ge=0, le=0.5)
    """Pass over a frame unless this share of it has changed since the last one that was kept."""
    neighbours: int = Field(0, ge=0, le=100)
    """Take a frame's second view from one of up to this many kept frames before it."""
    heldout_path: DataPath | None = None
    """Footage for `heldout_loss`. Unset: the probe's test side."""
    probe_path: DataPath | None = None
    """Labelled videos or images, a folder for each class: under `train/` and `test/`, or else
    split in half at random."""
    split: Literal[1, 2, 3] = 1
    """UCF101's official split."""
    validation: bool = False
    """UCF101: evaluate on five groups held out of the training split, for tuning."""
    retry_seconds: PositiveFloat = 3600
    """Give up on a URL whose connection has been broken for this long."""
    cache: UserPath | None = None
    """Keep decoded frames in this folder for other runs."""
    cache_gigabytes: PositiveFloat = 10
    """The most that the cache holds."""

    def model_post_init(self, _: Any) -> None:
        if self.source is not None:
            self.source.check_path(self.path)
        elif self.path is None and self.generated is None:
            raise ValueError("say where the video is, with data.path=...")

    @property
    def frame_format(self) -> FrameFormat:
        return FrameFormat(self.width, self.height, self.stride, self.fps)

    def find_source(self) -> "VideoSource":
        sources = VIDEO_SOURCES.choices()
        name = next((name for name, it in sources.items() if it.claims(self.path)), "footage")
        return self.source or sources[name](name=name)


@dataclass
class VideoDataset:
    stream: list[Clip]
    probe_train: list[Clip] = field(default_factory=list)
    probe_test: list[Clip] = field(default_factory=list)
    heldout: list[Clip] = field(default_factory=list)
    facts: dict[str, Any] = field(default_factory=dict)
    parts: list["VideoDataset | InputError"] = field(default_factory=list)
    """One for each entry of a list of paths."""


class VideoSource(SourceConfig):
    """A subclass has a `name`, its keys and `clips`, and goes into VIDEO_SOURCES."""

    @classmethod
    def claims(cls, path: object) -> bool:
        """Whether it reads this `data.path` where no source is named."""
        return False

    def clips(self, data: VideoConfig, finder: ClipFinder) -> list[Clip]:
        """Those to train on, in order."""
        return []

    def dataset(self, data: VideoConfig, finder: ClipFinder, training: bool) -> VideoDataset:
        """A source with labelled clips of its own adds those."""
        return VideoDataset(self.clips(data, finder) if training else [])

    def open(self, data: VideoConfig, dataset: VideoDataset, backlog: int) -> Stream:
        if not dataset.stream:
            raise InputError(f"data.source: {self.name} has no clips")
        return FrameStream(dataset.stream, dataset.facts)


def open_footage(config: VideoConfig, dataset: VideoDataset, backlog: int) -> Stream:
    stream = config.find_source().open(config, dataset, backlog)
    if dataset.parts or not (config.min_change or config.neighbours):
        return stream
    return Moments(stream, (config.height, config.width, 3), config.min_change, config.neighbours)


def find_dataset(
    config: VideoConfig, training: bool = True, missing_ok: bool = False
) -> VideoDataset:
    """A feed has no clips to stream, and without `training` they are not looked for."""
    cache = FrameCache(config.cache, config.cache_gigabytes * 1e9) if config.cache else None
    finder = ClipFinder(config.frame_format, cache, missing_ok)
    dataset = config.find_source().dataset(config, finder, training)
    if config.validation and "absent_clips" not in dataset.facts:
        raise InputError("data.validation: only UCF101 has groups to hold out")
    if config.probe_path is not None:
        dataset.probe_train, dataset.probe_test = _probe_sides(config.probe_path, finder)
    dataset.heldout = dataset.heldout or dataset.probe_test
    if config.heldout_path is not None:
        dataset.heldout = finder.footage(config.heldout_path, "data.heldout_path")
    return dataset


def _probe_sides(path: AnyPath, finder: ClipFinder) -> tuple[list[Clip], list[Clip]]:
    key = "data.probe_path"
    if (path / "train").is_dir() and (path / "test").is_dir():
        return finder.labelled(path / "train", key), finder.labelled(path / "test", key)
    clips = finder.labelled(path, key)
    # The same halves for every seed and method, with each class in both.
    mixed = [clips[index] for index in np.random.default_rng(0).permutation(len(clips))]
    mixed.sort(key=lambda clip: clip.label or "")
    return mixed[::2], mixed[1::2]
