"""The errors on published tables, where ASO_RAY_DATA names a folder that has them in tables/."""

import os
from pathlib import Path

import numpy as np
import pytest

from benchmarks.table_errors import run

pytestmark = pytest.mark.skipif("ASO_RAY_DATA" not in os.environ, reason="ASO_RAY_DATA is not set")


def mean_errors(preset, model, seeds, file=""):
    path = Path(os.environ["ASO_RAY_DATA"], "tables", file)
    runs = [run(preset, path, f"model.name={model}", f"seed={seed}") for seed in range(seeds)]
    return np.mean([each["errors"] for each in runs])


@pytest.mark.parametrize(
    ("preset", "most"), [("german", 265), ("svmguide3", 255), ("magic04", 3600), ("a8a", 5350)]
)
def test_stack_on_the_slides_sets(preset, most):
    assert mean_errors(preset, "stack", seeds=20) <= most


@pytest.mark.parametrize(("file", "most"), [("elec.csv", 5900), ("higgs.csv", 4000)])
def test_stack_on_tables_in_their_own_order(file, most):
    assert mean_errors("table", "stack", seeds=1, file=file) <= most


@pytest.mark.parametrize("model", ["aux_drop", "set_odl"])
@pytest.mark.parametrize(
    ("preset", "slides"),
    [("german", 305.9), ("svmguide3", 296.8), ("magic04", 5572), ("a8a", 6914)],
)
def test_the_slides_models_are_as_good_as_published(model, preset, slides):
    assert mean_errors(preset, model, seeds=3) <= 1.03 * slides
