"""The river estimators: river's own checks, and labels that come late."""

import pickle
import random

import numpy as np
import pytest
from river import checks, evaluate, metrics

from aso_ray.river import Classifier, Regressor
from aso_ray.workloads.tabular.config import LabelsConfig
from aso_ray.workloads.tabular.unanswered import Unanswered
from tests.tabular.tables import as_rows, assert_same_state, learner_of, teach

ROWS = 1500
HOURS = np.arange(ROWS) % 24
NOISE = np.convolve(np.random.default_rng(0).normal(0, 3, ROWS), 0.9 ** np.arange(50))[:ROWS]
LOADS = 100 + 60 * np.sin(2 * np.pi * HOURS / 24) + NOISE


def hourly():
    return [({"hour": hour}, load) for hour, load in zip(HOURS.tolist(), LOADS, strict=True)]


def commands_mae(model, delay):
    learner = learner_of(model, regression=True, forecast=True, labels=LabelsConfig(delay=delay))
    teach(learner, as_rows(HOURS[:, None] * 1.0, LOADS))
    return learner.summary()["mae"]


@pytest.mark.parametrize("estimator", [Classifier, Regressor])
def test_rivers_checks_pass(estimator):
    checks.check_estimator(estimator())


@pytest.mark.parametrize("delay", [2, 12, 25, 60])
def test_rivers_delay_gives_the_commands_error(delay):
    """From 25 on, equal rows wait at the same time."""
    mae = evaluate.progressive_val_score(hourly(), Regressor(), metrics.MAE(), delay=delay).get()
    assert mae == pytest.approx(commands_mae("stack", delay - 1), rel=0.08)
    assert mae < 0.5 * np.abs(LOADS - LOADS.mean()).mean()


def test_blocks_that_are_predicted_and_then_learned_are_late_too():
    model, rows, misses = Regressor(), [row for row, _ in hourly()], []
    for start in range(0, ROWS, 12):
        block, loads = rows[start : start + 12], LOADS[start : start + 12]
        misses += list(np.abs(model.predict_many(block) - loads))
        model.learn_many(block, loads)
    assert np.mean(misses) < 1.1 * commands_mae("stack", 11)


def test_late_labels_may_be_out_of_order_or_lost_and_survive_pickling():
    model, draws, due, misses = Regressor(), random.Random(0), {}, []
    for now, (row, load) in enumerate(hourly()):
        for earlier in due.pop(now, []):
            model.learn_one(*earlier)
        misses.append(abs(model.predict_one(dict(row)) - load))
        if draws.random() < 0.9:
            due.setdefault(now + draws.randint(8, 16), []).append((row, load))
        if now % 500 == 499:
            model = pickle.loads(pickle.dumps(model))
    assert np.mean(misses) < 1.25 * commands_mae("stack", 11)


def test_a_sentence_is_a_category():
    model, sentences = Classifier(), ["it has come too late", "all is as it should be"]
    for turn in range(60):
        model.learn_one({"remark": sentences[turn % 2 or turn % 3 // 2]}, turn % 2 or turn % 3 // 2)
    assert model.predict_many([{"remark": it} for it in sentences]) == [0, 1]


def test_rows_that_are_only_predicted_leave_no_trace():
    asked, untouched = Regressor(), Regressor()
    for row, load in hourly()[:200]:
        asked.predict_many([{"hour": 1e6, "other": "text"}, dict(row)])
        asked.predict_one(row)
        asked.learn_one(row, load)
        untouched.learn_one(row, load)
    assert_same_state(asked._feed.learner.state(), untouched._feed.learner.state())
    asked.predict_one({"other": "never learned"})
    assert b"never learned" not in pickle.dumps(asked)


def test_only_so_many_rows_wait():
    unanswered = Unanswered(most=3)
    ids = [unanswered.add(key) for key in (7, 8, 9, 8, 8)]
    assert len(unanswered) == 3
    assert [unanswered.answer(key) for key in (7, 9, 8, 8, 8)] == [-1, *ids[2:], -1]
