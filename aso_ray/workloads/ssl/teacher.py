"""A frozen network that sees each frame once, and whose features are kept beside the frame."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from aso_ray.workloads.ssl.augment import Renderer, centre_square


class Teacher:
    def __init__(self, network: nn.Module, renderer: Renderer, targets: Tensor) -> None:
        self.network, self._renderer = network.eval().requires_grad_(False), renderer
        self.targets = targets
        """A row for each slot of the buffer."""

    @torch.no_grad()
    def look(self, frames: Tensor, autocast: Callable[[], torch.autocast]) -> Tensor:
        """Its features of each frame's centre square."""
        count, height, width, _ = frames.shape
        views = self._renderer.render(frames, centre_square(count, height, width))
        with autocast():
            return self.network(views).float()
