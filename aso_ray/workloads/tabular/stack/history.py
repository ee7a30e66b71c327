"""The stream's recent past, and a test of whether it says anything about the next label.

On independent rows the past would only add noise, so `stack` reads it once the test has passed.
"""

import math
from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.workloads.tabular.pipeline.scaling import LARGEST_SCORE
from aso_ray.workloads.tabular.pipeline.target import clipped, standardized

LAGS = 4
MEMORY = 2000
FEWEST_LABELS = 16
STANDARD_ERRORS = 4.0

EVIDENCE = fields(
    agreement=np.float64,  # of a label with the one before it
    chance=np.float64,  # what that would be among shuffled labels
    dependent=np.bool_,
)
MOTION = fields(count=np.int64, last=np.float64, squared_change=np.float64)


class History(NamedTuple):
    evidence: Record
    labels: Floats
    """The latest that were released, newest first."""
    motions: np.ndarray


def empty_history(features: int) -> History:
    return History(record(EVIDENCE), np.zeros(LAGS), np.zeros(features, MOTION))


@routine
def remember_label(history: History, table: Record, class_counts: Ints, label: float) -> None:
    evidence, labels = history.evidence, history.labels
    if table.regression:
        new, old = standardized(table, label), standardized(table, labels[0])
        agreement, chance, variance = clipped(new, 2.0) * clipped(old, 2.0), 0.0, 0.5
    else:
        agreement = 1.0 * (label == labels[0])
        chance = class_counts[int(labels[0])] / table.labelled_rows
        variance = evidence.chance * (1 - evidence.chance)
    count = min(table.labelled_rows, MEMORY)
    evidence.agreement += (agreement - evidence.agreement) / count
    evidence.chance += (chance - evidence.chance) / count
    clear = count * (evidence.agreement - evidence.chance) ** 2 > STANDARD_ERRORS**2 * variance
    evidence.dependent |= clear and table.labelled_rows > FEWEST_LABELS
    for lag in range(LAGS - 1, 0, -1):
        labels[lag] = labels[lag - 1]
    labels[0] = label


@inlined
def recent_change(motion: Record, feature: Record, value: float, learning: bool) -> float:
    """The scaled change since the feature's last value, or zero unless it moves smoothly."""
    if feature.outlying:
        return 0.0
    count = 0 if feature.restarted else motion.count
    change = value - motion.last if count else 0.0
    squared = motion.squared_change if count else 0.0
    squared += (change**2 - squared) / min(count + 1, MEMORY)
    if learning:
        motion.count, motion.last, motion.squared_change = count + 1, value, squared
    # The squared difference of independent draws is twice their variance.
    smooth = 0 < squared < feature.variance
    return clipped(change / math.sqrt(squared), LARGEST_SCORE) if smooth else 0.0
