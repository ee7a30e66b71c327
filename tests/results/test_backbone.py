import csv
import json
import shutil

import av
import numpy as np
import pandas
import pytest
import torch
import torchvision
from PIL import Image
from safetensors.torch import load_file
from torchvision.transforms import v2

import aso_ray
from aso_ray import InputError
from aso_ray.training.saved import SavedRun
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


def test_following_the_description_gives_the_embeddings_of_any_shape_of_video(tmp_path):
    train("demo", tmp_path / "run", "data.width=21", "max_samples=64")
    aso_ray.export(tmp_path / "run", tmp_path / "backbone.pt")
    stated = json.loads((tmp_path / "backbone.pt.json").read_text())
    model = small_cnn().eval()
    model.load_state_dict(torch.load(tmp_path / "backbone.pt"))
    steps = [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Resize(stated["size"])]
    steps += [v2.CenterCrop(stated["size"]), v2.Normalize(stated["mean"], stated["std"])]

    views, rng = [], np.random.default_rng(0)
    for number, shape in enumerate([(36, 64), (64, 36), (12, 14)]):
        texture = rng.integers(0, 256, (3, *shape, 3), np.uint8)
        with av.open(write_video(tmp_path / "clips" / f"{number}.mp4", texture)) as video:
            views += [v2.Compose(steps)(frame.to_image()) for frame in video.decode(video=0)]
    aso_ray.embed(tmp_path / "run", tmp_path / "clips", tmp_path / "rows.parquet")
    found = torch.tensor(np.stack(pandas.read_parquet(tmp_path / "rows.parquet").features))
    expected = model(torch.stack(views)).detach()
    # Less the mean, which all features share and which alone would give a high cosine.
    centre = expected.mean(dim=0)
    assert torch.cosine_similarity(found - centre, expected - centre).min() > 0.99


def test_supplied_weights_keep_their_statistics_and_need_not_be_kept(tmp_path):
    supplied = small_cnn()
    supplied(3 + torch.randn(8, 3, 16, 16))
    torch.save(supplied.state_dict(), weights := tmp_path / "own.pt")
    options = f"model.weights_path={weights}", "max_samples=16", "evaluate.times=1"
    summary = train("demo", tmp_path / "a", *options, "optim.rate=1e-12")
    assert summary["heldout_loss"] == pytest.approx(summary["untrained_heldout_loss"])
    supplied[1].running_mean.add_(1)
    torch.save(supplied.state_dict(), weights)
    shifted = train("demo", tmp_path / "b", *options)
    assert shifted["untrained_heldout_loss"] != pytest.approx(summary["untrained_heldout_loss"])

    weights.unlink()
    with pytest.raises(InputError, match=r"model\.weights_path"):
        train("demo", tmp_path / "fresh", *options)
    train("demo", tmp_path / "child", *options, f"from_path={tmp_path / 'b'}")
    shutil.rmtree(tmp_path / "b")
    aso_ray.export(tmp_path / "child", tmp_path / "model.pt")
    exported = torch.load(tmp_path / "model.pt")
    for name, value in supplied.state_dict().items():
        assert torch.equal(exported[name], value) == ("running" in name or "tracked" in name), name


def test_a_resume_needs_neither_the_weights_file_nor_old_clips(tmp_path):
    torch.save(supplied := small_cnn().state_dict(), weights := tmp_path / "own.pt")
    for number in range(2):
        write_video(tmp_path / f"{number}.mp4", NOISE[8 * number :][:8])
    (manifest := tmp_path / "list.txt").write_text("0.mp4\n")
    train("demo", tmp_path / "run", f"data.path={manifest}", f"model.weights_path={weights}")
    weights.unlink()
    (tmp_path / "0.mp4").unlink()
    manifest.write_text("0.mp4\n1.mp4\n")
    summary = aso_ray.resume(tmp_path / "run")
    assert (summary["samples"], summary["steps"]) == (16, 2)
    assert np.array_equal(
        saved_weights(tmp_path / "run")["weights.backbone.1.running_var"], supplied["1.running_var"]
    )


def test_using_a_run_fills_no_cache_and_keeps_off_the_gpu_if_told_to(tmp_path, monkeypatch):
    video, cache, run = write_video(tmp_path / "a.mp4", NOISE), tmp_path / "cache", tmp_path / "run"
    paths = f"data.path={video}", f"data.heldout_path={video}", f"data.cache={cache}"
    train("demo", run, *paths)
    shutil.rmtree(cache)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: pytest.fail("it looked for a GPU"))
    cpu = ["cluster.gpus_per_actor=0"]
    aso_ray.export(run, tmp_path / "model.pt", cpu)
    assert aso_ray.probe(run, cpu)["heldout_loss"] > 0
    assert aso_ray.embed(run, video, tmp_path / "rows.csv", cpu) == len(NOISE)
    assert not cache.exists()
    with pytest.raises(InputError, match=r"footage: rtsp://127.0.0.1 is a URL"):
        aso_ray.embed(run, "rtsp://admin:hunter2@127.0.0.1/live", tmp_path / "live.csv")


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

    with pytest.raises(InputError, match=r"model.name is resnet18, not small_cnn"):
        train("demo", tmp_path / "c", f"from_path={tmp_path / 'a'}")
    torch.save(torchvision.models.resnet34().state_dict(), tmp_path / "deeper.pt")
    torch.save(small_cnn(), tmp_path / "pickled.pt")
    for name, message in (("deeper", "also has layer1.2"), ("pickled", "not a plain state dict")):
        with pytest.raises(InputError, match=message):
            train("demo", tmp_path / "c", *still, f"model.weights_path={tmp_path / name}.pt")
