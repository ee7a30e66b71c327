"""BatchNorm with a backward pass of its own.

With the channels last, torch's threads add into neighbouring cache lines, and two of them can take
several times as long as one.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from aso_ray.kernels.compiled import parallel_kernel
from aso_ray.workloads.ssl.cpu.arrays import Array, new_images, pixels_of, takes

# Below this many numbers, the calls from Python cost more than they save.
SMALLEST = 2**19
# Pixels are joined into lines of about this many numbers, so that loops over a line vectorise.
LINE = 512


class BatchNorm2d(nn.BatchNorm2d):
    num_batches_tracked: Tensor

    def forward(self, images: Tensor) -> Tensor:
        learning = self.training and self.momentum and torch.is_grad_enabled()
        if not (learning and takes(images) and images.numel() >= SMALLEST):
            return super().forward(images)
        self.num_batches_tracked += 1
        return _Normalise.apply(images, self.weight, self.bias, self)


def suits(layer: nn.Module) -> bool:
    return type(layer) is nn.BatchNorm2d and layer.affine and layer.track_running_stats


class _Normalise(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor, bias: Tensor, layer: Any) -> Tensor:
        running = layer.running_mean, layer.running_var
        outputs, mean, sharpness = torch.native_batch_norm(
            images, weight, bias, *running, True, layer.momentum, layer.eps
        )
        context.save_for_backward(images, weight, mean, sharpness)
        return outputs

    @staticmethod
    @np.errstate(all="ignore")  # a run that diverges is told so by its loss
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        images, *by_channel = context.saved_tensors
        weight, mean, sharpness = (each.detach().numpy() for each in by_channel)
        by_images, count = new_images(images, len(mean)), images.numel() // len(mean)
        joined = math.gcd(count, 1 << (LINE // len(mean)).bit_length())
        inputs, errors, by_inputs = (
            pixels_of(each).reshape(count // joined, -1) for each in (images, gradient, by_images)
        )
        sums = np.empty((2, torch.get_num_threads(), inputs.shape[1]))
        _add_up(errors, inputs, sums)
        by_bias, products = sums.reshape(2, -1, len(mean)).sum(axis=1)
        by_weight, scale = (products - mean * by_bias) * sharpness, weight * sharpness
        slope = -scale * sharpness * by_weight / count
        factors = np.array([scale, slope, -slope * mean - scale * by_bias / count], np.float32)
        _combine(errors, inputs, np.tile(factors, joined), by_inputs)
        return by_images, *torch.from_numpy(np.array([by_weight, by_bias], np.float32)), None


@parallel_kernel
def _add_up(first: Array, second: Array, sums: Array) -> None:
    """Down the lines: each thread's sum of `first`, and of `first` × `second`."""
    _, threads, width = sums.shape
    for thread in prange(threads):
        plain, products = np.zeros(width), np.zeros(width)
        for line in range(thread * len(first) // threads, (thread + 1) * len(first) // threads):
            for place in range(width):
                plain[place] += first[line, place]
                products[place] += np.float64(first[line, place]) * second[line, place]
        for place in range(width):
            sums[0, thread, place], sums[1, thread, place] = plain[place], products[place]


@parallel_kernel
def _combine(first: Array, second: Array, factors: Array, out: Array) -> None:
    a, b, c = factors[0], factors[1], factors[2]
    for line in prange(len(first)):
        for place in range(len(a)):
            out[line, place] = (
                a[place] * first[line, place] + b[place] * second[line, place] + c[place]
            )
