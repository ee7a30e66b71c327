"""The errors on published tables: those that ship with river, and where ASO_RAY_DATA names a folder
that has them in tables/, those of the results page."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from river import datasets

from aso_ray.river import Classifier, Regressor
from benchmarks.table_errors import run

SLIDES = {"german": 305.9, "svmguide3": 296.8, "magic04": 5572, "a8a": 6914}
needs_data = pytest.mark.skipif("ASO_RAY_DATA" not in os.environ, reason="ASO_RAY_DATA is not set")


def predictions_and_labels(model, table):
    pairs = []
    for row, label in getattr(datasets, table)():
        pairs.append((model.predict_one(row), label))
        model.learn_one(row, label)
    return map(np.array, zip(*pairs, strict=True))


@pytest.mark.parametrize(
    ("table", "most"), [("Phishing", 120), ("Bananas", 650), ("ImageSegments", 160)]
)
def test_stack_on_rivers_classes(table, most):
    said, labels = predictions_and_labels(Classifier(), table)
    majority, last = len(labels) - max(Counter(labels).values()), np.sum(labels[1:] != labels[:-1])
    assert np.sum(said != labels) <= most < min(majority, last)


@pytest.mark.parametrize(("table", "most"), [("ChickWeights", 12.5), ("AirlinePassengers", 23)])
def test_stack_on_rivers_amounts(table, most):
    said, labels = predictions_and_labels(Regressor(), table)
    median, last = np.abs(labels - np.median(labels)).mean(), np.abs(np.diff(labels)).mean()
    assert np.abs(said - labels).mean() <= most < min(median, last)


def means(preset, model, seeds, file=""):
    path = Path(os.environ["ASO_RAY_DATA"], "tables", file)
    runs = [run(preset, path, f"model.name={model}", f"seed={seed}") for seed in range(seeds)]
    return {key: np.mean([each[key] for each in runs]) for key in ("errors", "majority_errors")}


@needs_data
@pytest.mark.parametrize(
    ("preset", "most"), [("german", 262), ("svmguide3", 250), ("magic04", 3431), ("a8a", 5350)]
)
def test_stack_on_the_slides_sets(preset, most):
    assert means(preset, "stack", seeds=20)["errors"] <= most


@needs_data
@pytest.mark.parametrize(("file", "most"), [("elec.csv", 4000), ("higgs.csv", 3630)])
def test_stack_on_tables_in_their_own_order(file, most):
    assert means("table", "stack", seeds=5, file=file)["errors"] <= most


@needs_data
@pytest.mark.parametrize(
    ("model", "learned"), [("aux_drop", SLIDES.keys()), ("set_odl", {"magic04", "a8a"})]
)
def test_the_slides_models_are_as_good_as_published(model, learned):
    """Two of the published figures are those of the majority class, and prove nothing alone."""
    for preset, published in SLIDES.items():
        found = means(preset, model, seeds=3)
        assert found["errors"] <= 1.03 * published, preset
        if preset in learned:
            assert found["errors"] < 0.98 * found["majority_errors"], preset
