"""Tables through the presets and the trainer."""

import json
import subprocess
import sys

import numpy as np
import pytest

import aso_ray
from aso_ray.config.grid import load_grid


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """One generated table under the published names of some."""
    folder, random = tmp_path_factory.mktemp("tables"), np.random.default_rng(0)
    features = random.standard_normal((600, 28))
    labels = features[:, 0] + features[:, 1] > 0
    np.savetxt(folder / "magic04.data", np.column_stack([features[:, :10], labels]), "%.4g", ",")
    for name in "HIGGS.csv.gz", "SUSY.csv":
        np.savetxt(folder / name, np.column_stack([labels, features]), "%.4e", ",")
    return folder


def run(preset, path, out, *overrides):
    config = aso_ray.load_config(preset, [f"data.path={path}", "cluster.actors=0", *overrides])
    return aso_ray.run(config, out)


@pytest.mark.parametrize(("preset", "features"), [("magic04", 10), ("higgs", 21), ("susy", 8)])
def test_a_preset_finds_its_file_and_records_its_curves(folder, tmp_path, preset, features):
    summary = run(preset, folder, tmp_path)
    assert (summary["samples"], summary["features"]) == (600, features)
    assert summary["errors"] < summary["majority_errors"] / 4
    last = (tmp_path / "metrics.jsonl").read_text().splitlines()[-1]
    for name in "error/recent", "baseline/last_label", "quality/log_loss", "hedge/depth_2":
        assert name in last
    assert json.loads((tmp_path / "summary.json").read_text())["errors"] == summary["errors"]


def test_a_folder_without_the_presets_file_is_named(folder, tmp_path):
    with pytest.raises(aso_ray.InputError, match=r"has no german\.data-numeric"):
        run("german", folder, tmp_path)


@pytest.mark.parametrize("model", ["stack", "aux_drop", "set_resnet"])
@pytest.mark.parametrize("method", ["aso", "adagrad", "mag", "shuffled"])
def test_every_method_scores_every_row(folder, tmp_path, model, method):
    settings = f"model.name={model}", f"method.name={method}", "batch_size=4", "max_samples=120"
    summary = run("magic04", folder, tmp_path, *settings, "labels.delay=5")
    assert summary["scored_rows"] == summary["samples"] == 120
    assert summary["steps"] > 0 == summary["failed_steps"]


@pytest.mark.parametrize("method", ["aso", "adagrad", "mag", "shuffled"])
def test_every_method_teaches_a_network(folder, tmp_path, method):
    settings = "model.name=odl", "model.layers=2", f"method.name={method}", "optim.rate=0.1"
    summary = run("magic04", folder, tmp_path, *settings, "batch_size=4", "labels.delay=5")
    assert summary["errors"] < 0.85 * summary["majority_errors"]


@pytest.mark.parametrize("model", ["stack", "odl"])
def test_aso_with_one_rate_is_sgd(folder, tmp_path, model):
    aso = "method.name=aso", "method.window=1", "method.kappa_max=1"
    summaries = [
        run("magic04", folder, tmp_path / str(len(method)), f"model.name={model}", *method)
        for method in ((), aso)
    ]
    assert len({(each["errors"], each["weights_sha256"]) for each in summaries}) == 1


def test_labels_come_by_id_from_a_file(tmp_path):
    lines = [f"{row},{row % 2},\n{row},,{'ab'[row % 2]}" for row in range(200)]
    (tmp_path / "late.csv").write_text("\n".join(["key,x,y", *lines, "999,,a\n"]))
    summary = run("table", tmp_path / "late.csv", tmp_path / "run", "data.id=key")
    assert (summary["scored_rows"], summary["unmatched_labels"]) == (200, 1)
    assert summary["errors"] < 20


def test_choosing_aux_drop_takes_the_presets_settings_for_it():
    a8a, higgs = (
        aso_ray.load_config(name, ["model.name=aux_drop"]).task for name in ("a8a", "higgs")
    )
    assert (a8a.model.aux_units, a8a.optim.rate) == (400, 0.01)
    assert (higgs.model.layers, higgs.model.base_features, higgs.optim.rate) == (11, 5, 0.05)


@pytest.mark.parametrize(
    ("name", "runs"),
    [
        *dict.fromkeys(["german", "svmguide3", "magic04", "a8a"], 60).items(),
        ("higgs", 45),
        ("susy", 45),
        ("delays", 9),
    ],
)
def test_the_sweeps_load(name, runs):
    assert len(load_grid(f"slides-{name}")) == runs


@pytest.mark.parametrize("model", ["stack", "aux_drop"])
def test_the_compiled_models_never_import_torch(folder, tmp_path, model):
    settings = [f"data.path={folder}", f"model.name={model}"]
    code = f"""import sys, aso_ray
aso_ray.run(aso_ray.load_config("magic04", {settings}), "run")
sys.exit("torch" in sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 0
