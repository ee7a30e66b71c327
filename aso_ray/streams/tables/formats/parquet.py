"""Parquet, a batch of rows at a time."""

import zlib
from collections.abc import Generator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from aso_ray.core.errors import InputError
from aso_ray.streams.base import Position
from aso_ray.streams.tables.cells.numbers import to_floats
from aso_ray.streams.tables.formats.source import Cells, Column, Places, Source, TableLayout
from aso_ray.streams.tables.formats.text import open_bytes

BATCH_CELLS = 1 << 18
PANDAS_INDEX = "__index_level_"


class ParquetSource(Source):
    """Appending rewrites the file, so the checksum is of each column's values, not of bytes."""

    unit = "row"
    _handed_out: bool

    def __init__(self, path: Path) -> None:
        self.name, self._path = str(path), path
        self._start()

    def next_cells(self) -> Cells | None:
        if self._handed_out and not self._advance():
            return None
        self._handed_out = True
        rows = np.arange(len(self._batch))
        columns = zip(self._batch.schema.names, self._batch.columns, strict=True)
        by_name = {name: Column(values, rows) for name, values in columns}
        return Cells(rows + self._rows_before + 1, by_name, {})

    def estimate_rows(self, first: Cells) -> int:
        return self._row_count

    def places(self) -> Places:
        return partial(_place, self._batch, self._rows_before, self._checksums)

    def seek(self, place: Position) -> None:
        self.close()
        self._start()
        while self._rows_before + len(self._batch) < place["line"] and self._advance():
            pass
        if self.places()(place["line"]) != place:
            raise self.changed()
        self._drop(place["line"] - self._rows_before)

    def close(self) -> None:
        self._batches.close()

    def _start(self) -> None:
        self._batches = self._read_batches()
        self._batch = next(self._batches, pa.record_batch({}))
        self._rows_before, self._handed_out = 0, False
        self._checksums = dict.fromkeys(self._batch.schema.names, 0)

    def _advance(self) -> bool:
        following = next(self._batches, None)
        if following is not None:
            self._drop(len(self._batch))
            self._batch = following
        return following is not None

    def _drop(self, rows: int) -> None:
        self._checksums = _checksums_after(self._batch[:rows], self._checksums)
        self._rows_before += rows
        self._batch = self._batch[rows:]

    def _read_batches(self) -> Generator[pa.RecordBatch, None, None]:
        with open_bytes(self._path) as file:
            try:
                table = pa.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
                fields = [it for it in table.schema_arrow if not it.name.startswith(PANDAS_INDEX)]
                names = [field.name for field in fields]
                declared = [field.name for field in fields if pa.types.is_dictionary(field.type)]
                self.layout = TableLayout(names, categories=frozenset(declared))
                self._row_count = table.metadata.num_rows
                rows = max(BATCH_CELLS // max(len(names), 1), 64)
                for batch in table.iter_batches(rows, columns=names, use_threads=False):
                    yield pa.record_batch([_plain(values) for values in batch.columns], names=names)
            except pa.ArrowException as error:
                raise InputError(f"{self.name}: cannot be read as Parquet: {error}") from None


def _place(batch: pa.RecordBatch, before: int, checksums: dict[str, int], line: int) -> Position:
    passed = batch[: max(line - before, 0)]
    checksum = zlib.crc32(repr(_checksums_after(passed, checksums)).encode())
    return {"line": before + len(passed), "checksum": checksum}


def _checksums_after(batch: pa.RecordBatch, checksums: dict[str, int]) -> dict[str, int]:
    return {name: zlib.crc32(_content(batch[name]), old) for name, old in checksums.items()}


def _plain(values: pa.Array) -> pa.Array:
    """Numbers or text. What is neither, such as a list, is left for the encoder to refuse."""
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values
    if pa.types.is_duration(kind):
        return values.cast(pa.int64())
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        return values


def _content(values: pa.Array) -> bytes:
    if pa.types.is_primitive(values.type):
        return to_floats(values).tobytes()
    return "".join([f"{value}\n" for value in values.to_pylist()]).encode()
