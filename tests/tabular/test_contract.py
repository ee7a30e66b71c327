"""What every tabular model promises."""

import copy
from itertools import pairwise

import numpy as np
import pytest

from aso_ray.core.plan import Updates
from aso_ray.core.rules import Rule
from aso_ray.workloads.tabular.config import LabelsConfig
from tests.tabular.tables import (
    MODELS,
    SLOTS,
    as_rows,
    assert_same_state,
    haphazard,
    learner_of,
    row_by_row,
    teach,
)

pytestmark = pytest.mark.parametrize("model", MODELS)
both_tasks = pytest.mark.parametrize("regression", [False, True])
ROWS = 90


@both_tasks
def test_it_learns_while_features_and_classes_come_and_go(model, regression):
    rows = as_rows(*haphazard(500 if model == "set_resnet" else 4000, regression))
    learner = learner_of(model, regression=regression)
    teach(learner, rows)
    summary = learner.summary()
    if regression:
        assert summary["mae"] < 0.6 * summary["mean_label_mae"]
    else:
        assert summary["errors"] < 0.6 * summary["majority_errors"]
        assert np.sum(learner.predictions().values == 2) > 0
        np.testing.assert_allclose(learner.predictions().probabilities[1:].sum(1), 1, rtol=1e-5)


@both_tasks
@pytest.mark.parametrize("delay", [0, 3])
def test_no_prediction_depends_on_a_withheld_label_or_a_later_row(model, regression, delay):
    table, labels = haphazard(ROWS, regression)
    labels = np.repeat(labels[::10], 10)  # so that `stack` reads the latest labels
    problem = {"regression": regression, "labels": LabelsConfig(delay=delay)}
    row, other_table, other_labels = (
        75,
        np.pad(table, ((0, 0), (0, 9)), constant_values=np.nan),
        labels.copy(),
    )
    other_table[row + 1 :] = 1e3
    other_labels[row - delay :] = 4
    learner, other = learner_of(model, **problem), learner_of(model, **problem)
    values = teach(learner, as_rows(table, labels))
    other_values = teach(other, as_rows(other_table, other_labels))
    np.testing.assert_array_equal(values[: row + 1], other_values[: row + 1])
    probabilities, classes = (
        learner.predictions().probabilities,
        learner.predictions().probabilities.shape[1],
    )
    np.testing.assert_array_equal(
        probabilities[: row + 1], other.predictions().probabilities[: row + 1, :classes]
    )
    assert not np.array_equal(values[row + 1 :], other_values[row + 1 :])


@pytest.mark.parametrize("rule", [None, Rule(0.01, 0.9, 0.1, radius=5.0, adam=True)])
def test_the_cut_into_blocks_does_not_matter(model, rule):
    rows = as_rows(*haphazard(ROWS))
    whole, pieces, stepwise = (learner_of(model, rule) for _ in range(3))
    values = teach(whole, rows)
    cuts = pairwise([0, 1, 1, 7, 50, ROWS])
    np.testing.assert_array_equal(
        values, np.concatenate([teach(pieces, rows[a:b], a) for a, b in cuts])
    )
    chain = row_by_row(0, ROWS)
    for row in range(ROWS):
        stepwise.ingest(rows[row : row + 1], chain.store[row : row + 1])
        stepwise.step(chain.updates, row)
    assert_same_state(whole.state(), pieces.state())
    assert_same_state(whole.state(), stepwise.state())


@both_tasks
@pytest.mark.parametrize("rule", [None, Rule(0.01, momentum=0.5, adagrad=True)])
def test_it_resumes_bit_for_bit(model, regression, rule):
    rows = as_rows(*haphazard(ROWS, regression))
    problem = {"regression": regression, "labels": LabelsConfig(delay=2)}
    first, second = (learner_of(model, rule, **problem) for _ in range(2))
    teach(first, rows[:40])
    second.load_state(first.state())
    second.write_slots(np.arange(SLOTS), first.read_slots(np.arange(SLOTS)))
    for learner in first, second:
        learner.step(Updates.plain(np.arange(SLOTS)[None], np.array([1])), 0)
    np.testing.assert_array_equal(teach(first, rows[40:], 40), teach(second, rows[40:], 40))
    assert_same_state(first.state(), second.state())


