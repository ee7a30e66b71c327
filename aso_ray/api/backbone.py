"""A self-supervised run's backbone: exporting it, embedding footage with it, and probing it."""

import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import safetensors.torch
import torch

from aso_ray.api import preprocessing
from aso_ray.cluster.layout import ClusterConfig
from aso_ray.cluster.placement import local_layout
from aso_ray.config import load_config
from aso_ray.config.sources import Overrides
from aso_ray.core.errors import InputError
from aso_ray.core.files import csv_lines, new_file
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.rules import Rule
from aso_ray.core.settings import local_path
from aso_ray.streams.video.clip import FrameFormat
from aso_ray.streams.video.dataset import find_dataset
from aso_ray.streams.video.listing import ClipFinder
from aso_ray.streams.video.stream import FrameStream
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.evaluation import CALIBRATION_FRAMES, Evaluation, calibration_frames
from aso_ray.workloads.ssl.learner import FROZEN, SslLearner
from aso_ray.workloads.ssl.weights import with_classifier

log = logging.getLogger(__name__)

EMBED_FRAMES = 1024


def export(run: str | Path, out: str | Path, overrides: Overrides = ()) -> dict[str, Any]:
    """Write the backbone as the state dict of its torchvision model, and beside it, as JSON, the
    preprocessing that it expects. Returns that description."""
    out = local_path(out, "--out")
    if out.suffix not in (".pt", ".pth", ".safetensors"):
        raise InputError(f"{out}: the name must end in .pt, .pth or .safetensors")
    saved = _SavedBackbone(run, overrides)
    name, size = saved.task.model.name, saved.task.augment.size
    description = {
        "model": name,
        **preprocessing.describe(size),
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
    out = local_path(out, "--out")
    if out.suffix not in (".parquet", ".csv"):
        raise InputError(f"{out}: the name must end in .parquet or .csv")
    footage = local_path(footage, "footage")
    saved = _SavedBackbone(run, overrides)
    clips = ClipFinder(saved.frame_format).stills_or_footage(footage.absolute())
    rows = 0
    with new_file(out) as file, closing(FrameStream(clips, {})) as stream:
        with (_parquet_writer if out.suffix == ".parquet" else _csv_writer)(file) as write:
            for sources, numbers, frames in stream.located(EMBED_FRAMES):
                features = saved.features(np.ascontiguousarray(frames["pixels"]))
                write(sources, numbers, frames["seconds"], features)
                rows += len(frames)
        if not rows:
            raise InputError(f"{footage}: no frame is readable")
    return rows


def probe(run: str | Path, overrides: Overrides = ()) -> dict[str, float]:
    """Evaluate a saved run, on other data if `data.probe_path` or `data.heldout_path` is given."""
    saved = _SavedBackbone(run, overrides)
    dataset = find_dataset(saved.data, training=False)
    if not dataset.heldout:
        raise InputError(
            "nothing to evaluate on: give data.probe_path=... or data.heldout_path=..."
        )
    return Evaluation(saved.task.evaluate, dataset).measure(saved.learner)


class _SavedBackbone(SavedRun):
    def __init__(self, run: str | Path, overrides: Overrides = ()) -> None:
        super().__init__(run, "ssl", overrides)
        self.require_same(self.config, ("model.",))
        assert isinstance(self.config.task, SslConfig)
        self.task = self.config.task
        # These calls leave nothing behind, and a sweep's cache went when the sweep ended.
        self.data = self.task.data.model_copy(update={"cache": None})
        # Version 0.1 embedded frames at their stored size. Its checkpoints still do, so that new
        # embeddings can be compared with those that are kept.
        self._as_stored = FROZEN not in self.checkpoint.parts["learner"]

    @cached_property
    def learner(self) -> SslLearner:
        # Of the run's share of a cluster, only keeping off the GPU applies to this machine.
        on_gpu = self.config.training.cluster.gpus_per_actor != 0
        layout = local_layout(ClusterConfig(), uses_gpu=on_gpu)
        learner = SslLearner(self.task, LearnerSetup(Rule(0), 0, layout.device, layout.threads))
        learner.continue_from(self.checkpoint.parts["learner"])
        learner.calibrate(self._training_frames())
        return learner

    @property
    def frame_format(self) -> FrameFormat:
        """Of the frames that `features` takes."""
        stored, size = self.data.frame_format, self.task.augment.size
        return stored if self._as_stored else preprocessing.square_format(stored, size)

    def features(self, frames: np.ndarray) -> np.ndarray:
        learner = self.learner
        if self._as_stored:
            return learner.features(frames)
        with torch.inference_mode(), learner.autocast():
            batches = learner.to_device(frames).split(self.task.batch_size)
            outputs = [learner.calibrated.backbone(preprocessing.normalised(b)) for b in batches]
        return torch.cat(outputs).float().cpu().numpy()

    def _training_frames(self) -> np.ndarray:
        """Overrides of how other footage is sampled must not change the model."""
        trained = load_config(self.folder.config).task
        assert isinstance(trained, SslConfig)
        own = trained.data.model_dump(include={"fps", "stride"})
        data = self.data.model_copy(update=own | {"heldout_path": None, "probe_path": None})
        try:
            if clips := find_dataset(data, missing_ok=True).stream:
                return calibration_frames(clips)
        except InputError as error:
            log.warning("Taking BatchNorm's statistics from the run's buffer, since %s", error)
        parts = [contents["frames"] for _, contents in self.reader.buffer()]
        frames = np.concatenate(parts) if parts else np.empty(0)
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
