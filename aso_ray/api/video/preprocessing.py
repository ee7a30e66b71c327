"""What a backbone expects of a picture: in words, and in code."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from aso_ray.streams.video.clip import FrameFormat
from aso_ray.workloads.ssl import timm_models
from aso_ray.workloads.ssl.augment import Colours
from aso_ray.workloads.ssl.learner import SslLearner
from aso_ray.workloads.ssl.models import colours, own_size

BATCH_PIXELS = 2**20


class Preprocessing(NamedTuple):
    size: int
    colours: Colours
    shorter_side: int
    """The picture is scaled to this, and its centre cropped to `size`."""
    interpolation: str = "bilinear"

    @classmethod
    def at(cls, name: str, size: int) -> "Preprocessing":
        """As in a run, which trains on all of the frame's height."""
        return cls(size, colours(name), size)

    @classmethod
    def own(cls, name: str) -> "Preprocessing":
        """As a timm model was published."""
        record, size = timm_models.described(name), own_size(name)
        return cls(size, colours(name), int(size / record.crop_pct), record.interpolation)

    def describe(self) -> dict[str, Any]:
        size, (mean, std) = self.size, self.colours
        words = (
            f"RGB in 0..1, shorter side resized to {self.shorter_side} ({self.interpolation}, "
            f"antialiased), centre cropped to {size}×{size}, then normalised by mean and std"
        )
        return {"input": words, "size": size, "mean": mean, "std": std}

    def frame_format(self, sampling: FrameFormat) -> FrameFormat:
        return sampling._replace(width=self.size, height=self.size, fit=self.square)

    def square(self, picture: np.ndarray, pixel_aspect: float = 1) -> np.ndarray:
        """As torchvision's Resize and CenterCrop, to the rounding: half a pixel's shift or another
        filter moves the features of a small view by several percent."""
        size, shorter = self.size, self.shorter_side
        sides = picture.shape[0], picture.shape[1] * pixel_aspect
        rows, columns = (
            shorter if side == min(sides) else int(shorter * side / min(sides)) for side in sides
        )
        planes = torch.from_numpy(np.require(picture, None, ["C", "W"]))[None].permute(0, 3, 1, 2)
        scaled = functional.interpolate(
            planes, (rows, columns), mode=self.interpolation, antialias=True
        )
        top, left = round((rows - size) / 2), round((columns - size) / 2)
        return scaled[0, :, top : top + size, left : left + size].permute(1, 2, 0).numpy()

    def features(self, learner: SslLearner, squares: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), learner.autocast():
            batches = learner.to_device(squares).split(-(-BATCH_PIXELS // self.size**2))
            outputs = [learner.calibrated.backbone(self.normalised(batch)) for batch in batches]
        return torch.cat(outputs).float().cpu().numpy()

    def normalised(self, squares: Tensor) -> Tensor:
        mean, std = torch.tensor(self.colours, device=squares.device)
        return ((squares / 255 - mean) / std).permute(0, 3, 1, 2)
