"""A self-supervised run's backbone: exporting it, embedding footage with it, and probing it."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.torch
import torch

from aso_ray.cluster.layout import ClusterConfig
from aso_ray.cluster.placement import local_layout
from aso_ray.config.sources import Overrides
from aso_ray.errors import InputError
from aso_ray.files import csv_lines, new_file
from aso_ray.optim.rules import Rule
from aso_ray.population import Replica
from aso_ray.results.saved import SavedRun
from aso_ray.streams.video.dataset import find_dataset
from aso_ray.streams.video.listing import ClipFinder
from aso_ray.streams.video.stream import FrameStream
from aso_ray.workloads.learner import LearnerSetup
from aso_ray.workloads.ssl.augment import MEAN, STD
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.evaluation import CALIBRATION_FRAMES, Evaluation, calibration_frames
from aso_ray.workloads.ssl.learner import SslLearner
from aso_ray.workloads.ssl.weights import with_classifier

log = logging.getLogger(__name__)

EMBED_FRAMES = 1024


def export(run: str | Path, out: str | Path) -> dict[str, Any]:
    """Write the backbone as the state dict of its torchvision model, and beside it, as JSON, the
    preprocessing that it expects. Returns that description."""
    out = Path(out)
    if out.suffix not in (".pt", ".pth", ".safetensors"):
        raise InputError(f"{out}: the name must end in .pt, .pth or .safetensors")
    saved = _SavedBackbone(run)
    name, size = saved.task.model.name, saved.task.augment.size
    description = {
        "model": name,
        "input": f"RGB in 0..1, shorter side resized to {size} (bilinear, antialiased), centre "
        f"cropped to {size}×{size}, then normalised by mean and std",
        "size": size,
        "mean": MEAN,
        "std": STD,
        "classifier": "none" if name == "small_cnn" else "untrained: replace or train it",
    }
    with new_file(out) as file, new_file(out.with_name(f"{out.name}.json")) as notes:
        weights = with_classifier(saved.learner.calibrated.backbone, name, size)
        if out.suffix == ".safetensors":
            file.write(safetensors.torch.save(weights))
        else:
            torch.save(weights, file)
        notes.write(json.dumps(description, indent=2).encode())
    return description


def embed(run: str | Path, footage: str | Path, out: str | Path, overrides: Overrides = ()) -> int:
    """Write a row for each frame: its source, its number and time there, and its features.

    Frames are sampled as in the run, unless `data.fps` or `data.stride` is overridden. Returns the
    number of rows.
    """
    out = Path(out)
    if out.suffix not in (".parquet", ".csv"):
        raise InputError(f"{out}: the name must end in .parquet or .csv")
    sampling = SavedRun(run, "ssl", overrides).config.task
    assert isinstance(sampling, SslConfig)
    clips = ClipFinder(sampling.data.frame_format).stills_or_footage(Path(footage).absolute())
    rows = 0
    with new_file(out) as file, closing(FrameStream(clips, {})) as stream:
        learner = _SavedBackbone(run).learner
        with (_parquet_writer if out.suffix == ".parquet" else _csv_writer)(file) as write:
            for sources, numbers, frames in stream.located(EMBED_FRAMES):
                features = learner.features(np.ascontiguousarray(frames["pixels"]))
                write(sources, numbers, frames["seconds"], features)
                rows += len(frames)
        if not rows:
            raise InputError(f"{footage}: no frame is readable")
    return rows


def probe(run: str | Path, overrides: Overrides = ()) -> dict[str, float]:
    """Evaluate a saved run, on other data if `data.probe_path` or `data.heldout_path` is given."""
    saved = _SavedBackbone(run, overrides)
    dataset = find_dataset(saved.task.data, training=False)
    if not dataset.heldout:
        raise InputError(
            "nothing to evaluate on: give data.probe_path=... or data.heldout_path=..."
        )
    return Evaluation(saved.task.evaluate, dataset).measure(Replica(saved.learner).ask)


class _SavedBackbone(SavedRun):
    def __init__(self, run: str | Path, overrides: Overrides = ()) -> None:
        super().__init__(run, "ssl", overrides)
        self.require_same(self.config, ("model.",))
        assert isinstance(self.config.task, SslConfig)
        self.task = self.config.task
        # The run's own share of a cluster says nothing about this machine.
        layout = local_layout(ClusterConfig(), uses_gpu=True)
        self.learner = SslLearner(
            self.task, LearnerSetup(Rule(0), 0, layout.device, layout.threads)
        )
        self.learner.continue_from(self.checkpoint.parts["learner"])
        self.learner.calibrate(self._training_frames())

    def _training_frames(self) -> np.ndarray:
        try:
            if clips := find_dataset(self.task.data).stream:
                return calibration_frames(clips)
        except InputError as error:
            log.warning("Taking BatchNorm's statistics from the run's buffer, since %s", error)
        frames = np.concatenate([contents["frames"] for _, contents in self.reader.buffer()])
        return frames[np.random.default_rng(0).permutation(len(frames))[:CALIBRATION_FRAMES]]


@contextmanager
def _parquet_writer(file: Any) -> Iterator[Any]:
    writers: list[pyarrow.parquet.ParquetWriter] = []

    def write(sources: list[str], numbers: Any, seconds: Any, features: np.ndarray) -> None:
        vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
        times = pa.array(seconds.copy(), from_pandas=True)  # an image has no time
        table = pa.table(
            {"source": sources, "frame": numbers, "seconds": times, "features": vectors}
        )
        if not writers:
            writers.append(
                pyarrow.parquet.ParquetWriter(file, table.schema, use_dictionary=["source"])
            )
        writers[0].write_table(table)

    yield write
    for writer in writers:
        writer.close()


@contextmanager
def _csv_writer(file: Any) -> Iterator[Any]:
    def write(sources: list[str], numbers: Any, seconds: Any, features: np.ndarray) -> None:
        rows: Iterable[Any] = (
            [source, number, "" if np.isnan(time) else round(time, 6), *map(str, vector)]
            for source, number, time, vector in zip(
                sources, numbers, seconds, features, strict=True
            )
        )
        if not file.tell():
            header = ["source", "frame", "seconds", *(f"f{n}" for n in range(features.shape[1]))]
            file.write(csv_lines([header]))
        file.write(csv_lines(rows))

    yield write
