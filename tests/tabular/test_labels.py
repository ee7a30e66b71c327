"""Late labels, and the scores and baselines that they give."""

import numpy as np
import pytest

from aso_ray.streams.tables.rows import NO_ID
from aso_ray.workloads.tabular.config import LabelsConfig
from tests.tabular.tables import as_rows, assert_same_state, haphazard, learner_of, teach

NAN = np.nan


def matching(**labels):
    return learner_of("stack", has_ids=True, labels=LabelsConfig(correctable=0, **labels))


def records(*triples):
    ids, values, labels = zip(*triples, strict=True)
    return as_rows(np.array(values, float)[:, None], labels, ids)


@pytest.mark.parametrize("delay", [0, 1, 5])
def test_the_summary_scores_the_predictions_and_what_baselines_knew_at_the_time(delay):
    table, labels = haphazard(300)
    learner = learner_of("odl", labels=LabelsConfig(delay=delay))
    guesses = teach(learner, as_rows(table, labels))
    scored = np.flatnonzero(~np.isnan(labels))
    majority_errors = last_label_errors = 0
    for row in scored:
        counts, majority, last = np.zeros(3), None, None
        for last in labels[scored[scored < row - delay]].astype(int):
            counts[last] += 1
            majority = last if majority is None or counts[last] > counts[majority] else majority
        majority_errors += majority != labels[row]
        last_label_errors += last != labels[row]
    probabilities = learner.predictions().probabilities[scored, labels[scored].astype(int)]
    assert learner.summary() == pytest.approx(
        {
            "errors": np.sum(guesses[scored] != labels[scored]),
            "majority_errors": majority_errors,
            "last_label_errors": last_label_errors,
            "balanced_accuracy": np.mean([np.mean(guesses[labels == k] == k) for k in range(3)]),
            "log_loss": -np.log(np.maximum(probabilities, 1e-6)).mean(),
            "scored_rows": len(scored),
        },
        rel=1e-4,
    )


def test_a_regression_is_scored_in_the_labels_units():
    learner = learner_of("odl", regression=True)
    labels = np.array([10.0, 20.0, 60.0])
    guesses = teach(learner, as_rows(np.ones((3, 1)), labels))
    assert learner.summary() == pytest.approx(
        {
            "mae": np.abs(guesses - labels).mean(),
            "rmse": np.square(guesses - labels).mean() ** 0.5,
            "mean_label_mae": 65 / 3,
            "last_label_mae": 20,
            "scored_rows": 3,
        }
    )


def test_a_label_by_id_teaches_the_row_as_it_was_when_it_arrived():
    learner = matching()
    teach(learner, records((1, 5, 0), (2, 6, 1), (3, 7, NAN)))
    waiting = learner.pipeline.pending
    frozen = [
        values[:size].tolist() for values, size in zip(waiting.values, waiting.sizes, strict=True)
    ]
    values = teach(learner, records((4, 900, NAN), (3, NAN, 1)), 3)
    assert np.isnan(values).tolist() == [False, True]
    labelled_row = learner.read_slots(np.array([4]))
    assert labelled_row["labels"] == [1]
    assert labelled_row["values"][0, : labelled_row["sizes"][0]].tolist() == frozen[0] != []
    assert (learner.summary()["scored_rows"], learner.summary()["waiting_rows"]) == (3, 1)


def test_expired_rows_and_unmatched_labels_are_counted():
    learner = matching(max_waiting=2)
    rows = [(1, 1, NAN), (2, 2, NAN), (NO_ID, 2, NAN), (3, 3, NAN), (3, 4, NAN)]
    labels = [(1, NAN, 0), (2, NAN, 0), (2, NAN, 0), (9, NAN, 1), (3, NAN, 1)]
    teach(learner, records(*rows, *labels))
    expected = {"expired_rows": 2, "unmatched_labels": 3, "waiting_rows": 0, "scored_rows": 2}
    assert expected.items() <= learner.summary().items()


def test_labelled_rows_with_ids_are_delayed_like_any_others():
    table, labels = haphazard(200)
    table[::17] = 1
    plain = learner_of("stack", labels=LabelsConfig(delay=4))
    np.testing.assert_array_equal(
        teach(matching(delay=4, max_waiting=3), as_rows(table, labels, np.arange(200))),
        teach(plain, as_rows(table, labels)),
    )


def test_waiting_rows_survive_a_checkpoint():
    random = np.random.default_rng(0)
    triples = []
    for row in range(100):
        triples += [(row, random.normal(), NAN), (max(row - random.integers(6), 0), NAN, row % 2)]
    rows, first, second = records(*triples), *(matching(delay=2, max_waiting=4) for _ in range(2))
    teach(first, rows[:101])
    second.load_state(first.state())
    np.testing.assert_array_equal(teach(first, rows[101:], 101), teach(second, rows[101:], 101))
    assert_same_state(first.state(), second.state())
    assert all(first.summary()[key] for key in ("expired_rows", "unmatched_labels", "scored_rows"))


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_new_run_takes_over_the_waiting_rows_and_the_latest_labels(has_ids):
    random = np.random.default_rng(0)
    values, walk = random.standard_normal(200), np.cumsum(random.standard_normal(200))
    triples = [(row, values[row], walk[row]) for row in range(200)]
    if has_ids:  # Each label comes three rows late, so the first three match no row.
        pairs = [[(9 + row, x, NAN), (6 + row, NAN, y)] for row, x, y in triples]
        triples = [triple for pair in pairs for triple in pair]
    rows, half = records(*triples), len(triples) // 2
    problem = {"regression": True, "has_ids": has_ids, "labels": LabelsConfig(delay=4)}
    parent, child = (learner_of("stack", **problem) for _ in range(2))
    teach(parent, rows[:half])
    assert parent.stack.encoder.history.evidence.dependent
    child.continue_from(parent.state())
    np.testing.assert_array_equal(teach(child, rows[half:], half), teach(parent, rows[half:], half))
    assert child.summary()["scored_rows"] == 100
    if has_ids:
        assert [each.summary()["unmatched_labels"] for each in (parent, child)] == [3, 0]
