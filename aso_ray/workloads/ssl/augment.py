"""SimCLR's augmentation for a whole batch at once, with a separate draw for each view.

Crop, resize, flip and blur are all linear and separable, so they fold into one matrix for the rows
and one for the columns. The colour changes fold into one affine map. A batch of views is then three
batched matrix products, on the CPU or the GPU alike.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from aso_ray.workloads.ssl.config import AugmentConfig

# The channels' means and standard deviations, as a model expects them.
Colours = tuple[tuple[float, ...], tuple[float, ...]]
IMAGENET: Colours = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
FROM_YIQ = np.linalg.inv(TO_YIQ)
WIDEST_ASPECT = 4 / 3
BLUR_SIGMAS = (0.1, 2.0)


class Draws(NamedTuple):
    """What happens to each view. Lengths are in the frame's pixels."""

    top: np.ndarray
    height: np.ndarray
    left: np.ndarray
    width: np.ndarray
    """Negative for a mirror image, whose `left` is then the crop's right edge."""
    blur: np.ndarray
    """The Gaussian's σ in the view's pixels, or 0."""
    brightness: np.ndarray
    contrast: np.ndarray
    saturation: np.ndarray
    hue: np.ndarray
    """In turns."""


def draw(config: AugmentConfig, views: int, height: int, width: int, key: int) -> Draws:
    """View i's draw is the same in a batch of any size."""
    area, aspect, top, left, flip, blurred, sigma, jittered, grey, *colour = (
        np.random.default_rng(key).random((views, 13)).T
    )
    area = height * width * _between(config.min_area, 1, area)
    aspect = WIDEST_ASPECT ** _between(-1, 1, aspect)
    crop_height = np.minimum(np.sqrt(area / aspect), height)
    crop_width = np.minimum(np.sqrt(area * aspect), width)
    mirrored = flip < config.flip
    strength = config.jitter_strength * (jittered < config.jitter)
    brightness, contrast, saturation, hue = (2 * np.array(colour) - 1) * strength
    return Draws(
        top=top * (height - crop_height),
        height=crop_height,
        left=left * (width - crop_width) + mirrored * crop_width,
        width=np.where(mirrored, -crop_width, crop_width),
        blur=_between(*BLUR_SIGMAS, sigma) * (blurred < config.blur),
        brightness=1 + brightness,
        contrast=1 + contrast,
        saturation=(1 + saturation) * (grey >= config.grey),
        hue=hue / 4,
    )


def centre_square(views: int, height: int, width: int) -> Draws:
    side = min(height, width)
    plain = [(height - side) / 2, side, (width - side) / 2, side, 0, 1, 1, 1, 0]
    return Draws(*np.tile(np.array(plain, float)[:, None], views))


def transposed_product(left: Tensor, right: Tensor) -> Tensor:
    """(`left` @ `right`)ᵀ in float32. Neighbours in `left` share a `right`, if there are fewer."""
    return right.repeat_interleave(len(left) // len(right), dim=0).float().mT @ left.mT


class Renderer:
    def __init__(
        self,
        size: int,
        to_device: Callable[[np.ndarray], Tensor],
        product: Callable[[Tensor, Tensor], Tensor] = transposed_product,
        colours: Colours = IMAGENET,
    ) -> None:
        self._size, self._to_device, self._product = size, to_device, product
        self._centres = to_device(np.arange(size, dtype=np.float32) + 0.5)
        self._luma = to_device(TO_YIQ[0].astype(np.float32))
        mean, std = np.array(colours, np.float32)
        # Tiled along a row: broadcasting over three channels alone defeats vectorisation.
        self._gain = to_device(np.tile(1 / (255 * std), size))
        self._shift = to_device(np.tile(-mean / std, size))

    def render(self, frames: Tensor, draws: Draws) -> Tensor:
        """Normalised views in channels_last. A frame's views are adjacent, as in `draws`."""
        count, height, width, _ = frames.shape
        views, size = len(draws.top), self._size
        numbers = np.column_stack([*draws[:5], *_colour_map(draws)]).astype(np.float32)
        top, crop_height, left, crop_width, blur, lift, mixing = self._to_device(numbers).split(
            [1, 1, 1, 1, 1, 1, 9], dim=1
        )
        rows = self._resampling(top, crop_height, height)
        columns = self._resampling(left, crop_width, width)
        if draws.blur.any():
            smoothing = self._smoothing(blur)
            rows, columns = (self._product(smoothing, each).mT for each in (rows, columns))

        # Each product works on the first axis and makes it the last: rows, columns, then colours.
        pixels = self._product(rows, frames.reshape(count, height, 3 * width))
        planes = self._product(columns, pixels.view(views, width, -1)).view(views, 3, -1)
        grey = planes.mean(dim=2) @ self._luma
        pixels = self._product(mixing.view(views, 3, 3), planes)
        lines = pixels.view(views, size, 3 * size).add_((lift[:, 0] * grey)[:, None, None])
        lines.clamp_(0, 255).mul_(self._gain).add_(self._shift)
        return lines.view(views, size, size, 3).permute(0, 3, 1, 2)

    def _resampling(self, start: Tensor, extent: Tensor, length: int) -> Tensor:
        """Bilinear weights from `length` pixels to the view's, widened so as not to alias."""
        step = extent / self._size
        sources = torch.arange(length, device=start.device) + 0.5
        weights = ((start + step * self._centres)[:, :, None] - sources).abs_()
        weights = weights.sub_(step.abs().clamp(min=1)[:, :, None]).clamp_(max=0)
        return weights.div_(weights.sum(dim=2, keepdim=True))

    def _smoothing(self, sigma: Tensor) -> Tensor:
        distances = (self._centres[:, None] - self._centres) / sigma.clamp(min=1e-3)[:, :, None]
        # Cut off before the tail turns subnormal, which is slow on a CPU.
        return (-0.5 * distances.square()).masked_fill_(distances.abs() > 4, -math.inf).softmax(2)


def _colour_map(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """A pixel becomes `mixing` @ pixel + `lift` × the view's mean grey. Hue and saturation turn and
    scale the chroma plane of YIQ; contrast blends with the mean grey."""
    angle = 2 * np.pi * draws.hue
    chroma = np.zeros((len(angle), 3, 3))
    chroma[:, 0, 0] = 1
    chroma[:, 1, 1] = chroma[:, 2, 2] = draws.saturation * np.cos(angle)
    chroma[:, 2, 1] = draws.saturation * np.sin(angle)
    chroma[:, 1, 2] = -chroma[:, 2, 1]
    mixing = (FROM_YIQ @ chroma @ TO_YIQ).reshape(-1, 9)
    gain = draws.brightness * draws.contrast
    return draws.brightness - gain, gain[:, None] * mixing


def _between(low: float, high: float, share: np.ndarray) -> np.ndarray:
    return low + (high - low) * share
