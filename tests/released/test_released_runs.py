"""Runs that a release wrote (see write.py) resume, predict, export and report as they did.

Another CPU rounds otherwise, so figures are compared within a tolerance.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import pandas
import pytest
from safetensors.numpy import load_file

import aso_ray
from aso_ray.store.checkpoints import CheckpointReader
from tests.released.write import RUNS
from tests.support import command

TABLES = [name for name, line in RUNS.items() if line.startswith("table")]
COUNTS = "samples", "steps", "features", "classes", "scored_rows", "majority_errors"
FIGURES = "errors", "log_loss", "mae", "excess_risk", "heldout_loss", "untrained_heldout_loss"


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("format-1.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_same_predictions(found, expected, tolerance):
    found, expected = pandas.read_csv(found), pandas.read_csv(expected)
    pandas.testing.assert_frame_equal(found[list(expected)], expected, rtol=tolerance)


def weights(run):
    state = CheckpointReader(Path(run, "checkpoints")).load().parts["learner"]
    return {name: array for name, array in state.items() if name.startswith("weights")}


@pytest.mark.parametrize("name", RUNS)
def test_a_stopped_run_ends_as_it_would_have(name):
    summary = aso_ray.resume(f"halfway/{name}")
    expected = json.loads(Path(f"runs/{name}/summary.json").read_text())
    assert [summary.get(key) for key in COUNTS] == [expected.get(key) for key in COUNTS]
    for key in expected.keys() & FIGURES:
        assert summary[key] == pytest.approx(expected[key], rel=0.01)
    if name in TABLES:
        assert_same_predictions(
            *(f"{at}/{name}/predictions.csv" for at in ("halfway", "runs")), 0.01
        )
    elif name != "video":  # where rounding may pick another winner
        for key, array in weights(f"runs/{name}").items():
            np.testing.assert_allclose(weights(f"halfway/{name}")[key], array, atol=1e-4)


@pytest.mark.parametrize("name", RUNS)
def test_a_finished_run_keeps_its_summary_and_its_report(name):
    summary = json.loads(Path(f"runs/{name}/summary.json").read_text())
    assert aso_ray.resume(f"runs/{name}") == summary
    aso_ray.report([f"runs/{name}"], "report")
    assert_same_predictions("report/report.csv", f"expected/{name}-report.csv", 1e-9)


@pytest.mark.parametrize("name", TABLES)
def test_a_table_run_predicts_as_it_did(name):
    table = aso_ray.load_config(f"runs/{name}/config.yaml").task.data.path
    aso_ray.predict(f"runs/{name}", table, "found.csv")
    assert_same_predictions("found.csv", f"expected/{name}.csv", 1e-3)


def test_a_new_run_starts_from_an_old_one():
    config = aso_ray.load_config("table", RUNS["child"].split()[1:])
    aso_ray.run(config, "child")
    assert_same_predictions("child/predictions.csv", "runs/child/predictions.csv", 0.01)


def test_a_feed_goes_on():
    result = command("resume", "feed", input="a,b,shop,label\n2,2,North,yes\n-2,-2,South,no\n")
    assert [line.split(",")[::2] for line in result.stdout.splitlines()] == [
        ["241", "yes", "yes"],
        ["242", "no", "no"],
    ]


def test_a_video_run_exports_and_embeds_as_it_did():
    aso_ray.export("runs/video", "video.safetensors")
    found, expected = load_file("video.safetensors"), load_file("expected/video.safetensors")
    assert found.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-3, atol=1e-4)
    aso_ray.embed("runs/video", "data/clips/0.mkv", "video.parquet")
    found, expected = (pandas.read_parquet(f"{at}video.parquet") for at in ("", "expected/"))
    np.testing.assert_allclose(np.stack(found.features), np.stack(expected.features), atol=1e-3)
