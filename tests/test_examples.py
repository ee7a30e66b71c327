"""Each example runs as its docstring says, from a folder outside the checkout."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet
import torch
import torchvision

from tests.support import numbered_frames, serve_folder, write_video

EXAMPLES = Path(__file__).parents[1] / "examples"


def example(name, folder, *arguments):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    command = [sys.executable if name.endswith(".py") else "bash", EXAMPLES / name, *arguments]
    result = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def figures(pattern, text):
    return [float(figure) for figure in re.findall(pattern, text)]


def test_footage(tmp_path):
    write_video(tmp_path / "my footage" / "cam 1.mp4", numbered_frames(100))
    for number in range(8):
        clip = tmp_path / "labelled" / ("dark", "light")[number % 2] / f"{number}.mp4"
        write_video(clip, numbered_frames(3, number + 40 * (number % 2)))
    small = ["batch_size=4", "data.width=40", "data.height=32", "augment.size=32"]
    model = torchvision.models.resnet18()
    torch.save(model.state_dict(), tmp_path / "start.pt")
    small += ["model.weights_path=start.pt", "data.min_change=0", "evaluate.times=1"]
    output = example("footage.sh", tmp_path, "my footage", "labelled", *small, "cluster.actors=0")

    assert figures(r"(?m)^samples +(\d+)", output) == [20]
    assert "The probe differs by" in output and "Accuracy 100.0%" in output
    assert (tmp_path / "labels.csv").read_text().splitlines()[1].startswith("cam 1.mp4,0.0,3.8,")
    assert (tmp_path / "varied.jpg").exists()
    model.load_state_dict(torch.load(tmp_path / "backbone.pt"), strict=True)
    rows = pyarrow.parquet.read_table(tmp_path / "embeddings.parquet").to_pydict()
    assert set(rows["source"]) == {"cam 1.mp4"}
    np.testing.assert_allclose(rows["seconds"], np.arange(20) / 5)
    assert np.shape(rows["features"]) == (20, 512)


def test_own_model(tmp_path):
    before, after = figures(r": ([\d.]+)", example("own_model.py", tmp_path))
    assert after < before / 10


def test_live_rows(tmp_path):
    header, last, _ = example("live_rows.py", tmp_path).splitlines()
    assert header == "row,line,prediction,probability,label"
    assert re.fullmatch(r"300,301,(hot|fine),[\d.]+,(hot|fine)", last)


def test_with_river(tmp_path):
    accuracy, mae = figures(r": ([\d.]+)", example("with_river.py", tmp_path))
    assert accuracy > 85 and mae < 1


def test_paper_data(tmp_path):
    rows = np.random.default_rng(0).integers(1, 3, (60, 25))
    np.savetxt(tmp_path / "german.data-numeric", rows, fmt="%3d")
    with serve_folder(tmp_path) as url:
        output = example("paper_data.sh", tmp_path, "--mirror", url, "--cache", "cache")
    assert figures(r"(?m)^samples +(\d+)", output) == [60]
