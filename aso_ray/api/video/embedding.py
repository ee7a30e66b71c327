"""A table with the features of each frame."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from aso_ray.api.video.backbone import open_backbone
from aso_ray.api.video.features import Embedded
from aso_ray.config.sources import Overrides
from aso_ray.core.files import csv_lines, new_file, out_path
from aso_ray.core.settings import any_path


def embed(run: str | Path, footage: str | Path, out: str | Path, overrides: Overrides = ()) -> int:
    """Write a row for each frame: its source, its number and time there, and its features.

    `run` may be `timm/NAME`. Frames are sampled as in the run, unless `data.fps` or `data.stride`
    is overridden. Returns the number of rows.
    """
    out, place = out_path(out, ".parquet", ".csv"), any_path(footage, "footage")
    backbone = open_backbone(run, overrides)
    blocks = backbone.embedded(backbone.finder.stills_or_footage(place.absolute()))
    with new_file(out) as file:
        return sum((_as_parquet if out.suffix == ".parquet" else _as_csv)(blocks, file))


def _as_parquet(blocks: Iterator[Embedded], file: BinaryIO) -> Iterator[int]:
    tables = map(_table, blocks)
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=["source"]) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            yield len(table)


def _table(block: Embedded) -> pa.Table:
    sources, numbers, _, seconds, features = block
    vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
    times = pa.array(seconds, from_pandas=True)  # an image has no time
    return pa.table({"source": sources, "frame": numbers, "seconds": times, "features": vectors})


def _as_csv(blocks: Iterator[Embedded], file: BinaryIO) -> Iterator[int]:
    for sources, numbers, _, seconds, features in blocks:
        if not file.tell():
            header = ["source", "frame", "seconds", *(f"f{n}" for n in range(features.shape[1]))]
            file.write(csv_lines([header]))
        columns = sources, numbers, map(time_cell, seconds), features
        rows = ([*place, *map(str, vector)] for *place, vector in zip(*columns, strict=True))
        file.write(csv_lines(rows))
        yield len(features)


def time_cell(seconds: float) -> float | str:
    return "" if np.isnan(seconds) else round(float(seconds), 6)
