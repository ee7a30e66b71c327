"""A test, for each feature, of whether its being there says anything about the label.

Where values go missing at random, an input for each one's presence would only add noise and time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import Record, routine
from aso_ray.workloads.tabular.pipeline.examples import Shelf, empty_shelf, example_at
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity

STANDARD_ERRORS = 4.0
FEWEST_LESSONS = 10


class Absence(NamedTuple):
    telling: NDArray[np.bool_]
    """Whether each feature has passed the test."""
    attendance: Shelf
    """For each waiting row, its features that are still on trial."""
    lessons: Ints
    """How many lessons each feature was in."""
    totals: Floats
    """Over those lessons, the count of each class, or the sum of a regression's labels."""


def empty_absence(capacity: Capacity) -> Absence:
    return Absence(
        np.zeros(capacity.features, np.bool_),
        empty_shelf(capacity.seats, capacity.width),
        np.zeros(capacity.features, np.int64),
        np.zeros((capacity.features, capacity.outputs)),
    )


@routine
def weigh_absence(
    absence: Absence, task: Record, class_counts: Ints, seat: int, label: float
) -> None:
    """Compare the lessons that had a feature with as many drawn at random, without replacement."""
    output, amount, mean, variance = 0, label, task.label_mean, task.label_variance
    if not task.regression:
        output, amount = int(label), 1.0
        mean = class_counts[output] / task.lessons
        variance = mean * (1 - mean)
    # One more lesson's worth of spread keeps a rare class's first lessons from passing the test.
    slack = variance if task.regression else 1.0
    for feature in example_at(absence.attendance, seat).inputs:
        absence.lessons[feature] += 1
        absence.totals[feature, output] += amount
        present = absence.lessons[feature]
        absent = task.lessons - present
        gap = absence.totals[feature, output] - present * mean
        clear = gap**2 > STANDARD_ERRORS**2 * (variance * present * absent / task.lessons + slack)
        absence.telling[feature] |= clear and min(present, absent) >= FEWEST_LESSONS
