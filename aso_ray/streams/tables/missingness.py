"""Simulated missing features. Whether a value is there depends only on seed, row and column."""

from typing import NamedTuple

import numpy as np
from numba import boolean, float64, int32, int64

from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive, uniform
from aso_ray.streams.tables.config import MissingnessConfig
from aso_ray.streams.tables.rows import Rows

STAGES = 10
FOREVER = np.iinfo(np.int64).max


class Extent(NamedTuple):
    """The size of the stream that a pattern is laid over."""

    rows: int
    columns: int


def hide(
    rows: Rows,
    first_row: int,
    ordinals: np.ndarray,
    config: MissingnessConfig,
    extent: Extent,
    key: int,
) -> Rows:
    """`ordinals` gives each feature's place among the feature columns."""
    appears, vanishes = _lifetimes(ordinals, config, extent, derive(key, 0))
    chances = np.where(ordinals < config.base, 1.0, config.p)
    there = _draw(
        rows.first_entry,
        rows.features,
        first_row,
        ordinals,
        appears,
        vanishes,
        chances,
        derive(key, 1),
    )
    return rows.with_entries(there)


def _lifetimes(
    ordinals: np.ndarray, config: MissingnessConfig, extent: Extent, key: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each feature, the row where it appears and the row where it is gone."""
    appears, vanishes = np.zeros(len(ordinals), np.int64), np.full(len(ordinals), FOREVER)
    others = ordinals >= config.base
    if config.pattern == "trapezoidal":
        stages = (ordinals[others] - config.base) * STAGES // max(extent.columns - config.base, 1)
        appears[others] = np.minimum(stages, STAGES - 1) * extent.rows // STAGES
    elif config.pattern == "vanishing":
        # A column appears in the first half, and stays for a quarter to a half of the stream.
        starts = _column_draws(derive(key, 0), ordinals[others]) / 2
        spans = (1 + _column_draws(derive(key, 1), ordinals[others])) / 4
        appears[others], vanishes[others] = starts * extent.rows, (starts + spans) * extent.rows
    return appears, vanishes


@jit()
def _column_draws(key: int, ordinals: np.ndarray) -> np.ndarray:
    draws = np.empty(len(ordinals))
    for index, ordinal in enumerate(ordinals):
        draws[index] = uniform(key, ordinal)
    return draws


# With a signature, the kernel is loaded at start-up.
_INTS = int64[::1]
_DRAW = boolean[::1](_INTS, int32[::1], int64, _INTS, _INTS, _INTS, float64[::1], int64)


@jit(_DRAW, nogil=True)
def _draw(
    first_entry: np.ndarray,
    features: np.ndarray,
    first_row: int,
    ordinals: np.ndarray,
    appears: np.ndarray,
    vanishes: np.ndarray,
    chances: np.ndarray,
    key: int,
) -> np.ndarray:
    there = np.empty(len(features), np.bool_)
    for index in range(len(first_entry) - 1):
        row = first_row + index
        row_key = derive(key, row)
        for entry in range(first_entry[index], first_entry[index + 1]):
            feature = features[entry]
            alive = appears[feature] <= row < vanishes[feature]
            there[entry] = alive & (uniform(row_key, ordinals[feature]) < chances[feature])
    return there
