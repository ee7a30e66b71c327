"""Scores each prediction against its label, beside two baselines that use no features."""

import math
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import Record, fields, inlined, record
from aso_ray.workloads.tabular.pipeline.ranking import BINS, RANKED_CLASSES, bin_of

RECENT_ROWS = 1000
# What the log loss charges for a class that had not been seen.
SMALLEST_PROBABILITY = 1e-6

# A miss is a wrong class, or a regression's absolute error.
SCORE_TOTALS = fields(
    scored=np.int64,
    misses=np.float64,
    recent_miss=np.float64,
    log_loss=np.float64,
    majority_misses=np.float64,
    last_label_misses=np.float64,
    outlying_labels=np.int64,
    squared_misses=np.float64,
    squared_rows=np.int64,  # a run of format 1 has scored more
)
# What the model and the baselines said of a row when it arrived.
GUESS = fields(model=np.float64, majority=np.float64, last_label=np.float64)


class Scores(NamedTuple):
    totals: Record
    baselines: Record
    """What the baselines would say now."""
    released: Ints
    """For each class, or for a regression in all, how many labels have been released."""
    scored: Ints
    hits: Ints
    chances: Ints
    """For each of the first classes, a histogram of its logit: among other rows, and its own."""


def empty_scores(outputs: int, regression: bool) -> Scores:
    # Before any label, a regressor says zero, and a classifier has no class to name and is wrong.
    first = 0.0 if regression else np.nan
    baselines = record(GUESS, majority=first, last_label=first)
    released, scored, hits = np.zeros((3, outputs), np.int64)
    chances = np.zeros((0 if regression else min(outputs, RANKED_CLASSES), 2, BINS), np.int64)
    return Scores(record(SCORE_TOTALS), baselines, released, scored, hits, chances)


def clear_scores(scores: Scores) -> None:
    for name in SCORE_TOTALS.names or ():
        scores.totals[name] = 0
    scores.scored[:] = scores.hits[:] = scores.chances[:] = 0


@inlined
def update_baselines(scores: Scores, table: Record, label: float) -> None:
    baselines, counts = scores.baselines, scores.released
    baselines.last_label = label
    if table.regression:
        counts[0] += 1
        baselines.majority += 1 / counts[0] * (label - baselines.majority)
        return
    counts[int(label)] += 1
    if table.labelled_rows == 1 or counts[int(label)] > counts[int(baselines.majority)]:
        baselines.majority = label


@inlined
def _miss(regression: bool, guess: float, label: float) -> float:
    return abs(guess - label) if regression else 1.0 * (guess != label)


@inlined
def score(
    scores: Scores, regression: bool, guess: Record, chances: Floats, label: float, earlier: float
) -> None:
    """A label that corrects an `earlier` one takes its place."""
    for sign in range(1 if math.isnan(earlier) else -1, 2, 2):
        _count(scores, regression, guess, chances, label if sign > 0 else earlier, sign)
    totals, miss = scores.totals, _miss(regression, guess.model, label)
    totals.recent_miss += (miss - totals.recent_miss) / max(min(totals.scored, RECENT_ROWS), 1)


@inlined
def _count(
    scores: Scores, regression: bool, guess: Record, chances: Floats, label: float, sign: int
) -> None:
    totals, miss = scores.totals, _miss(regression, guess.model, label)
    totals.scored += sign
    totals.misses += sign * miss
    totals.majority_misses += sign * _miss(regression, guess.majority, label)
    totals.last_label_misses += sign * _miss(regression, guess.last_label, label)
    if regression:
        totals.squared_misses += sign * miss**2
        totals.squared_rows += sign
        return
    scores.scored[int(label)] += sign
    scores.hits[int(label)] += sign * (miss == 0)
    totals.log_loss -= sign * math.log(max(chances[int(label)], SMALLEST_PROBABILITY))
    for output in range(len(scores.chances)):
        scores.chances[output, int(output == label), bin_of(chances[output])] += sign


def _quality(scores: Scores) -> dict[str, float]:
    counts = zip(scores.hits.tolist(), scores.scored.tolist(), strict=True)
    if not (recalls := [hits / scored for hits, scored in counts if scored]):
        return {}
    return {
        "balanced_accuracy": sum(recalls) / len(recalls),
        "log_loss": float(scores.totals["log_loss"] / scores.totals["scored"]),
    }


def score_gauges(scores: Scores) -> dict[str, float]:
    scored, misses, recent_miss, _, majority_misses, last_label_misses, *_ = scores.totals.item()
    if not scored:
        return {}
    return {
        "error/cumulative": misses / scored,
        "error/recent": recent_miss,
        "baseline/majority": majority_misses / scored,
        "baseline/last_label": last_label_misses / scored,
    } | {f"quality/{name}": value for name, value in _quality(scores).items()}


def score_summary(scores: Scores, regression: bool) -> dict[str, Any]:
    totals, scored = scores.totals, int(scores.totals.scored)
    misses = totals.misses, totals.majority_misses, totals.last_label_misses
    if regression:
        means = [float(total / scored) if scored else None for total in misses]
        figures: dict[str, Any] = dict(
            zip(("mae", "mean_label_mae", "last_label_mae"), means, strict=True)
        )
        if totals.squared_rows > 0:
            figures["rmse"] = math.sqrt(max(totals.squared_misses, 0) / totals.squared_rows)
    else:
        names = "errors", "majority_errors", "last_label_errors"
        figures = dict(zip(names, map(int, misses), strict=True))
    outlying = {"outlying_labels": int(totals.outlying_labels)} if totals.outlying_labels else {}
    return figures | _quality(scores) | {"scored_rows": scored} | outlying
