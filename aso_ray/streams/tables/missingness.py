"""Simulated missing features. Whether a value is there depends only on seed, row and column."""

from contextlib import closing
from typing import NamedTuple

import numpy as np
from numba import boolean, float64, int32, int64

from aso_ray.core.errors import InputError
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive, uniform
from aso_ray.streams.tables.cells.pairs import PairEncoder
from aso_ray.streams.tables.config import MissingnessConfig, TableConfig
from aso_ray.streams.tables.reader import Reader
from aso_ray.streams.tables.rows import Rows, first_rows

STAGES = 10
FOREVER = np.iinfo(np.int64).max


class Extent(NamedTuple):
    """The size of the stream that a pattern is laid over."""

    rows: int
    columns: int


def measure(reader: Reader, config: TableConfig, limit: int | None, least_columns: int) -> Extent:
    """Reads the table once more, if a pattern needs its length or LIBSVM's width is unknown."""
    needs_rows = config.missingness.pattern != "random"
    needs_columns = isinstance(reader.encoder, PairEncoder) and config.features is None
    if reader.file.live and needs_rows and limit is None:
        raise InputError("data.missingness.pattern: on a live feed it needs max_samples")
    if reader.file.live or not (needs_rows or needs_columns):
        return Extent(limit or 0, max(reader.encoder.width, least_columns))
    survey = Reader(config, reader.schema())
    with closing(survey.file):
        blocks = survey.draft.bounded(survey.blocks())
        if limit is not None and not config.shuffle:
            blocks = first_rows(blocks, limit)
        rows = sum(map(len, blocks))
    return Extent(min(rows, limit or rows), max(survey.encoder.width, least_columns))


def hide(
    rows: Rows, start: int, columns: list[int], config: MissingnessConfig, extent: Extent, key: int
) -> Rows:
    """`start` is the number of the first row, and `columns` has the ordinal of each feature's."""
    ordinals, column_key = np.array(columns, np.int64), derive(key, 0)
    appears, vanishes = np.zeros(len(ordinals), np.int64), np.full(len(ordinals), FOREVER)
    others = ordinals >= config.base
    if config.pattern == "trapezoidal":
        stages = (ordinals[others] - config.base) * STAGES // max(extent.columns - config.base, 1)
        appears[others] = np.minimum(stages, STAGES - 1) * extent.rows // STAGES
    elif config.pattern == "vanishing":
        # A column appears in the first half, and stays for a quarter to a half of the stream.
        starts = _column_draws(derive(column_key, 0), ordinals[others]) / 2
        spans = (1 + _column_draws(derive(column_key, 1), ordinals[others])) / 4
        appears[others], vanishes[others] = starts * extent.rows, (starts + spans) * extent.rows
    by_feature = ordinals, appears, vanishes, np.where(others, config.p, 1.0)
    there = _draw(rows.first_entry, rows.features, start, *by_feature, derive(key, 1))
    return rows.with_entries(there)


@jit()
def _column_draws(key: int, ordinals: np.ndarray) -> np.ndarray:
    return np.array([uniform(key, ordinal) for ordinal in ordinals])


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
