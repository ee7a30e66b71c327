"""UCF101 (Soomro, Zamir and Shah) in its publisher's layout, by its official split lists."""

import logging
import re
from typing import Literal

from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import any_path
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.dataset import VIDEO_SOURCES, VideoConfig, VideoDataset, VideoSource
from aso_ray.streams.video.listing import ClipFinder, videos_in

log = logging.getLogger(__name__)

VIDEOS, LISTS = "UCF-101", "ucfTrainTestlist"
VALIDATION_GROUPS = 5
ABSENT = "UCF101 split %d: %d listed clips are absent; using %d to train and %d to test"


@VIDEO_SOURCES.register
class Ucf101Source(VideoSource):
    name: Literal["ucf101"]
    """UCF101's folder in `data.path`."""
    reads_path = True

    @classmethod
    def claims(cls, path: object) -> bool:
        return isinstance(path, AnyPath) and ((path / VIDEOS).is_dir() or (path / LISTS).is_dir())

    def dataset(self, data: VideoConfig, finder: ClipFinder, training: bool) -> VideoDataset:
        root = any_path(str(data.path), "data.path")
        train, absent = _read_list(root, f"trainlist{data.split:02d}.txt", finder)
        test, more = _read_list(root, f"testlist{data.split:02d}.txt", finder)
        if absent := absent + more:
            log.warning(ABSENT, data.split, absent, len(train), len(test))
        if data.validation:
            train, test = _validation_split(train)
        return VideoDataset(train, train, test, facts={"absent_clips": absent})


def _read_list(root: AnyPath, name: str, finder: ClipFinder) -> tuple[list[Clip], int]:
    """The listed clips that are on disk, class after class, and how many are not."""
    if not (root / LISTS / name).is_file():
        raise InputError(f"data.path: {root} has no {LISTS}/{name}")
    lines = (root / LISTS / name).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    listed, videos = [line.split()[0] for line in lines if line.strip()], root / VIDEOS
    present = set(videos_in(videos) if videos.is_dir() else ())
    clips = [finder.video(videos / n, n, n.split("/")[0]) for n in listed if n in present]
    if not clips:
        raise InputError(f"data.path: no clip of {name} is in {videos}")
    return clips, len(listed) - len(clips)


def _validation_split(clips: list[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Hold the first groups out of the training side: a group's clips are cut from one video."""
    groups = {c: match[1] if (match := re.search(r"_g(\d+)_", c.name)) else "" for c in clips}
    held_out = sorted(set(groups.values()))[:VALIDATION_GROUPS]
    if not (train := [clip for clip in clips if groups[clip] not in held_out]):
        raise InputError(f"data.validation needs more than {VALIDATION_GROUPS} training groups")
    return train, [clip for clip in clips if groups[clip] in held_out]
