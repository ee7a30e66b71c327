"""Whole numbers that are names, such as those of stores."""

import numpy as np
import pytest

from aso_ray.workloads.tabular.stack import levels
from tests.tabular.tables import as_rows, learner_of, teach


def stores(count, classes, rows):
    """Shuffled visits, large numbers that are close together, and a label by store and price."""
    random = np.random.default_rng(count)
    store, price = random.integers(count, size=rows), random.standard_normal(rows)
    labels = random.standard_normal(count)[store] + 0.3 * price + 0.1 * random.standard_normal(rows)
    if classes:
        labels = np.digitize(labels, np.quantile(labels, np.arange(1, classes) / classes))
    return store, price, labels


def late_miss(rows, classes):
    said = teach(learner_of("stack", regression=not classes), rows)
    misses = said != rows.labels if classes else np.abs(said - rows.labels)
    return misses[len(rows) // 2 :].mean()


@pytest.mark.parametrize("classes", [0, 2, 4])
@pytest.mark.parametrize("count", [40, 500])
def test_store_numbers_do_as_well_as_categories(count, classes):
    length = 4000 + 30 * count
    store, price, labels = stores(count, classes, length)
    numbers = as_rows(np.column_stack([price, 4_000_000_000 + 7 * store]), labels)
    categories = as_rows(np.column_stack([price, np.ones(length)]), labels)
    categories.features[1::2] += store.astype(np.int32)
    found = late_miss(numbers, classes)
    assert found < 1.15 * late_miss(categories, classes)
    assert found < 0.5 * late_miss(as_rows(price[:, None], labels), classes)


@pytest.mark.parametrize("regression", [False, True])
def test_quantities_and_noise_are_not_taken_for_names(regression):
    random = np.random.default_rng(0)
    table = np.column_stack([random.integers(2, 30, (6000, 8)), np.arange(6000) // 24 % 30])
    labels = 0.1 * table[:, 0] + np.cumsum(random.standard_normal(6000)) * 0.02
    labels += random.standard_normal(6000)
    learner = learner_of("stack", regression=regression)
    teach(learner, as_rows(table * 1.0, labels if regression else labels > np.median(labels)))
    trials = learner.stack.encoder.levels.trials
    assert trials["power"][:9].all() and not trials["nominal"].any()


def test_ever_new_numbers_take_bounded_memory():
    learner, sizes, length = learner_of("stack"), [], levels.MOST_LEVELS_PER_FEATURE
    for block in range(3):
        table = np.arange(20.0 * length * block, 20 * length * (block + 1)).reshape(length, 20)
        teach(learner, as_rows(table, np.arange(length) % 2), block * length)
        sizes.append(len(learner.stack.encoder.levels.known))
    assert learner.stack.encoder.levels.used.levels == levels.MOST_LEVELS <= sizes[0] == sizes[2]
