import csv
import shutil

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import v2

import aso_ray
from aso_ray import InputError
from aso_ray.results.saved import SavedRun
from aso_ray.workloads.ssl.models import small_cnn
from tests.support import train, write_video

NOISE = np.random.default_rng(0).integers(0, 256, (24, 16, 20, 3), np.uint8)


def saved_weights(run):
    return SavedRun(run, "ssl").checkpoint.parts["learner"]


def test_an_export_with_its_stated_preprocessing_gives_the_embeddings(tmp_path):
    train("demo", tmp_path / "run")
    (tmp_path / "stills").mkdir()
    Image.fromarray(NOISE[0]).save(tmp_path / "stills" / "=a.png")
    stated = aso_ray.export(tmp_path / "run", tmp_path / "model.safetensors")
    assert aso_ray.embed(tmp_path / "run", tmp_path / "stills", tmp_path / "rows.csv") == 1

    model = small_cnn().eval()
    model.load_state_dict(load_file(tmp_path / "model.safetensors"), strict=True)
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize(stated["size"])]
    steps += [v2.CenterCrop(stated["size"]), v2.Normalize(stated["mean"], stated["std"])]
    expected = model(v2.Compose(steps)(NOISE[0])[None]).detach()[0]
    _, row = csv.reader((tmp_path / "rows.csv").read_text().splitlines())
    assert row[:3] == ["'=a.png", "0", ""]
    np.testing.assert_allclose(np.array(row[3:], float), expected, atol=1e-4)
    with pytest.raises(InputError, match="already exists"):
        aso_ray.export(tmp_path / "run", tmp_path / "model.safetensors")


def test_probing_afterwards_equals_the_runs_own_evaluation(tmp_path):
    summary = train("demo", tmp_path, "evaluate.times=1")
    for name, value in aso_ray.probe(tmp_path).items():
        assert value == pytest.approx(summary[name], abs=1e-4)


def test_heldout_videos_need_no_labels_and_an_export_needs_no_footage(tmp_path, caplog):
    for name in ("train", "held"):
        write_video(tmp_path / name / "a.mp4", NOISE)
    paths = f"data.path={tmp_path / 'train'}", f"data.heldout_path={tmp_path / 'held'}"
    summary = train("demo", tmp_path / "run", *paths, "evaluate.times=1")
    assert summary["heldout_loss"] > 0 and "probe_accuracy" not in summary
    shutil.rmtree(tmp_path / "train")
    aso_ray.export(tmp_path / "run", tmp_path / "model.pt")
    assert "from the run's buffer" in caplog.text


def test_a_run_starts_from_weights_of_the_users_or_from_another_run(tmp_path):
    own = torchvision.models.resnet18().state_dict()
    torch.save({"state_dict": {f"module.{k}": v for k, v in own.items()}}, tmp_path / "own.pt")
    still = "model.name=resnet18", "method.name=sgd", "max_samples=8", "optim.rate=1e-12"
    train("demo", tmp_path / "a", *still, f"model.weights_path={tmp_path / 'own.pt'}")
    train("demo", tmp_path / "b", *still, f"from_path={tmp_path / 'a'}", "seed=1")
    for run in "ab":
        learned = saved_weights(tmp_path / run)["weights.backbone.layer4.1.conv2.weight"]
        np.testing.assert_allclose(learned, own["layer4.1.conv2.weight"], atol=1e-6)

    with pytest.raises(InputError, match=r"model.name: .* has 'resnet18', not 'small_cnn'"):
        train("demo", tmp_path / "c", f"from_path={tmp_path / 'a'}")
    torch.save(torchvision.models.resnet34().state_dict(), tmp_path / "deeper.pt")
    torch.save(small_cnn(), tmp_path / "pickled.pt")
    for name, message in (("deeper", "also has layer1.2"), ("pickled", "not a plain state dict")):
        with pytest.raises(InputError, match=message):
            train("demo", tmp_path / "c", *still, f"model.weights_path={tmp_path / name}.pt")
