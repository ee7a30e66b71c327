"""3×3 convolutions on the CPU in up to a quarter of the multiplications (Lavin and Gray, 2016).

A patch d of the input and a filter g give a patch of the output as Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A. Summed
over channels, the product in the middle is a matrix product for each point of the spectrum. The
gradients are the same steps' adjoints. All of it is float32, and agrees with torch's own
convolution to better than 10⁻⁵.
"""

import itertools
import math
import threading
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from aso_ray.kernels.simd import LANES
from aso_ray.workloads.ssl.cpu.arrays import new_images, pixels_of, takes
from aso_ray.workloads.ssl.cpu.winograd_kernels import Tiling, convolve, differentiate

# Where the polynomials are evaluated, besides infinity, by the side of an output patch.
POINTS: dict[int, list[float]] = {
    2: [0, 1, -1],
    3: [0, 1, -1, 2],
    4: [0, 2 / 3, -2 / 3, 3 / 2, -3 / 2],
    5: [0, 1, -1, 1 / 2, -1 / 2, -3],
}
# The kernels multiply six rows at a time, so the transforms of seven points take two goes.
SEVEN_POINTS_COST = 1.4
# With fewer pixels in a batch, transforming the filters costs more than it saves.
FEWEST_PIXELS = 256
# Each thread's share of a spectrum should stay in its cache until it has been multiplied.
CACHE_FLOATS = 2**17
CACHE_LINE_FLOATS = 16


class Conv2d(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        worthwhile = count * height * width >= FEWEST_PIXELS and min(height, width) > 1
        if not (worthwhile and takes(images)):
            return super().forward(images)
        outputs = _Convolution.apply(images, self.weight)
        return outputs if self.bias is None else outputs + self.bias[:, None, None]


def suits(layer: nn.Module) -> bool:
    """On other CPUs than these, the kernels have not been timed."""
    return (
        torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
        and type(layer) is nn.Conv2d
        and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
        and layer.stride == layer.padding == layer.dilation == (1, 1)
        and layer.in_channels % LANES == layer.out_channels % LANES == 0
    )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        inputs, filters = pixels_of(images), pixels_of(weight)
        width, depth = weight.shape[:2]
        outputs = new_images(images, width)
        tiling, _ = _tiling(images, whole=depth, shared=width)
        convolve(tiling, inputs, filters, pixels_of(outputs))
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        images, weight = context.saved_tensors
        inputs, filters, errors = pixels_of(images), pixels_of(weight), pixels_of(gradient)
        width, depth = weight.shape[:2]
        tiling, groups = _tiling(images, whole=width, shared=depth)
        by_images, by_filters = new_images(images, depth), torch.empty(groups, *filters.shape)
        differentiate(tiling, inputs, filters, errors, pixels_of(by_images), by_filters.numpy())
        return by_images, reduce(Tensor.add_, by_filters).permute(0, 3, 1, 2)


def _tiling(images: Tensor, whole: int, shared: int) -> tuple[Tiling, int]:
    """For a layer between `whole` channels, which every thread sees, and `shared` ones. Also
    returns the number of groups that the images are dealt into."""
    count, _, height, width = images.shape
    step, patches = _cheapest_patches(height, width)
    side = step + 2
    threads, tiles = torch.get_num_threads(), shared // LANES
    # A thread transforms its images and its filters, so it should have few of both.
    slices = min(
        (each for each in range(1, tiles + 1) if threads % each == tiles % each == 0),
        key=lambda each: count * patches * each / threads + shared / each,
    )
    groups, channels = min(threads // slices, count), shared // slices
    shares = [
        (group * count // groups, (group + 1) * count // groups, low, low + channels)
        for low in range(0, shared, channels)
        for group in range(groups)
    ]
    # Each batch reads all of the filters' spectra, so it has as many patches as they have rows.
    batch = -(-max(CACHE_FLOATS // (side**2 * whole), whole) // patches)

    kept = channels // LANES if batch * groups < count else 1
    # Sizes are odd, since strides that are powers of two crowd into a few of the cache's sets.
    held = min(batch, count) * patches | 1
    scratch = _WORKSPACE.carve(
        len(shares),
        filter_spectra=(kept, side**2, whole | 1, LANES),
        by_filter_spectra=(kept, side**2, whole | 1, LANES),
        whole_spectra=(side**2, held, whole + CACHE_LINE_FLOATS),
        tile_spectra=(side**2, held, LANES),
        swapped=(whole, 3, 3, LANES),
        rows=(side, max(width, 3), whole),
    )
    return Tiling(*_toom_cook(step), np.array(shares), batch, patches, kept, **scratch), groups


def _cheapest_patches(height: int, width: int) -> tuple[int, int]:
    """Their side, and how many cover an image. What hangs over its edge is wasted."""
    counts = {side: -(-height // side) * -(-width // side) for side in POINTS}
    costs = {side: count * (side + 2) ** 2 for side, count in counts.items()}
    side = min(costs, key=lambda side: costs[side] * (SEVEN_POINTS_COST if side == 5 else 1))
    return side, counts[side]


class _Workspace(threading.local):
    """Scratch space that all layers share, so that each thread's part stays in its own cache."""

    memory = np.empty((0, 0), np.float32)

    def carve(self, threads: int, **shapes: tuple[int, ...]) -> dict[str, np.ndarray]:
        ends = list(itertools.accumulate(map(math.prod, shapes.values()), initial=0))
        if threads > len(self.memory) or ends[-1] >= self.memory.shape[1]:
            # With room to spare, no part is ever contiguous, and Numba compiles for one layout.
            size = np.maximum(self.memory.shape, (threads + 1, ends[-1] + CACHE_LINE_FLOATS))
            self.memory = torch.empty(*size).numpy()  # torch aligns to cache lines
        return {
            name: self.memory[:, start:end].reshape(-1, *shapes[name])
            for name, (start, end) in zip(shapes, itertools.pairwise(ends), strict=True)
        }


_WORKSPACE = _Workspace()


@cache
def _toom_cook(side: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Bᵀ, G and A, for output patches of that side."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side)
    b, g, a = (np.ascontiguousarray(each, np.float32) for each in matrices)
    return b, g, a
