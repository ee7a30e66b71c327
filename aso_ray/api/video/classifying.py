"""Labelling footage from a few examples of each class."""

import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from aso_ray.api.video.backbone import Backbone, open_backbone
from aso_ray.api.video.embedding import time_cell
from aso_ray.config.sources import Overrides
from aso_ray.core.errors import InputError
from aso_ray.core.files import csv_lines, new_file, out_path
from aso_ray.core.plan import Ints
from aso_ray.core.settings import any_path
from aso_ray.streams.video.clip import Clip
from aso_ray.workloads.ssl import probes

HEADER = "source", "start", "end", "prediction", "probability", "label"


class Segment(NamedTuple):
    source: str
    start: float
    end: float
    features: np.ndarray
    """The mean over its frames."""


def classify(
    run: str | Path,
    labelled: str | Path,
    footage: str | Path,
    out: str | Path,
    overrides: Overrides = (),
    *,
    seconds: float | None = None,
) -> dict[str, Any]:
    """Write a row for each video or image of `footage`, or for each so many `seconds` of it.

    Returns the figures, which also go to a JSON file beside the table. They are of the footage
    that lies in a folder named for its class, or else of `labelled`, by cross-validation.
    """
    out = out_path(out, ".csv")
    if seconds is not None and not seconds > 0:
        raise InputError(f"--seconds: must be greater than 0, not {seconds}")
    backbone = open_backbone(run, overrides)
    examples = backbone.finder.labelled(any_path(labelled, "labelled").absolute(), "labelled")
    clips = backbone.finder.stills_or_footage(any_path(footage, "footage").absolute())
    with new_file(out) as file, new_file(out.with_name(f"{out.name}.json")) as notes:
        known = list(_segments(backbone, examples, None))
        classes, labels = np.unique([_folder(each) for each in known], return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"labelled: only the examples of {classes[0]} are readable")
        train = probes.Examples(np.stack([each.features for each in known]), labels)
        probe, numbers = (
            probes.fit_logistic(train, even=True),
            {c: n for n, c in enumerate(classes)},
        )
        file.write(csv_lines([HEADER]))
        pairs, rows = [], 0
        for segment in _segments(backbone, clips, seconds):
            chances = softmax(probe(segment.features[None])[0])
            guess, label = chances.argmax(), _folder(segment)
            if label in numbers:
                pairs.append((numbers[label], guess))
            place = segment.source, time_cell(segment.start), time_cell(segment.end)
            answer = (
                str(classes[guess]),
                round(chances[guess], 4),
                label if label in numbers else "",
            )
            file.write(csv_lines([(*place, *answer)]))
            rows += 1
        figures = {"rows": rows, "measured_on": "footage" if pairs else "labelled"}
        truth, guesses = np.array(pairs).T if pairs else _cross_validated(train)
        figures |= _figures(classes.tolist(), truth, guesses)
        notes.write(json.dumps(figures, indent=2).encode())
    return figures


def _segments(
    backbone: Backbone, clips: Sequence[Clip], seconds: float | None
) -> Iterator[Segment]:
    frames = (
        frame
        for block in backbone.embedded(clips)
        for frame in zip(block.sources, block.seconds, block.features, strict=True)
    )

    def segment_of(frame: tuple[str, float, np.ndarray]) -> tuple[str, float]:
        return frame[0], np.nan_to_num(frame[1] + 1e-6) // (seconds or np.inf)

    for (source, _), members in groupby(frames, segment_of):
        times, total = [], np.zeros(1)
        for _, time, features in members:
            times.append(time)
            total = total + features
        yield Segment(source, times[0], times[-1], total / len(times))


def _folder(segment: Segment) -> str:
    return segment.source.partition("/")[0]


def _cross_validated(train: probes.Examples) -> tuple[Ints, Ints]:
    """A class's only example cannot be checked."""
    checked = np.bincount(train.labels)[train.labels] > 1
    return train.labels[checked], probes.cross_validated(train, even=True)[checked]


def _figures(classes: list[str], truth: Ints, guesses: Ints) -> dict[str, Any]:
    """The confusion matrix has a row for each true class, and a column for each predicted one."""
    confusion = np.zeros((len(classes), len(classes)), int)
    np.add.at(confusion, (truth, guesses), 1)

    def share(part: int, whole: int) -> float | None:
        return float(part / whole) if whole else None

    sums = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    each = {
        name: {"count": int(true), "precision": share(hits, said), "recall": share(hits, true)}
        for name, hits, true, said in zip(classes, *sums, strict=True)
    }
    accuracy = share(confusion.trace(), confusion.sum())
    return {"accuracy": accuracy, "classes": each, "confusion": confusion.tolist()}
