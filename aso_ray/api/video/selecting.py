"""Picking frames out of footage: like a given one, odd ones, or varied ones to label."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans2

from aso_ray.api.video.backbone import Backbone, open_backbone
from aso_ray.api.video.contact_sheet import contact_sheet, frame_after
from aso_ray.api.video.embedding import time_cell
from aso_ray.config.sources import Overrides
from aso_ray.core.errors import InputError
from aso_ray.core.files import csv_lines, new_file, out_path
from aso_ray.core.objects import AnyPath
from aso_ray.core.plan import Floats, Ints
from aso_ray.core.settings import any_path
from aso_ray.streams.video.clip import NO_STAMP, Clip, Cursor

MOST_CHOSEN = 400
# Frames of one source within so many seconds are of one moment, which is chosen only once.
MOMENT_SECONDS = 5
# Frames are compared with a sample of the footage, so that the time grows only with its length.
SAMPLE, ROWS, NEIGHBOURS = 8192, 1024, 5


class Frames(NamedTuple):
    clips: Ints
    numbers: Ints
    seconds: Floats
    stamps: Ints
    features: np.ndarray

    def same_moment(self, some: Any, others: Any) -> np.ndarray:
        apart = np.abs(self.seconds[some, None] - self.seconds[others])
        return (self.clips[some, None] == self.clips[others]) & ~(apart > MOMENT_SECONDS)


def select(
    run: str | Path,
    footage: str | Path,
    out: str | Path,
    overrides: Overrides = (),
    *,
    count: int = 24,
    like: str | Path | None = None,
    at: float = 0,
    odd: bool = False,
) -> list[dict[str, Any]]:
    """Write a table of the chosen frames, and beside it a contact sheet. Returns the rows.

    They are the most `like` an image, or a video's frame `at` some second; or the oddest; or else
    a varied set that stands for all of the footage.
    """
    out = out_path(out, ".csv")
    if like is not None and odd:
        raise InputError("--like and --odd ask for different frames: give one of them")
    if not 1 <= count <= MOST_CHOSEN:
        raise InputError(f"--count: must be from 1 to {MOST_CHOSEN}, not {count}")
    backbone = open_backbone(run, overrides)
    clips = backbone.finder.stills_or_footage(any_path(footage, "footage").absolute())
    with new_file(out) as table, new_file(out.with_suffix(".jpg")) as sheet:
        query = None if like is None else _query(backbone, any_path(like, "--like"), at)
        frames = _embedded(backbone, clips)
        # What all of the footage has in common would make every frame look alike.
        centre = frames.features.mean(axis=0)
        directions = _make_directions(frames.features, centre)
        if query is not None:
            measure, chosen = (
                "similarity",
                _top(frames, directions @ _make_directions(query, centre)[0], count),
            )
        elif odd:
            measure, chosen = "oddness", _top(frames, _oddness(frames), count)
        else:
            measure, chosen = "share", _varied(directions, count)
        rows, pictures = [], []
        for rank, (place, score) in enumerate(chosen.items(), start=1):
            clip, number = clips[frames.clips[place]], int(frames.numbers[place])
            row = {"rank": rank, "source": clip.name, "frame": number}
            rows.append(
                row | {"seconds": time_cell(frames.seconds[place]), measure: round(score, 4)}
            )
            stamp = int(frames.stamps[place - 1]) if number else NO_STAMP
            pictures.append(frame_after(clip, Cursor(number, stamp)))
        table.write(csv_lines([rows[0], *(row.values() for row in rows)]))
        contact_sheet(pictures, rows).save(sheet, "JPEG", quality=90)
    return rows


def _embedded(backbone: Backbone, clips: list[Clip]) -> Frames:
    places, blocks = {clip.name: place for place, clip in enumerate(clips)}, []
    for sources, numbers, stamps, seconds, features in backbone.embedded(clips):
        blocks.append(([places[name] for name in sources], numbers, seconds, stamps, features))
    return Frames(*map(np.concatenate, zip(*blocks, strict=True)))


def _query(backbone: Backbone, path: AnyPath, at: float) -> np.ndarray:
    if not path.is_file():
        raise InputError(f"--like: {path} is not an image or a video")
    for block in backbone.embedded(backbone.finder.footage(path.absolute(), "--like")):
        if len(later := np.flatnonzero(~(block.seconds < at - 1e-6))):
            return block.features[later[:1]]
    raise InputError(f"--at: {path} has no frame as late as {at:g} s")


def _make_directions(features: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """In place, since those of long footage fill much of the memory."""
    features -= centre
    features /= np.sqrt(np.einsum("ij,ij->i", features, features))[:, None] + 1e-12
    return features


def _top(frames: Frames, scores: Floats, count: int) -> dict[int, float]:
    chosen: dict[int, float] = {}
    left = scores.copy()
    while len(chosen) < count and np.isfinite(left[place := int(left.argmax())]):
        chosen[place] = float(left[place])
        left[frames.same_moment([place], slice(None))[0]] = -np.inf
    return chosen


def _oddness(frames: Frames) -> Floats:
    """The cosine distance to its nearest frames of other moments."""
    sample, distances = _sample(len(frames.clips)), []
    bank, nearest = frames.features[sample], min(NEIGHBOURS, len(sample))
    for start in range(0, len(frames.clips), ROWS):
        rows = slice(start, start + ROWS)
        cosines = np.where(frames.same_moment(rows, sample), -1, frames.features[rows] @ bank.T)
        distances.append(1 - np.partition(cosines, -nearest)[:, -nearest:].mean(axis=1))
    return np.concatenate(distances)


def _varied(directions: np.ndarray, count: int) -> dict[int, float]:
    """The most typical frame of each k-means cluster, and that cluster's share of the footage."""
    sample = _sample(len(directions))
    bank = directions[sample]
    with warnings.catch_warnings(action="ignore"):  # a cluster may be empty
        _, clusters = kmeans2(bank, bank[_seeds(bank, count)], minit="matrix")
    shares = {}
    for cluster in np.unique(clusters):
        members = np.flatnonzero(clusters == cluster)
        typical = members[(bank[members] @ bank[members].mean(axis=0)).argmax()]
        shares[int(sample[typical])] = len(members) / len(bank)
    return dict(sorted(shares.items(), key=lambda item: -item[1]))


def _seeds(bank: np.ndarray, count: int) -> list[int]:
    """Each as far as can be from those before it, so that a rare scene gets a cluster too."""
    seeds, nearest = [0], bank @ bank[0]
    while len(seeds) < min(count, len(bank)):
        nearest[seeds] = np.inf
        seeds.append(int(nearest.argmin()))
        nearest = np.maximum(nearest, bank @ bank[seeds[-1]])
    return seeds


def _sample(count: int) -> Ints:
    return np.linspace(0, count - 1, min(count, SAMPLE)).astype(np.int64)
