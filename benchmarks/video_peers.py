"""Training from file to weights the way lightly's SimCLR example is written: its transform on PIL
images, its head and loss, and a pass for each view. Each function returns frames a second."""

import copy
import itertools
import random
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import av
import timm
import torch
import torchvision
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, IterableDataset, default_collate, get_worker_info

from aso_ray.core.machine import usable_cores
from aso_ray.workloads.ssl.config import SslConfig
from benchmarks.video_floors import DEVICE, WARM_UP_PASSES, clock

KAPPA_MAX = 50
# The example's number. Without a GPU they would only take cores from the model.
WORKERS = min(8, usable_cores()) if DEVICE == "cuda" else 0


def lightly_sgd(config: SslConfig, window: int, channels_last: bool) -> float:
    learner = _Learner(config, channels_last)
    loader = DataLoader(_Views(config), config.batch_size, num_workers=WORKERS)
    began, frames = clock(), 0
    for views in itertools.islice(loader, config.max_samples // config.batch_size):
        learner.step(learner.placed(views))
        frames += len(views[0])
    return frames / (clock() - began)


def lightly_aso(config: SslConfig, window: int, channels_last: bool) -> float:
    learner, transform = _Learner(config, channels_last), _transform(config)
    began, frames, lowest = clock(), _decode(config), 1
    buffer: deque[Image.Image] = deque(maxlen=config.batch_size * KAPPA_MAX)
    for _ in range(config.max_samples // config.batch_size):
        buffer.extend(itertools.islice(frames, config.batch_size))
        start, best = learner.state(), None
        for kappa in range(lowest, lowest + window):
            pairs = [transform(frame) for frame in _sample(buffer, kappa, config.batch_size)]
            views = learner.placed(default_collate(pairs))
            learner.step(views)
            with torch.no_grad():
                score = learner.loss(views).item()
            if best is None or score < best[0]:
                best = score, kappa, learner.state()
            learner.load(start)
        learner.load(best[2])
        lowest = min(max(best[1] - window // 2, 1), KAPPA_MAX - window + 1)
    return config.max_samples / (clock() - began)


class _Learner:
    def __init__(self, config: SslConfig, channels_last: bool) -> None:
        self.bf16 = config.precision == "bf16"
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        backbone, features = _backbone(config.model.name, config.augment.size)
        sizes = features, config.model.head_hidden, config.model.head_output
        self.model = nn.Sequential(*backbone, nn.Flatten(), SimCLRProjectionHead(*sizes))
        self.model.to(DEVICE, memory_format=self.layout)
        self.criterion = NTXentLoss(temperature=0.2)
        self.optimiser = torch.optim.SGD(self.model.parameters(), config.optim.rate, momentum=0.9)
        noise = torch.randn(2, config.batch_size, 3, config.augment.size, config.augment.size)
        for _ in range(WARM_UP_PASSES):
            self.step(self.placed(noise))

    def placed(self, views: Sequence[Tensor]) -> list[Tensor]:
        return [view.to(DEVICE, memory_format=self.layout) for view in views]

    def loss(self, views: list[Tensor]) -> Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, self.bf16):
            return self.criterion(*map(self.model, views))

    def step(self, views: list[Tensor]) -> None:
        self.loss(views).backward()
        self.optimiser.step()
        self.optimiser.zero_grad()

    def state(self) -> Any:
        return copy.deepcopy((self.model.state_dict(), self.optimiser.state_dict()))

    def load(self, state: Any) -> None:
        self.model.load_state_dict(state[0])
        self.optimiser.load_state_dict(copy.deepcopy(state[1]))


def _backbone(name: str, size: int) -> tuple[list[nn.Module], int]:
    if name.startswith("timm/"):
        vit = timm.create_model(name.removeprefix("timm/"), num_classes=0, img_size=size)
        return [vit], vit.num_features
    *layers, classifier = torchvision.models.get_model(name).children()
    return layers, classifier.in_features


class _Views(IterableDataset):
    def __init__(self, config: SslConfig) -> None:
        self.config = config

    def __iter__(self) -> Iterator[list[Tensor]]:
        worker = get_worker_info()
        share = slice(worker.id, None, worker.num_workers) if worker else slice(None)
        return map(_transform(self.config), _decode(self.config, share))


def _transform(config: SslConfig) -> SimCLRTransform:
    augment = config.augment
    return SimCLRTransform(
        augment.size,
        cj_strength=augment.jitter_strength / 0.8,
        min_scale=augment.min_area,
        gaussian_blur=augment.blur,
    )


def _decode(config: SslConfig, share: slice = slice(None)) -> Iterator[Image.Image]:
    for path in sorted(Path(config.data.path).rglob("*.avi"))[share]:
        with av.open(str(path)) as container:
            for frame in container.decode(video=0):
                yield frame.to_image(width=config.data.width, height=config.data.height)


def _sample(buffer: deque[Image.Image], kappa: int, size: int) -> list[Image.Image]:
    kept, skipped = [], []
    for frame in reversed(buffer):
        (kept if random.random() < 1 / kappa else skipped).append(frame)
        if len(kept) == size:
            break
    return kept + random.sample(skipped, size - len(kept))
