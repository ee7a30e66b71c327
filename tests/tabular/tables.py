"""Small generated tables, and ways to drive a learner over them."""

import numpy as np

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Chain, Updates
from aso_ray.core.rules import Rule
from aso_ray.streams.tables.rows import Rows, first_entries
from aso_ray.workloads.tabular.learner import Problem
from aso_ray.workloads.tabular.models import compiled
from aso_ray.workloads.tabular.models.set_resnet import SetResnetConfig

SLOTS = 8
MODELS = {
    "ogd": compiled.OgdConfig(layers=2),
    "odl": compiled.OdlConfig(layers=3),
    "aux_drop": compiled.AuxDropConfig(layers=4, aux_units=70),
    "set_odl": compiled.SetOdlConfig(layers=2),
    "set_resnet": SetResnetConfig(blocks=1, width=16, attention_heads=2, subsets=3),
    "stack": compiled.StackConfig(),
}


def learner_of(model, rule=None, **problem):
    model = MODELS[model] if isinstance(model, str) else model
    default = Rule(0.003, 0.9, adam=True) if model.name == "set_resnet" else Rule(model.sgd_rate)
    return model.learner(Problem(**problem), LearnerSetup(rule or default, SLOTS))


def as_rows(table, labels, ids=None):
    """NaN in `table` is a missing value."""
    present = ~np.isnan(table)
    features = np.nonzero(present)[1].astype(np.int32)
    values = table[present]
    labels = np.array(labels, float)
    ids = None if ids is None else np.array(ids)
    return Rows(first_entries(present.sum(1)), features, values, labels, ids)


def haphazard(count, regression=False, seed=0):
    """Features go missing, one appears late and one vanishes; a third class comes late."""
    random = np.random.default_rng(seed)
    table = random.standard_normal((count, 6))
    labels = 100 + 20 * table[:, 0] if regression else (table[:, 0] > 0).astype(float)
    if not regression:
        labels[(table[:, 1] > 1) & (np.arange(count) > count // 3)] = 2
    table = 50 + 10 * table
    table[:, 2:][random.random((count, 4)) < 0.3] = np.nan
    table[: count // 2, 5] = table[count // 2 :, 3] = np.nan
    table[::17] = np.nan
    labels[5::11] = np.nan
    return table, labels


def row_by_row(start, count):
    numbers = np.arange(start, start + count)
    slots = numbers % SLOTS
    return Chain(
        slots, Updates.plain(slots[:, None], 7 * numbers), numbers + 1 - start, slots * 0 + 1
    )


def teach(learner, rows, start=0):
    """Predict and learn each row. Returns the predicted values."""
    learner.follow(rows, row_by_row(start, len(rows)))
    return learner.predictions().values


def assert_same_state(one, other):
    assert one.keys() == other.keys()
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name)
