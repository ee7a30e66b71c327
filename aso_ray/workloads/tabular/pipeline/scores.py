"""Scores each prediction against its label, beside two baselines that use no features."""

import math
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import Record, fields, inlined, record

RECENT_ROWS = 1000
# What the log loss charges for a class that had not been seen.
SMALLEST_PROBABILITY = 1e-6

# A miss is a wrong class, or a regression's absolute error.
TOTALS = fields(
    scored=np.int64,
    misses=np.float64,
    recent_miss=np.float64,
    log_loss=np.float64,
    majority_misses=np.float64,
    last_label_misses=np.float64,
    outlying_labels=np.int64,
)
# What the model and the baselines said of a row when it arrived.
GUESS = fields(model=np.float64, majority=np.float64, last_label=np.float64)


class Tally(NamedTuple):
    totals: Record
    baselines: Record
    """What the baselines would say now."""
    released: Ints
    """For each class, or for a regression in all, how many labels have been released."""
    scored: Ints
    hits: Ints


def empty_tally(outputs: int, regression: bool) -> Tally:
    # Before any label, a regressor says zero, and a classifier has no class to name and is wrong.
    first = 0.0 if regression else np.nan
    baselines = record(GUESS, majority=first, last_label=first)
    return Tally(record(TOTALS), baselines, *np.zeros((3, outputs), np.int64))


def clear_scores(tally: Tally) -> None:
    for name in TOTALS.names or ():
        tally.totals[name] = 0
    tally.scored[:] = tally.hits[:] = 0


@inlined
def teach_baselines(tally: Tally, task: Record, label: float) -> None:
    baselines = tally.baselines
    baselines.last_label = label
    if task.regression:
        tally.released[0] += 1
        baselines.majority += 1 / tally.released[0] * (label - baselines.majority)
        return
    tally.released[int(label)] += 1
    if task.lessons == 1 or tally.released[int(label)] > tally.released[int(baselines.majority)]:
        baselines.majority = label


@inlined
def _miss(task: Record, guess: float, label: float) -> float:
    return abs(guess - label) if task.regression else 1.0 * (guess != label)


@inlined
def score(tally: Tally, task: Record, guess: Record, probabilities: Floats, label: float) -> None:
    totals, miss = tally.totals, _miss(task, guess.model, label)
    totals.scored += 1
    totals.misses += miss
    totals.recent_miss += (miss - totals.recent_miss) / min(totals.scored, RECENT_ROWS)
    totals.majority_misses += _miss(task, guess.majority, label)
    totals.last_label_misses += _miss(task, guess.last_label, label)
    if not task.regression:
        tally.scored[int(label)] += 1
        tally.hits[int(label)] += miss == 0
        totals.log_loss -= math.log(max(probabilities[int(label)], SMALLEST_PROBABILITY))


def _quality(tally: Tally) -> dict[str, float]:
    counts = zip(tally.hits.tolist(), tally.scored.tolist(), strict=True)
    if not (recalls := [hits / scored for hits, scored in counts if scored]):
        return {}
    return {
        "balanced_accuracy": sum(recalls) / len(recalls),
        "log_loss": float(tally.totals["log_loss"] / tally.totals["scored"]),
    }


def tally_gauges(tally: Tally) -> dict[str, float]:
    scored, misses, recent_miss, _, majority_misses, last_label_misses, _ = tally.totals.item()
    if not scored:
        return {}
    return {
        "error/cumulative": misses / scored,
        "error/recent": recent_miss,
        "baseline/majority": majority_misses / scored,
        "baseline/last_label": last_label_misses / scored,
    } | {f"quality/{name}": value for name, value in _quality(tally).items()}


def tally_summary(tally: Tally, regression: bool) -> dict[str, Any]:
    totals, scored = tally.totals, int(tally.totals.scored)
    misses = totals.misses, totals.majority_misses, totals.last_label_misses
    if regression:
        means = [float(total / scored) if scored else None for total in misses]
        figures = dict(zip(("mae", "mean_label_mae", "last_label_mae"), means, strict=True))
    else:
        names = "errors", "majority_errors", "last_label_errors"
        figures = dict(zip(names, map(int, misses), strict=True))
    outlying = {"outlying_labels": int(totals.outlying_labels)} if totals.outlying_labels else {}
    return figures | _quality(tally) | {"scored_rows": scored} | outlying
