"""Handing tensors to kernels that run on several threads."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numba import njit
from torch import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])
Array = np.ndarray


def parallel_kernel(function: Function) -> Function:
    compiled: Any = njit(cache=True, parallel=True, error_model="numpy", fastmath={"contract"})
    return compiled(function)


def takes(tensor: Tensor) -> bool:
    """Whether the kernels can work on it."""
    return tensor.is_cpu and tensor.dtype == torch.float32


def pixels_of(images: Tensor) -> Array:
    """With the channels last. A view, if that is how they lie."""
    return np.ascontiguousarray(images.detach().numpy().transpose(0, 2, 3, 1))


def new_images(like: Tensor, channels: int) -> Tensor:
    count, _, height, width = like.shape
    return torch.empty(count, channels, height, width, memory_format=torch.channels_last)
