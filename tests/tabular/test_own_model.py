"""A torch model of a user's own, registered from their file. tests/cluster runs it on actors."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas
import pytest

import aso_ray
from aso_ray.river import Classifier
from tests.runs.test_checkpoints import rewind
from tests.support import command, train, untimed, write_table

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_table_model.py"


@pytest.fixture
def table(tmp_path):
    return write_table(tmp_path / "table.csv", 400)


def train_bag(table, out, *overrides):
    own = f"data.path={table}", f"plugin_path={EXAMPLE}", "model.name=bag"
    return train("table", out, *own, *overrides)


def variant(tmp_path, old, new):
    assert old in EXAMPLE.read_text()
    text = EXAMPLE.read_text().replace(old, new).replace('"bag"', '"variant"')
    (tmp_path / "own.py").write_text(text)
    return f"plugin_path={tmp_path}/own.py", "model.name=variant"


def test_it_learns_resumes_and_predicts_in_a_new_process(table, tmp_path):
    run = tmp_path / "run"
    summary = train_bag(table, run, "checkpoint.every_steps=150")
    assert summary["errors"] < 0.5 * summary["majority_errors"]
    rewind(run, 1)
    assert command("resume", run).returncode == 0
    assert untimed(aso_ray.resume(run)) == untimed(summary)
    assert command("predict", run, table, "--out", tmp_path / "said.csv").returncode == 0
    said = pandas.read_csv(tmp_path / "said.csv")
    assert (said.prediction == said.label).mean() > 0.85


def test_buffers_and_frozen_weights_survive_growth_and_resuming(table, tmp_path):
    layers = "nn.Linear(width, width).requires_grad_(False), nn.BatchNorm1d(width), nn.ReLU()"
    own = variant(tmp_path, "nn.ReLU()", layers)
    settings = "batch_size=8", "optim.name=adamw", "optim.rate=0.01", "checkpoint.every_steps=20"
    summary = train_bag(table, tmp_path / "run", *settings, *own)
    assert summary["errors"] < 0.6 * summary["majority_errors"]
    rewind(tmp_path / "run", 1)
    assert untimed(aso_ray.resume(tmp_path / "run")) == untimed(summary)


def test_river_says_what_the_command_does_and_its_pickle_brings_the_model(table, tmp_path):
    train_bag(table, tmp_path / "run", "predictions=true", "model.width=8")
    model = Classifier("bag", {"plugin_path": str(EXAMPLE), "model.width": 8})
    rows, chances = pandas.read_csv(table).to_dict("records"), []
    for row in rows:
        label = row.pop("label")
        chances.append(max(model.predict_proba_one(row).values(), default=np.nan))
        model.learn_one(row, label)
    expected = pandas.read_csv(tmp_path / "run" / "predictions.csv").probability
    np.testing.assert_allclose(chances, expected, atol=1e-5)
    code = "import pickle, sys; print(pickle.load(sys.stdin.buffer).predict_proba_one({'a': 1}))"
    said = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(model))
    assert said.decode().strip() == str(model.predict_proba_one({"a": 1}))


def test_its_keys_and_its_outputs_are_checked(table, tmp_path):
    with pytest.raises(aso_ray.InputError, match=r"model.layers: not a setting of model.name=bag"):
        train_bag(table, tmp_path / "keys", "model.layers=2")
    own = variant(tmp_path, "nn.Linear(width, outputs)", "nn.Linear(width, 5)")
    with pytest.raises(aso_ray.InputError, match=r"model.name: the module gave \(1, 5\)"):
        train_bag(table, tmp_path / "shape", *own)
