"""Handing tensors to compiled kernels."""

import numpy as np
import torch
from torch import Tensor

Array = np.ndarray


def takes(tensor: Tensor) -> bool:
    """Whether the kernels can work on it."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def pixels_of(images: Tensor) -> Array:
    """With the channels last. A view, if that is how they lie."""
    return np.ascontiguousarray(images.detach().numpy().transpose(0, 2, 3, 1))


def new_images(like: Tensor, channels: int) -> Tensor:
    count, _, height, width = like.shape
    return torch.empty(count, channels, height, width, memory_format=torch.channels_last)
