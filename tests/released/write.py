"""Freezes tiny runs of a release, with what that release made of them.

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/write.py tests/released/format-N.tar.xz

`runs/NAME` is finished, and `halfway/NAME` is the same run stopped by SIGTERM. `expected/` has
what the release predicted, exported and reported. All data is generated, and paths are relative.
"""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import av
import numpy as np

import aso_ray
from aso_ray.store.checkpoints import CheckpointWriter

SMALL = "model.layers=3 model.width=8"
CLASSES = "data.path=data/classes.csv predictions=true"
RUNS = {
    "stack": f"table {CLASSES}",
    "ogd": f"table {CLASSES} model.name=ogd {SMALL}",
    "odl": f"table {CLASSES} model.name=odl {SMALL} method.name=aso_long method.memory=40",
    "aux_drop": f"table {CLASSES} model.name=aux_drop {SMALL} model.aux_layer=2 model.aux_units=16",
    "set_odl": f"table {CLASSES} model.name=set_odl {SMALL}",
    "set_resnet": f"table {CLASSES} model.name=set_resnet model.width=8 model.blocks=1",
    "amounts": "table data.path=data/amounts.csv predictions=true labels.delay=3",
    "late": "table data.path=data/late.csv predictions=true data.id=id labels.max_waiting=20",
    "sparse": "table data.path=data/sparse.txt predictions=true",
    "child": "table data.path=data/more-classes.csv predictions=true from_path=runs/stack",
    "markov": "markov data.length=800 data.dimension=4 data.outputs=5",
    "video": "demo data.generated=null data.path=data/clips data.heldout_path=data/clips "
    "data.width=20 data.height=16 augment.size=16 batch_size=8 evaluate.times=2 "
    "model.head_output=8 method.kappa_max=4 optim.momentum=0",
    "custom": "custom code.path=data/task.py batch_size=8 method.memory=40",
}
HALFWAY_STEPS = {"markov": 100, "video": 3, "custom": 20}
TASK = """import torch


def task():
    inputs = torch.randn(320, 3, generator=torch.Generator().manual_seed(0))
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))

    def loss(model, batch):
        return (model(batch).sum(1) - batch[:, 0]).square().mean()

    return model, loss, list(inputs)
"""


def write_tables(rng):
    def write(name, header, lines):
        Path("data", name).write_text("".join(f"{line}\n" for line in [*header, *lines]))

    def classes(shops):
        for a, b in rng.normal(size=(240, 2)):
            shop = rng.integers(len(shops))
            label = "yes" if a + b + (-1) ** shop > 0 else "no"
            yield f"{a:.3f},{'' if rng.random() < 0.1 else f'{b:.3f}'},{shops[shop]},{label}"

    def amounts():
        for day, x in enumerate(rng.normal(size=240)):
            date = np.datetime64("2024-01-01") + day
            yield f"{date.item():%d/%m/%Y},{x:.3f},{50 + 9 * x + day % 7 + rng.normal():.2f}"

    def late():
        values = rng.normal(size=122)
        for row in range(2, 122):
            yield f"{row},{values[row]:.3f},"
            yield f"{row - 2},,{'up' if values[row - 2] > 0 else 'down'}"

    def sparse():
        for there in rng.random((240, 6)) < 0.5:
            pairs = " ".join(f"{index + 1}:1" for index in np.flatnonzero(there))
            yield f"{'+1' if there[:3].sum() > 1 else '-1'} {pairs} 7:{rng.random():.2f}"

    write("classes.csv", ["a,b,shop,label"], classes(["North", "South"]))
    write("more-classes.csv", ["a,b,shop,label"], classes(["East", "South", "North", "West"]))
    write("amounts.csv", ["day,x,sold"], amounts())
    write("late.csv", ["id,x,label"], late())
    write("sparse.txt", [], sparse())


def write_clips(rng):
    Path("data/clips").mkdir()
    for clip in range(4):
        scene = rng.integers(256, size=(6, 8, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
        with av.open(f"data/clips/{clip}.mkv", "w") as container:
            stream = container.add_stream("ffv1", rate=25, width=32, height=24)
            for shift in range(20):
                container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(scene, shift, 1))))
            container.mux(stream.encode())


def write_runs(name, preset, *overrides):
    settings = [*overrides, "cluster.actors=0", "cluster.threads=1", "checkpoint.keep=1"]
    settings.append(f"checkpoint.every_steps={HALFWAY_STEPS.get(name, 120)}")
    config, save = aso_ray.load_config(preset, settings), CheckpointWriter.save

    def save_and_stop(*arguments):
        save(*arguments)
        signal.raise_signal(signal.SIGTERM)

    aso_ray.run(config, f"runs/{name}")
    with patch.object(CheckpointWriter, "save", save_and_stop), suppress(aso_ray.RunError):
        aso_ray.run(config, f"halfway/{name}")
    assert not Path(f"halfway/{name}/summary.json").exists()
    if preset == "table":
        aso_ray.predict(f"runs/{name}", config.task.data.path, f"expected/{name}.csv")


def write_all():
    for folder in ("data", "expected"):
        Path(folder).mkdir()
    rng = np.random.default_rng(0)
    write_tables(rng)
    write_clips(rng)
    Path("data/task.py").write_text(TASK)
    for name, command in RUNS.items():
        write_runs(name, *command.split())
    with Path("data/classes.csv").open() as rows:
        feed = [sys.executable, "-m", "aso_ray", "run", "table", "data.path=-", "--out", "feed"]
        subprocess.run(feed, stdin=rows, capture_output=True, check=True)
    aso_ray.export("runs/video", "expected/video.safetensors")
    aso_ray.embed("runs/video", "data/clips/0.mkv", "expected/video.parquet")
    for name in RUNS:
        aso_ray.report([Path("runs", name)], Path("report"))
        Path("report/report.csv").rename(f"expected/{name}-report.csv")
    for config in Path().rglob("config.yaml"):
        config.write_text(config.read_text().replace(f"{Path.cwd()}/", ""))


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(sys.argv[1], "w:xz") as archive:
        os.chdir(scratch)
        write_all()
        for folder in ("data", "runs", "halfway", "feed", "expected"):
            archive.add(folder, filter=anonymous)
