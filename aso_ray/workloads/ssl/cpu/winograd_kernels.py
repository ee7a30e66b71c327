"""A Winograd convolution and its gradients, in which every step is a small matrix product.

Images are (image, row, column, channel), and their spectra (point, patch, channel). Filters count
as images of one patch. Each thread takes its share from start to end, since handing a spectrum to
another core costs as much as making it.
"""

from typing import NamedTuple

import numpy as np
from numba import prange

from aso_ray.kernels.compiled import inlined, parallel_kernel, routine
from aso_ray.kernels.simd import LANES, STRIP, Tile, filled_strip, load_strip, store_strip
from aso_ray.workloads.ssl.cpu.arrays import Array

# Filters are turned this many output channels at a time.
BLOCK = 8


class Tiling(NamedTuple):
    """The transforms of the inputs, the filters and the outputs, and how threads share the work."""

    b: Array
    g: Array
    a: Array
    shares: Array
    """Each thread's range of images and range of channels."""
    batch: int
    """The images that a thread has in its cache at once."""
    patches: int
    """In each image."""
    kept: int
    """The tiles of filters whose spectra a thread keeps: all of its own, or with one batch, one."""
    # The rest is scratch space for each thread.
    filter_spectra: Array
    by_filter_spectra: Array
    whole_spectra: Array
    tile_spectra: Array
    swapped: Array
    rows: Array


@parallel_kernel
def convolve(tiling: Tiling, inputs: Array, filters: Array, outputs: Array) -> None:
    """Threads share out the images and the output channels."""
    for thread in prange(len(tiling.shares)):
        _convolve(tiling, inputs, filters, outputs, thread)


@parallel_kernel
def differentiate(
    tiling: Tiling,
    inputs: Array,
    filters: Array,
    errors: Array,
    by_inputs: Array,
    by_filters: Array,
) -> None:
    """Threads share out the images and the input channels. `by_filters` gets a gradient for each
    group of images."""
    for thread in prange(len(tiling.shares)):
        _differentiate(tiling, inputs, filters, errors, by_inputs, by_filters, thread)


@routine
def _convolve(tiling: Tiling, inputs: Array, filters: Array, outputs: Array, thread: int) -> None:
    first, last, low, high = tiling.shares[thread]
    depth, rows, swapped = inputs.shape[3], tiling.rows[thread], tiling.swapped[thread]
    for start in range(first, last, tiling.batch):
        end = min(start + tiling.batch, last)
        patches = (end - start) * tiling.patches
        seen = tiling.whole_spectra[thread, :, :patches, :depth]
        products = tiling.tile_spectra[thread, :, :patches]
        _transform(tiling.b, inputs[start:end, :, :, :depth], seen, rows)
        for tile, channel in enumerate(range(low, high, LANES)):
            weights = tiling.filter_spectra[thread, tile % tiling.kept, :, :depth]
            if start == first:
                _swap_channels(filters[channel : channel + LANES], swapped)
                _transform(tiling.g, swapped, weights, rows)
            for point in range(len(seen)):
                _multiply(seen[point], weights[point], products[point], False)
            made = outputs[start:end, :, :, channel : channel + LANES]
            _transform_back(tiling.a, made, products, rows)


@routine
def _differentiate(
    tiling: Tiling,
    inputs: Array,
    filters: Array,
    errors: Array,
    by_inputs: Array,
    by_filters: Array,
    thread: int,
) -> None:
    first, last, low, high = tiling.shares[thread]
    width, rows, own = len(filters), tiling.rows[thread], by_filters[thread % len(by_filters)]
    for start in range(first, last, tiling.batch):
        end = min(start + tiling.batch, last)
        patches = (end - start) * tiling.patches
        by_products = tiling.whole_spectra[thread, :, :patches, :width]
        seen = by_seen = tiling.tile_spectra[thread, :, :patches]
        _transform(tiling.a, errors[start:end, :, :, :width], by_products, rows)
        for tile, channel in enumerate(range(low, high, LANES)):
            lanes = slice(channel, channel + LANES)
            weights = tiling.filter_spectra[thread, tile % tiling.kept, :, :width]
            by_weights = tiling.by_filter_spectra[thread, tile % tiling.kept, :, :width]
            if start == first:
                _transform(tiling.g, filters[..., lanes], weights, rows)
            _transform(tiling.b, inputs[start:end, :, :, lanes], seen, rows)
            for point in range(len(seen)):
                _multiply(by_products[point].T, seen[point], by_weights[point], start > first)
                _multiply(by_products[point], weights[point], by_seen[point], False)
            _transform_back(tiling.b, by_inputs[start:end, :, :, lanes], by_seen, rows)
            if end == last:
                _transform_back(tiling.g, own[..., lanes], by_weights, rows)


