"""A test, for each feature, of whether its being there says anything about the label.

Where values go missing at random, an input for each one's presence would only add noise and time.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import Record, routine
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, example_at
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity

STANDARD_ERRORS = 4.0
FEWEST_ROWS = 10


class PresenceTest(NamedTuple):
    informative: NDArray[np.bool_]
    """Whether each feature has passed the test."""
    pending: ExampleStore
    """For each pending row, its features that are still on trial."""
    counts: Ints
    """How many labelled rows each feature was in."""
    totals: Floats
    """Over those rows, the count of each class, or the sum of a regression's labels."""


def empty_presence_test(capacity: Capacity) -> PresenceTest:
    return PresenceTest(
        np.zeros(capacity.features, np.bool_),
        ExampleStore.empty(capacity.pending, capacity.width),
        np.zeros(capacity.features, np.int64),
        np.zeros((capacity.features, capacity.outputs)),
    )


@routine
def update(
    test: PresenceTest, table: Record, class_counts: Ints, pending_index: int, label: float
) -> None:
    """Compare the rows that had a feature with as many drawn at random, without replacement."""
    output, amount, mean, variance = 0, label, table.label_mean, table.label_variance
    if not table.regression:
        output, amount = int(label), 1.0
        mean = class_counts[output] / table.labelled_rows
        variance = mean * (1 - mean)
    # One more row's worth of spread keeps a rare class's first rows from passing the test.
    slack = variance if table.regression else 1.0
    for feature in example_at(test.pending, pending_index).inputs:
        test.counts[feature] += 1
        test.totals[feature, output] += amount
        present = test.counts[feature]
        absent = table.labelled_rows - present
        gap = test.totals[feature, output] - present * mean
        spread = variance * present * absent / table.labelled_rows + slack
        clear = gap**2 > STANDARD_ERRORS**2 * spread
        test.informative[feature] |= clear and min(present, absent) >= FEWEST_ROWS
