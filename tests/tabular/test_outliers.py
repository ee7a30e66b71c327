"""No few values ruin a model, and real changes and long tails are still learned."""

from functools import cache

import numpy as np
import pytest

from aso_ray.workloads.tabular.config import LabelsConfig
from aso_ray.workloads.tabular.pipeline.moments import MOMENTS, count_in, forget_outliers
from tests.tabular.tables import MODELS, as_rows, learner_of, teach

ROWS = 2000
RANDOM = np.random.default_rng(0)
TABLE = RANDOM.standard_normal((ROWS, 2))
LABELS = 100 + TABLE @ [3, 2] + RANDOM.standard_normal(ROWS)
HUGE = [9999999, 4294967295, -9999999]
PLACES = {
    "first": [0],
    "early": [5],
    "late": [600],
    "several": [0, 3, 12, 25, 60, 400, 401, 402],
    "outage": list(range(500, 560)),
    "scattered": list(range(0, ROWS, 20)),
}
compiled_models = pytest.mark.parametrize("model", [it for it in MODELS if it != "set_resnet"])
places = pytest.mark.parametrize("rows", PLACES.values(), ids=PLACES)


def spoiled(values, rows):
    values = values.copy()
    values[rows] = np.resize(HUGE, len(rows)) if len(rows) < 50 else HUGE[0]
    return values


def misses(model, table=TABLE, labels=LABELS, **problem):
    learner = learner_of(model, regression=True, **problem)
    return np.abs(teach(learner, as_rows(table, labels)) - labels)


@cache
def clean_misses(model):
    found = misses(model)
    assert found[1000:].mean() < 1.2  # The best constant misses by 3.
    return found


def assert_as_on_clean_data(model, found, rows):
    judged = np.setdiff1d(np.arange(900, 1400), rows)
    assert found[judged].mean() < 1.15 * clean_misses(model)[judged].mean()


@compiled_models
@places
def test_huge_labels_do_no_lasting_harm(model, rows):
    assert_as_on_clean_data(model, misses(model, labels=spoiled(LABELS, rows)), rows)


@compiled_models
@places
def test_huge_values_do_not_flatten_a_feature(model, rows):
    table = np.column_stack([spoiled(TABLE[:, 0], rows), TABLE[:, 1]])
    assert_as_on_clean_data(model, misses(model, table), rows)


def test_huge_values_do_the_torch_model_no_lasting_harm():
    table = np.column_stack([spoiled(TABLE[:500, 0], [1, 200]), TABLE[:500, 1]])
    assert misses("set_resnet", table, spoiled(LABELS[:500], [0, 250]))[350:].mean() < 1.5


@pytest.mark.parametrize("delay", [0, 5])
def test_the_latest_labels_and_changes_are_not_disturbed(delay):
    level = np.cumsum(TABLE[:, :1], axis=0)
    labels = np.cumsum(0.3 * TABLE[:, 1]) + 2 * TABLE[:, 0]
    late = {"labels": LabelsConfig(delay=delay)}
    found = []
    for table, told in (level, labels), (spoiled(level, [900]), spoiled(labels, [1000])):
        said = teach(learner_of("stack", regression=True, **late), as_rows(table, told))
        found.append(np.abs(said - labels)[1000:1200].mean())
    assert found[1] < 1.1 * found[0] < 1.2


def test_a_label_that_is_left_out_is_scored_and_counted():
    learner, labels = learner_of("stack", regression=True), spoiled(LABELS, [600])
    said, summary = teach(learner, as_rows(TABLE, labels)), learner.summary()
    assert (summary["outlying_labels"], summary["scored_rows"]) == (1, ROWS)
    assert summary["mae"] == pytest.approx(np.abs(said - labels).mean())
    assert learner.pipeline.scores.baselines.majority == pytest.approx(labels.mean())


@pytest.mark.parametrize("model", ["stack", "odl"])
@pytest.mark.parametrize(("shift", "scale"), [(1e3, 1), (1e9, 1), (0, 10), (0, 1e4)])
def test_a_new_level_or_scale_is_followed(model, shift, scale):
    labels = np.concatenate([LABELS[:600], shift + 100 + scale * (LABELS[600:] - 100)])
    assert_as_on_clean_data(model, misses(model, labels=labels) / scale, [])


@compiled_models
def test_features_and_labels_on_a_large_offset_lose_nothing(model):
    assert_as_on_clean_data(model, misses(model, TABLE + 1.7e9, LABELS + 1.7e9), [])


@pytest.mark.parametrize(
    "labels",
    [np.exp(1.5 * TABLE[:, 0]), (TABLE[:, 0] > 1.5) * np.exp(2 + TABLE[:, 1])],
    ids=["long tail", "mostly zero"],
)
def test_skewed_labels_are_learned_and_hardly_any_left_out(labels):
    learner = learner_of("stack", regression=True)
    found = np.abs(teach(learner, as_rows(TABLE, labels)) - labels)
    assert found[1000:].mean() < 0.75 * np.abs(labels - np.median(labels))[1000:].mean()
    assert learner.summary().get("outlying_labels", 0) <= 3


@pytest.mark.parametrize(
    "values",
    [LABELS, np.arange(ROWS), np.cumsum(TABLE[:, 0]), np.arange(ROWS) // 300, TABLE[:, 0] > 2],
    ids=["normal", "trend", "walk", "steps", "rare"],
)
def test_an_ordinary_feature_gets_the_plain_moments(values):
    moments = np.zeros(1, MOMENTS)[0]
    for value in values.astype(float):
        count_in(moments, value)
        forget_outliers(moments, value, 0.0)
    assert (moments.average, moments.variance) == pytest.approx((values.mean(), values.var()))