@pytest.mark.parametrize("rule", [None, Rule(0.01, 0.9, adam=True)])
def test_an_undone_attempt_leaves_no_trace(model, rule):
    rows = as_rows(*haphazard(ROWS))
    tried, untouched = learner_of(model, rule), learner_of(model, rule)
    teach(tried, rows[:60]), teach(untouched, rows[:60])
    saved = copy.deepcopy(tried.stepped_state())
    updates = Updates.plain(np.arange(SLOTS)[None], np.array([3]))
    expected = tried.score(updates, 0)
    before, after = tried.attempt(updates, 0, None)
    assert before == pytest.approx(expected, rel=1e-5)
    assert after != before
    for part, value in zip(tried.stepped_state(), saved, strict=True):
        part[:] = value
    teach(tried, rows[60:], 60), teach(untouched, rows[60:], 60)
    assert_same_state(tried.state(), untouched.state())


@both_tasks
def test_predict_says_what_ingest_will_and_changes_nothing(model, regression):
    rows = as_rows(*haphazard(ROWS, regression))
    asked, untouched = (learner_of(model, regression=regression) for _ in range(2))
    for row in range(ROWS):
        before = asked.predict(rows[row : row + 2])
        np.testing.assert_array_equal(before.values[:1], teach(asked, rows[row : row + 1], row))
        classes = before.probabilities.shape[1]
        np.testing.assert_allclose(
            before.probabilities[0], asked.predictions().probabilities[0, :classes], atol=1e-6
        )
    teach(untouched, rows)
    assert_same_state(asked.state(), untouched.state())


def test_rows_without_labels_are_predicted_and_not_learned_from(model):
    table, labels = haphazard(ROWS)
    learner = learner_of(model)
    teach(learner, as_rows(table, labels))
    before, summary = copy.deepcopy(learner.stepped_state()), learner.summary()
    assert np.isfinite(teach(learner, as_rows(table, labels * np.nan), ROWS)).all()
    assert learner.summary() == summary
    for part, value in zip(learner.stepped_state(), before, strict=True):
        np.testing.assert_array_equal(part, value)


def test_the_order_of_features_in_a_row_does_not_matter(model):
    table, labels = haphazard(ROWS)
    learner = learner_of(model)
    teach(learner, as_rows(table, labels))
    mirrored = as_rows(table[:, ::-1], labels)
    mirrored.features[:] = table.shape[1] - 1 - mirrored.features
    expected = learner.predict(as_rows(table, labels)).probabilities
    np.testing.assert_allclose(learner.predict(mirrored).probabilities, expected, atol=1e-5)


@both_tasks
def test_extreme_values_in_read_only_rows_do_no_harm(model, regression):
    table, labels = haphazard(ROWS, regression)
    table[30, 0], table[31, 1], table[:, 2], table[:, 4] = 3e38, -3e38, 7, 1e-40
    rows = as_rows(table, labels)
    for array in rows.first_entry, rows.features, rows.values, rows.labels:
        array.flags.writeable = False
    learner = learner_of(model, regression=regression)
    assert np.isfinite(learner.follow(rows, row_by_row(0, ROWS))).all()
    assert np.isfinite(learner.predictions().values[1:]).all()
    assert np.isfinite(list(learner.gauges().values())).all()


def test_a_loss_that_is_not_finite_changes_nothing(model):
    learner = learner_of(model)
    teach(learner, as_rows(*haphazard(ROWS)))
    learner.stepped_state()[0][:] = 1e30
    before = learner.state()
    assert not np.isfinite(learner.step(Updates.plain(np.arange(SLOTS)[None], np.array([1])), 0))
    assert_same_state(before, learner.state())
