"""BatchNorm's running statistics describe the last weights, so an average needs its own."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase

BATCHES = 32
# So many with the highest loss are left out, since one wild sample would ruin a variance.
LEFT_OUT = 4


def estimate_statistics(
    model: nn.Module,
    loss_of_batch: Callable[[int], float],
    undone: Callable[[], AbstractContextManager[None]],
) -> None:
    """Set them to their mean over some passes. `undone` takes back all else that a pass does."""
    layers = [
        layer
        for layer in model.modules()
        if isinstance(layer, _NormBase) and layer.training and layer.track_running_stats
    ]
    if not layers:
        return

    def statistics() -> list[Tensor]:
        names = "running_mean", "running_var"
        return [getattr(layer, name) for layer in layers for name in names]

    found = []
    with ExitStack() as stack:
        for layer in layers:
            stack.callback(setattr, layer, "momentum", layer.momentum)
            layer.momentum = 1.0
        for number in range(BATCHES):
            with undone():
                if math.isfinite(loss := loss_of_batch(number)):
                    found.append((loss, [each.clone() for each in statistics()]))
    kept = [values for _, values in sorted(found, key=lambda each: each[0])[:-LEFT_OUT]]
    for statistic, values in zip(statistics(), zip(*kept, strict=True), strict=False):
        statistic.copy_(torch.stack(values).mean(dim=0))
