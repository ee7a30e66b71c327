"""Parquet, a batch of rows at a time."""

import zlib
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.streams.base import Position
from aso_ray.streams.tables.cells.numbers import to_floats
from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.base import Cells, Column, TableFile, TableLayout
from aso_ray.streams.tables.formats.opening import TableSource
from aso_ray.streams.tables.formats.text import open_bytes

BATCH_CELLS = 1 << 18
PANDAS_INDEX = "__index_level_"


@dataclass
class ParquetRows:
    """Appending rewrites the file, so the checksum is of each column's values, not of bytes."""

    batch: pa.RecordBatch
    lines_before: int
    checksums_before: dict[str, int]

    def __len__(self) -> int:
        return len(self.batch)

    def after(self, line: int) -> "ParquetRows":
        if (count := min(line - self.lines_before, len(self))) <= 0:
            return self
        dropped, before = self.batch[:count], self.checksums_before.items()
        checksums = {name: zlib.crc32(_content(dropped[name]), old) for name, old in before}
        return ParquetRows(self.batch[count:], self.lines_before + count, checksums)

    def place(self, line: int) -> Position:
        rest = self.after(line)
        checksum = zlib.crc32(repr(rest.checksums_before).encode())
        return {"line": rest.lines_before, "checksum": checksum}

    def split(self) -> Cells:
        rows = np.arange(len(self))
        columns = zip(self.batch.schema.names, self.batch.columns, strict=True)
        by_name = {name: Column(values, rows) for name, values in columns}
        return Cells(self.lines_before + 1 + rows, by_name, {})


class ParquetFile(TableFile[ParquetRows]):
    unit = "row"

    def __init__(self, path: AnyPath) -> None:
        self._path = path
        super().__init__(str(path), live=False)

    def _read_chunks(self) -> Generator[ParquetRows, None, None]:
        import pyarrow.parquet  # slow to import

        with open_bytes(self._path) as file:
            try:
                table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False)
                if not (total := table.metadata.num_rows):
                    raise InputError(f"{self.name}: has no rows")
                fields = [it for it in table.schema_arrow if not _is_row_number(it)]
                self.fields, names = fields, [field.name for field in fields]
                size = max(BATCH_CELLS // max(len(names), 1), 64)
                read, checksums = 0, dict.fromkeys(names, 0)
                for batch in table.iter_batches(size, columns=names, use_threads=False):
                    plain = pa.record_batch(list(map(_plain, batch.columns)), names=names)
                    chunk, read = ParquetRows(plain, read, checksums), read + len(batch)
                    self.share_read = read / total
                    yield chunk
                    checksums = chunk.after(read).checksums_before
            except pa.ArrowException as error:
                raise InputError(f"{self.name}: cannot be read as Parquet: {error}") from None


@TABLE_SOURCES.register
class ParquetSource(TableSource):
    name: Literal["parquet"]
    """Parquet in `data.path`."""
    magic = (b"PAR1",)

    def open(self, data: TableConfig) -> ParquetFile:
        if data.path is None or data.live:
            raise InputError("data.format: Parquet cannot be read from a pipe")
        return ParquetFile(data.path)

    def read_header(self, file: ParquetFile, data: TableConfig, known: list[str]) -> None:
        declared = frozenset(it.name for it in file.fields if pa.types.is_dictionary(it.type))
        file.layout = TableLayout([it.name for it in file.fields], categories=declared)
        file.split = ParquetRows.split


def _is_row_number(field: pa.Field) -> bool:
    """pandas saves an index that has no name too. One of dates is the table's clock."""
    return field.name.startswith(PANDAS_INDEX) and not pa.types.is_temporal(field.type)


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