@routine
def _transform(matrix: Array, images: Array, spectra: Array, rows: Array) -> None:
    """A patch's spectrum is `matrix` @ patch @ `matrix`ᵀ."""
    step, pad = _spacing(matrix)
    _, height, width, channels = images.shape
    side, patch = len(matrix), 0
    for index in range(len(images)):
        for down in range(0, height, step):
            part, top, bottom = _inside(matrix, down - pad, height)
            for column in range(width):
                _multiply(part, images[index, top:bottom, column], rows[:, column], False)
            for across in range(0, width, step):
                part, left, right = _inside(matrix, across - pad, width)
                for u in range(side):
                    spectrum = spectra[u * side : (u + 1) * side, patch]
                    _multiply(part, rows[u, left:right, :channels], spectrum, False)
                patch += 1


@routine
def _transform_back(matrix: Array, images: Array, spectra: Array, rows: Array) -> None:
    """The adjoint of `_transform`: fills the images, summing where patches overlap."""
    step, pad = _spacing(matrix)
    _, height, width, channels = images.shape
    side, patch = len(matrix), 0
    overlap = pad > 0
    for index in range(len(images)):
        if overlap:
            _clear(images[index])
        for down in range(0, height, step):
            if overlap:
                _clear(rows[:, :width, :channels])
            for across in range(0, width, step):
                part, left, right = _inside(matrix, across - pad, width)
                for u in range(side):
                    spectrum = spectra[u * side : (u + 1) * side, patch]
                    _multiply(part.T, spectrum, rows[u, left:right], overlap)
                patch += 1
            part, top, bottom = _inside(matrix, down - pad, height)
            for column in range(width):
                pixels = images[index, top:bottom, column]
                _multiply(part.T, rows[:, column, :channels], pixels, overlap)


@inlined
def _swap_channels(filters: Array, swapped: Array) -> None:
    for first in range(0, len(filters), BLOCK):
        for row, column in np.ndindex(3, 3):
            for channel in range(len(swapped)):
                for output in range(first, first + BLOCK):
                    swapped[channel, row, column, output] = filters[output, row, column, channel]


@inlined
def _clear(image: Array) -> None:
    for row in range(image.shape[0]):
        for column in range(image.shape[1]):
            for channel in range(0, image.shape[2], STRIP):
                store_strip(image[row, column, channel:], filled_strip(np.float32(0)))


@inlined
def _spacing(matrix: Array) -> tuple[int, int]:
    """The step between patches, and their margin. Only the inputs' have one, and their matrix is
    the square one."""
    points, side = matrix.shape
    return (side - 2, 1) if side == points else (side, 0)


@inlined
def _inside(matrix: Array, start: int, length: int) -> tuple[Array, int, int]:
    """The matrix's columns that meet the image and not its padding, and the pixels they meet."""
    low, high = max(start, 0), min(start + matrix.shape[1], length)
    return matrix[:, low - start : high - start], low, high


@inlined
def _multiply(left: Array, right: Array, out: Array, add: bool) -> None:
    """`out` = or += `left` @ `right`, a strip of six rows at a time."""
    last = len(left) - 1
    for column in range(0, right.shape[1], STRIP):
        panel, sums = right[:, column:], out[:, column:]
        for row in range(0, len(left), 6):
            a = b = c = d = e = f = filled_strip(np.float32(0))
            for inner in range(len(panel)):
                strip, factors = load_strip(panel[inner]), left[:, inner]
                a += factors[row] * strip
                b += factors[min(row + 1, last)] * strip
                c += factors[min(row + 2, last)] * strip
                d += factors[min(row + 3, last)] * strip
                e += factors[min(row + 4, last)] * strip
                f += factors[min(row + 5, last)] * strip
            _keep(sums, row, a, add)
            _keep(sums, row + 1, b, add)
            _keep(sums, row + 2, c, add)
            _keep(sums, row + 3, d, add)
            _keep(sums, row + 4, e, add)
            _keep(sums, row + 5, f, add)


@inlined
def _keep(sums: Array, row: int, strip: Tile, add: bool) -> None:
    if row < len(sums):
        store_strip(sums[row], load_strip(sums[row]) + strip if add else strip)
