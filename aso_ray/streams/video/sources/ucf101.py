"""UCF101 (Soomro, Zamir and Shah) in its publisher's layout, by its official split lists."""

import logging
import re
from pathlib import Path
from typing import Literal

from aso_ray.core.errors import InputError
from aso_ray.core.settings import local_path
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.dataset import VIDEO_SOURCES, VideoConfig, VideoDataset, VideoSource
from aso_ray.streams.video.listing import ClipFinder

log = logging.getLogger(__name__)

VIDEOS, LISTS = "UCF-101", "ucfTrainTestlist"
VALIDATION_GROUPS = 5


@VIDEO_SOURCES.register
class Ucf101Source(VideoSource):
    name: Literal["ucf101"]
    """UCF101's folder in `data.path`."""
    reads_path = True

    @classmethod
    def claims(cls, path: object) -> bool:
        return isinstance(path, Path) and ((path / VIDEOS).is_dir() or (path / LISTS).is_dir())

    def dataset(self, data: VideoConfig, finder: ClipFinder, training: bool) -> VideoDataset:
        root = local_path(str(data.path), "data.path")
        train, test, absent = _read_split(root, data.split, finder)
        if data.validation:
            train, test = _validation_split(train)
        return VideoDataset(train, train, test, facts={"absent_clips": absent})


def _read_split(root: Path, number: int, finder: ClipFinder) -> tuple[list[Clip], list[Clip], int]:
    """The listed clips that are on disk, class after class, and how many are not."""
    sides, absent = [], 0
    for side in ("train", "test"):
        listing = root / LISTS / f"{side}list{number:02d}.txt"
        if not listing.is_file():
            raise InputError(f"data.path: {root} has no {LISTS}/{listing.name}")
        lines = listing.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        names = [line.split()[0] for line in lines if line.strip()]
        present = [name for name in names if (root / VIDEOS / name).is_file()]
        if not present:
            raise InputError(f"data.path: no clip of {listing.name} is in {root / VIDEOS}")
        absent += len(names) - len(present)
        sides.append([finder.video(root / VIDEOS / n, n, n.split("/")[0]) for n in present])
    train, test = sides
    if absent:
        message = "UCF101 split %d: %d listed clips are absent; using %d to train and %d to test"
        log.warning(message, number, absent, len(train), len(test))
    return train, test, absent


def _validation_split(clips: list[Clip]) -> tuple[list[Clip], list[Clip]]:
    """Hold the first groups out of the training side: a group's clips are cut from one video."""
    groups = [match[1] if (match := re.search(r"_g(\d+)_", c.name)) else "" for c in clips]
    held_out = sorted(set(groups))[:VALIDATION_GROUPS]
    train = [clip for clip, group in zip(clips, groups, strict=True) if group not in held_out]
    if not train:
        raise InputError(f"data.validation needs more than {VALIDATION_GROUPS} training groups")
    kept = set(train)
    return train, [clip for clip in clips if clip not in kept]
