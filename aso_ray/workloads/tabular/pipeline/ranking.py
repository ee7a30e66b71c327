"""How well a classifier's probabilities rank and match the labels, from histograms of them."""

import math

import numpy as np
from scipy.special import expit

from aso_ray.core.plan import Ints
from aso_ray.kernels.compiled import inlined

RANKED_CLASSES = 64
BINS, LARGEST_LOGIT = 1024, 12.0
LOWER_EDGES = expit(np.linspace(-LARGEST_LOGIT, LARGEST_LOGIT, BINS + 1))[:-1]
CALIBRATION_BINS = 10


@inlined
def bin_of(probability: float) -> int:
    place = (math.log(probability / (1 - probability) + 1e-30) / LARGEST_LOGIT + 1) * (BINS / 2)
    return int(min(place, BINS - 1)) if place > 0 else 0


def ranking(chances: Ints, positive: int | None, threshold: float | None) -> dict[str, float]:
    """Of the `positive` class, or else the mean over the classes, each against the rest."""
    chosen = chances if positive is None else chances[positive : positive + 1]
    each = [_of_one(*counts) for counts in chosen.clip(0) if counts.sum(axis=1).all()]
    if not each:
        return {}
    if positive is None:
        return {name: float(np.mean([figures[name] for figures in each])) for name in each[0]}
    return each[0] | _at_threshold(chosen[0, 0], chosen[0, 1], threshold)


def _of_one(others: Ints, own: Ints) -> dict[str, float]:
    hits, said = (np.cumsum(counts[::-1])[::-1] for counts in (own, own + others))
    centres = (LOWER_EDGES + np.append(LOWER_EDGES[1:], 1)) / 2
    gaps = np.bincount((centres * CALIBRATION_BINS).astype(int), own - centres * (own + others))
    return {
        "auc": float(own @ (np.cumsum(others) - others / 2) / own.sum() / others.sum()),
        "average_precision": float(own @ (hits / said.clip(1)) / own.sum()),
        "calibration_error": float(np.abs(gaps).sum() / said[0]),
    }


def _at_threshold(others: Ints, own: Ints, threshold: float | None) -> dict[str, float]:
    hits, said = (np.cumsum(counts[::-1])[::-1] for counts in (own, own + others))
    place = int(np.abs(LOWER_EDGES - (threshold or 0.5)).argmin())
    return {
        "precision": float(hits[place] / max(said[place], 1)),
        "recall": float(hits[place] / hits[0]),
        "best_f1_threshold": float(LOWER_EDGES[(hits / (said + hits[0])).argmax()]),
    }
