"""What the product's video speed is held against: a plain lightly loop, and the bare passes."""

import copy
import itertools
import random
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import av
import torch
import torchvision
from lightly.loss import NTXentLoss
from lightly.models.modules import SimCLRProjectionHead
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch import nn

from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.models import Encoder
from aso_ray.workloads.torch_learner import configure_torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
KAPPA_MAX = 50


def plain_loop(config: SslConfig, window: int, steps: int, layout: torch.memory_format) -> float:
    """Seconds for ASO (or, with a window of 1, SGD) from file to weights, built the way lightly's
    SimCLR example is: its transform on PIL images, its head and loss, a pass for each view."""
    resnet = torchvision.models.resnet18()
    head = SimCLRProjectionHead(512, config.model.head_hidden, config.model.head_output)
    model = nn.Sequential(*list(resnet.children())[:-1], nn.Flatten(), head)
    model.to(DEVICE, memory_format=layout)
    augment = config.augment
    transform = SimCLRTransform(
        augment.size,
        cj_strength=augment.jitter_strength / 0.8,
        min_scale=augment.min_area,
        gaussian_blur=augment.blur,
    )
    criterion = NTXentLoss(temperature=0.2)
    optimiser = torch.optim.SGD(model.parameters(), lr=config.optim.rate, momentum=0.9)

    # One pass before the clock starts, as the product has.
    blank = torch.zeros(config.batch_size, 3, augment.size, augment.size, device=DEVICE)
    blank = blank.to(memory_format=layout)
    criterion(model(blank), model(blank)).backward()
    optimiser.zero_grad()

    began = _finished()
    frames = _decode(config.data.path, (config.data.width, config.data.height))
    buffer: deque[Image.Image] = deque(maxlen=config.batch_size * KAPPA_MAX)
    lowest = 1
    for _ in range(steps):
        buffer.extend(itertools.islice(frames, config.batch_size))
        start = copy.deepcopy((model.state_dict(), optimiser.state_dict())) if window > 1 else None
        best = None
        for kappa in range(lowest, lowest + window):
            pairs = [transform(frame) for frame in _sample(buffer, kappa, config.batch_size)]
            x0, x1 = (
                torch.stack(views).to(DEVICE, memory_format=layout)
                for views in zip(*pairs, strict=True)
            )
            criterion(model(x0), model(x1)).backward()
            optimiser.step()
            optimiser.zero_grad()
            if start is None:
                continue
            state = copy.deepcopy((model.state_dict(), optimiser.state_dict()))
            with torch.no_grad():
                score = criterion(model(x0), model(x1)).item()
            if best is None or score < best[0]:
                best = score, kappa, state
            model.load_state_dict(start[0])
            optimiser.load_state_dict(copy.deepcopy(start[1]))
        if best is not None:
            model.load_state_dict(best[2][0])
            optimiser.load_state_dict(best[2][1])
            lowest = min(max(best[1] - window // 2, 1), KAPPA_MAX - window + 1)
    return _finished() - began


def floor(config: SslConfig, window: int, steps: int) -> float:
    """Seconds for the model's passes alone, warm, on ready tensors, in the faster memory layout."""
    configure_torch(torch.get_num_threads())
    size = config.augment.size

    def passes(layout: torch.memory_format, count: int) -> float:
        model = Encoder(config.model, size).to(DEVICE, memory_format=layout)
        views = torch.randn(2 * config.batch_size, 3, size, size).to(DEVICE, memory_format=layout)
        autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=DEVICE == "cuda")
        for index in range(count + 1):
            if index == 1:
                began = _finished()
            model.zero_grad()
            with autocast:
                projections = model(views)
            projections.sum().backward()
            if window > 1:
                with autocast, torch.no_grad():
                    model(views)
        return _finished() - began

    layouts = torch.channels_last, torch.contiguous_format
    return passes(min(layouts, key=lambda layout: passes(layout, 1)), window * steps)


def _decode(folder: Path, size: tuple[int, int]) -> Iterator[Image.Image]:
    for path in sorted(folder.rglob("*.avi")):
        with av.open(str(path)) as container:
            for frame in container.decode(video=0):
                yield frame.to_image(width=size[0], height=size[1])


def _sample(buffer: deque[Image.Image], kappa: int, size: int) -> list[Image.Image]:
    kept, skipped = [], []
    for frame in reversed(buffer):
        (kept if random.random() < 1 / kappa else skipped).append(frame)
        if len(kept) == size:
            break
    return kept + random.sample(skipped, size - len(kept))


def _finished() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()
