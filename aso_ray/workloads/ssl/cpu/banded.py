"""Batched matrix products whose left matrices are mostly zeros."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from aso_ray.kernels.compiled import parallel_kernel
from aso_ray.workloads.ssl.cpu.arrays import Array

# Rows that are made before they are turned into columns: a cache line of each column.
BLOCK = 16


def banded_product(left: Tensor, right: Tensor) -> Tensor:
    """As `augment.transposed_product`, passing over the zeros."""
    out = torch.empty(len(left), right.shape[2], left.shape[1])
    _multiply(left.contiguous().numpy(), right.contiguous().numpy(), out.numpy())
    return out


@parallel_kernel
def _multiply(left: Array, right: Array, out: Array) -> None:
    count, height, depth = left.shape
    for index in prange(count):
        source, target = right[index * len(right) // count], out[index]
        rows = np.empty((BLOCK, len(target)), np.float32)
        for first in range(0, height, BLOCK):
            filled = min(BLOCK, height - first)
            for place in range(filled):
                row, weights = rows[place], left[index, first + place]
                row.fill(0)
                for inner in range(depth):
                    weight, line = weights[inner], source[inner]
                    if weight != 0:
                        for column in range(len(row)):
                            row[column] += weight * np.float32(line[column])
            for column in range(len(target)):
                turned = target[column, first:]
                for place in range(filled):
                    turned[place] = rows[place, column]
