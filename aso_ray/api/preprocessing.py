"""What an exported backbone expects of a picture: in words, and in code for `embed`."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from aso_ray.streams.video.clip import FrameFormat
from aso_ray.workloads.ssl.augment import MEAN, STD


def describe(size: int) -> dict[str, Any]:
    return {
        "input": f"RGB in 0..1, shorter side resized to {size} (bilinear, antialiased), centre "
        f"cropped to {size}×{size}, then normalised by mean and std",
        "size": size,
        "mean": MEAN,
        "std": STD,
    }


def square_format(sampling: FrameFormat, size: int) -> FrameFormat:
    return sampling._replace(width=size, height=size, fit=partial(_resize_and_crop, size))


def normalised(squares: Tensor) -> Tensor:
    mean, std = torch.tensor([MEAN, STD], device=squares.device)
    return ((squares / 255 - mean) / std).permute(0, 3, 1, 2)


def _resize_and_crop(size: int, picture: np.ndarray, pixel_aspect: float) -> np.ndarray:
    """As torchvision's Resize and CenterCrop, to the rounding: half a pixel's shift or another
    filter moves the features of a small view by several percent."""
    sides = picture.shape[0], picture.shape[1] * pixel_aspect
    rows, columns = (
        size if side == min(sides) else int(size * side / min(sides)) for side in sides
    )
    planes = torch.from_numpy(np.require(picture, None, ["C", "W"]))[None].permute(0, 3, 1, 2)
    scaled = functional.interpolate(planes, (rows, columns), mode="bilinear", antialias=True)
    top, left = round((rows - size) / 2), round((columns - size) / 2)
    return scaled[0, :, top : top + size, left : left + size].permute(1, 2, 0).numpy()
