"""The quick ways in and out of a learner, against the plain ones."""

import copy

import numpy as np
import pytest

from aso_ray.core.files import csv_lines
from aso_ray.methods.base import MethodSetup
from aso_ray.methods.fifo import draw_batches
from aso_ray.methods.fixed import FixedRate
from aso_ray.streams.tables.rows import Origins
from aso_ray.streams.tables.vocabulary import Vocabulary
from aso_ray.workloads.tabular.config import OutputsConfig
from aso_ray.workloads.tabular.feed import Feed
from aso_ray.workloads.tabular.learner import Predictions
from aso_ray.workloads.tabular.predictions import PredictionTable, Scored
from tests.tabular.tables import assert_same_state, learner_of


@pytest.mark.parametrize("model", ["stack", "aux_drop", "set_resnet"])
def test_the_refilled_block_learns_as_fresh_ones_do(model):
    random, row = np.random.default_rng(0), {}
    quick, plain = (Feed(learner_of(model, has_ids=True)) for _ in range(2))
    for number in range(600):
        row[f"x{random.integers(1 + number // 15)}"] = random.standard_normal()
        row["colour"] = ["red", "blue", True, 1, None][random.integers(5)]
        for said, expected in zip(
            quick.predict_one(row), plain.predict_many([row])[:2], strict=True
        ):
            np.testing.assert_array_equal(said.ravel()[: expected.size], expected.ravel())
        if number % 7 == 0:
            row["x0"] = number
        label = None if number % 11 == 0 else int(random.integers(1 + number // 150))
        quick.learn_one(row, label)
        plain.learn_many([row], [label])
        if number % 400 == 50:
            for feed in quick, plain:
                feed.learn_many([row, row], [0, 0])
        if number == 200:
            quick = Feed(learner_of(model, has_ids=True), copy.deepcopy(quick.state()))
    assert_same_state(quick.learner.state(), plain.learner.state())


def test_predicted_classes_are_written_as_csv_would():
    vocabulary = Vocabulary("classification")
    vocabulary.extend({"features": [], "classes": ['a,"b"', "=é", -1]})
    chances = np.array([[0, 0, 0], [1, 0, 0], [0.1, 0.6543219, 0.2]])
    said = Predictions(np.array([np.nan, 0, 1]), chances, np.empty((3, 0)))
    expected = [
        ["row", "line", "prediction", "probability", "label"],
        [1, 2, "", "", -1],
        [2, 4, 'a,"b"', 1.0, ""],
        [3, 5, "=é", 0.654322, 'a,"b"'],
    ]
    each = [[f"probability_{it}" for it in vocabulary.classes], [""] * 3, [1.0, 0.0, 0.0]]
    each.append([0.1, 0.654322, 0.2])
    expected = [row + more for row, more in zip(expected, each, strict=True)]
    scored = Scored(0, Origins(np.array([2, 4, 5]), {}), np.array([2, np.nan, 0]), said)
    assert PredictionTable(vocabulary, OutputsConfig()).lines(scored) == csv_lines(expected)


def test_predicted_amounts_lose_no_digit():
    said = Predictions(np.array([0, 1 / 3, -3e38]), *np.empty((2, 3, 0)))
    scored = Scored(7, Origins(None, {}), np.array([-12, np.nan, 123456789.0]), said)
    expected = [[8, "", 0.0, -12.0], [9, "", 1 / 3, ""], [10, "", -3e38, 123456789.0]]
    assert PredictionTable(Vocabulary("regression"), OutputsConfig()).lines(scored) == csv_lines(
        expected
    )


@pytest.mark.parametrize("size", [1, 5])
def test_batches_of_the_newest_samples_are_those_that_the_sampler_draws(size):
    chain = FixedRate(MethodSetup(size, seed=0), kappa=1).propose(43)
    drawn = draw_batches(chain.arrived, chain.kappas, chain.updates.keys, size, size, False)
    np.testing.assert_array_equal(chain.updates.slots, drawn.ravel())
