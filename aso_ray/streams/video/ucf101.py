"""UCF101 (Soomro, Zamir and Shah) in its publisher's layout, by its official split lists."""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from aso_ray.core.errors import InputError
from aso_ray.streams.video.clip import Clip
from aso_ray.streams.video.listing import ClipFinder

log = logging.getLogger(__name__)

VIDEOS, LISTS = "UCF-101", "ucfTrainTestlist"
VALIDATION_GROUPS = 5


class Split(NamedTuple):
    train: list[Clip]
    test: list[Clip]
    absent: int = 0


def is_ucf101(path: Path) -> bool:
    return (path / VIDEOS).is_dir() or (path / LISTS).is_dir()


def read_split(root: Path, number: int, finder: ClipFinder) -> Split:
    """The listed clips that are on disk, class after class."""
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
    return Split(train, test, absent)


def validation_split(split: Split) -> Split:
    """Hold the first groups out of the training side: a group's clips are cut from one video."""
    groups = [match[1] if (match := re.search(r"_g(\d+)_", c.name)) else "" for c in split.train]
    held_out = sorted(set(groups))[:VALIDATION_GROUPS]
    train = [clip for clip, group in zip(split.train, groups, strict=True) if group not in held_out]
    if not train:
        raise InputError(f"data.validation needs more than {VALIDATION_GROUPS} training groups")
    kept = set(train)
    return Split(train, [clip for clip in split.train if clip not in kept], split.absent)
