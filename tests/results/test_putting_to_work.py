"""`embed` with no run, `classify`, `select`, and export to timm, torchvision and ONNX."""

import csv
import json

import numpy as np
import onnxruntime
import pandas
import pytest
import timm
import torch
import torchvision
from PIL import Image

import aso_ray
from aso_ray import InputError
from tests.pretrained import CNN, VIT, adapting, published
from tests.support import command, write_video

SMALL = ["augment.size=32"]
COLOURS = {"=red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def shot(colour, seed, count=5, size=(36, 48)):
    grain = np.random.default_rng(seed).integers(-25, 25, (count, *size, 3))
    return (np.array(colour) + grain).astype(np.uint8)


def smooth_picture(height, width, seed=0):
    blocks = np.random.default_rng(seed).integers(256, size=(7, 9, 3), dtype=np.uint8)
    return Image.fromarray(blocks).resize((width, height), Image.Resampling.BICUBIC)


def embedded(model, picture, folder, overrides=()):
    picture.save(path := folder / f"{picture.width}.png")
    aso_ray.embed(model, path, path.with_suffix(".parquet"), overrides)
    return torch.tensor(pandas.read_parquet(path.with_suffix(".parquet")).features[0])


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("name", [CNN, VIT])
def test_a_timm_model_embeds_as_timm_itself_does(tmp_path, name):
    model, picture = published(name), smooth_picture(200, 301)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        expected = model.forward_head(model.forward_features(prepare(picture)[None]), True)[0]
    assert (embedded(name, picture, tmp_path) - expected).norm() < 0.003 * expected.norm()


def test_an_adapted_vit_loads_in_timm_and_resnet18_in_torchvision(tmp_path):
    settings = adapting(VIT, "data.generated=1", "max_samples=16", "evaluate.times=0")
    aso_ray.run(aso_ray.load_config("video", settings), tmp_path / "run")
    stated = aso_ray.export(tmp_path / "run", tmp_path / "vit.pt")
    model = timm.create_model(stated["model"].removeprefix("timm/"), **stated["timm_options"])
    model.load_state_dict(torch.load(tmp_path / "vit.pt"))
    model.reset_classifier(0)
    picture = smooth_picture(32, 32)
    view = (np.asarray(picture) / 255 - stated["mean"]) / stated["std"]
    expected = model.eval()(torch.tensor(view).float().permute(2, 0, 1)[None])[0]
    torch.testing.assert_close(embedded(tmp_path / "run", picture, tmp_path), expected)

    torch.save((own := torchvision.models.resnet18()).state_dict(), tmp_path / "own.pt")
    given = [f"model.weights_path={tmp_path / 'own.pt'}"]
    aso_ray.export("timm/resnet18.a1_in1k", tmp_path / "resnet.pt", given)
    (other := torchvision.models.resnet18()).load_state_dict(torch.load(tmp_path / "resnet.pt"))
    assert torch.equal(other.layer4[1].conv2.weight, own.layer4[1].conv2.weight)


@pytest.mark.parametrize(("name", "overrides"), [(CNN, []), (VIT, ["augment.size=40"])])
def test_onnx_takes_pictures_of_any_size_and_gives_the_embeddings(tmp_path, name, overrides):
    published(name)
    aso_ray.export(name, tmp_path / "model.onnx", overrides)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    pictures = [
        smooth_picture(*shape, seed=shape[0]) for shape in [(90, 161), (333, 250), (20, 21)]
    ]
    expected = torch.stack([embedded(name, it, tmp_path, overrides) for it in pictures]).numpy()
    found = [session.run(None, {"pictures": np.asarray(it)[None]})[0][0] for it in pictures]
    assert np.linalg.norm(found - expected) < 0.05 * np.linalg.norm(expected - expected.mean(0))


@pytest.fixture
def labelled(tmp_path):
    published(CNN)
    for name, colour in COLOURS.items():
        for seed in range(2):
            write_video(tmp_path / "labelled" / name / f"{seed}.mp4", shot(colour, seed))
    return tmp_path / "labelled"


def test_classify_labels_new_footage_and_counts_its_mistakes(tmp_path, labelled):
    truth = {"blue/a": "blue", "blue/b": "green", "green/a": "green", "unsorted": "=red"}
    for name, colour in truth.items():
        write_video(tmp_path / "new" / f"{name}.mp4", shot(COLOURS[colour], 9))
    out = tmp_path / "labels.csv"
    result = command("classify", CNN, labelled, tmp_path / "new", *SMALL, "--out", out)
    assert "Accuracy 66.7%" in result.stdout, result.stderr
    assert [row["prediction"] for row in rows_of(out)] == ["blue", "green", "green", "'=red"]
    assert [row["label"] for row in rows_of(out)] == ["blue", "blue", "green", ""]
    figures = json.loads((tmp_path / "labels.csv.json").read_text())
    assert figures["confusion"] == [[0, 0, 0], [0, 1, 1], [0, 0, 1]]
    assert figures["classes"]["green"] == {"count": 1, "precision": 0.5, "recall": 1}


def test_classify_cuts_a_long_recording_and_checks_itself_on_the_examples(tmp_path, labelled):
    shots = [shot(COLOURS[name], 9, count=50) for name in ("green", "blue")]
    video = write_video(tmp_path / "long.mp4", np.concatenate(shots))
    figures = aso_ray.classify(CNN, labelled, video, tmp_path / "a.csv", SMALL, seconds=2)
    found = [(row["start"], row["end"], row["prediction"]) for row in rows_of(tmp_path / "a.csv")]
    assert found == [("0.0", "1.8", "green"), ("2.0", "3.8", "blue")]
    assert (figures["measured_on"], figures["accuracy"]) == ("labelled", 1)
    with pytest.raises(InputError, match="needs a folder of videos or images for each class"):
        aso_ray.classify(CNN, labelled / "blue", video, tmp_path / "b.csv", SMALL)
    assert not (tmp_path / "b.csv").exists()


def test_select_finds_similar_odd_and_varied_frames_and_shows_them(tmp_path):
    published(CNN)
    scenes = ("green", 100), ("=red", 2), ("blue", 60)
    frames = np.concatenate([shot(COLOURS[name], 0, count) for name, count in scenes])
    video = write_video(tmp_path / "a.mp4", frames, "libx264", rate=5)

    def chosen(name, **options):
        rows = aso_ray.select(CNN, video, tmp_path / f"{name}.csv", SMALL, **options)
        assert [int(row["frame"]) for row in rows_of(tmp_path / f"{name}.csv")] == [
            row["frame"] for row in rows
        ]
        return [row["frame"] for row in rows]

    first, second = chosen("like", like=video, at=24, count=2)
    assert first == 120 and second > 145
    assert chosen("odd", odd=True, count=1) in ([100], [101])
    assert np.digitize(chosen("varied", count=3), [100, 102]).tolist() == [0, 2, 1]
    sheet = np.asarray(Image.open(tmp_path / "varied.jpg"))
    assert sheet[90, [118, 348, 578]].argmax(axis=1).tolist() == [1, 2, 0]
    with pytest.raises(InputError, match="no frame as late as 99 s"):
        chosen("late", like=video, at=99)
