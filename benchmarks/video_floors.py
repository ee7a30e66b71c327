"""The work that no video feature can avoid: the model's passes, and decoding."""

import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import torch
from av.video.reformatter import VideoReformatter

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.machine import usable_cores
from aso_ray.core.rules import Rule
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.learner import SslLearner

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
WARM_UP_PASSES = 2
FORWARD_SECONDS = 3


def passes(config: SslConfig, window: int, threads: int) -> float:
    """Frames a second if a step were only its passes, on ready tensors, through the product's own
    layers: forward and backward for each candidate, and in a contest forward again."""
    learner, views = _model_and_views(config, 2 * config.batch_size, threads)
    with learner.in_use():
        for index in range(-WARM_UP_PASSES, window * config.max_samples // config.batch_size):
            if index == 0:
                began = clock()
            learner.model.zero_grad()
            with learner.autocast():
                projections = learner.model(views)
            projections.sum().backward()
            if window > 1:
                with learner.autocast(), torch.no_grad():
                    learner.model(views)
    return config.max_samples / (clock() - began)


def forward(config: SslConfig) -> float:
    """Images a second through the product's backbone, in evaluation mode."""
    learner, views = _model_and_views(config, config.batch_size, usable_cores())
    backbone, images = learner.model.backbone.eval(), 0
    with learner.in_use(), torch.inference_mode(), learner.autocast():
        for _ in range(WARM_UP_PASSES):
            backbone(views)
        began = clock()
        while clock() < began + FORWARD_SECONDS:
            images += len(backbone(views))
    return images / (clock() - began)


def decode(paths: Iterable[Path], size: tuple[int, int] | None) -> float:
    """Frames a second from PyAV, a file on each core, as RGB arrays of `size` or unconverted."""

    def frames_in(path: Path) -> int:
        scaler, count = VideoReformatter(), 0
        with av.open(str(path)) as container:
            for frame in container.decode(video=0):
                if size is not None:
                    scaler.reformat(
                        frame, *size, "rgb24", interpolation="AREA", threads=1
                    ).to_ndarray()
                count += 1
        return count

    began = time.perf_counter()
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(pool.map(frames_in, paths)) / (time.perf_counter() - began)


def clock() -> float:
    """The time, once the device has finished."""
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def _model_and_views(
    config: SslConfig, count: int, threads: int
) -> tuple[SslLearner, torch.Tensor]:
    learner = SslLearner(config, LearnerSetup(Rule(0), 0, DEVICE, threads))
    views = torch.randn(count, 3, config.augment.size, config.augment.size)
    return learner, views.to(DEVICE, memory_format=torch.channels_last)
