"""CSV, TSV and columns aligned with spaces."""

import csv
import logging
from functools import partial
from itertools import chain
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells.spelling import fold
from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.base import Cells, Column
from aso_ray.streams.tables.formats.dialect import Dialect
from aso_ray.streams.tables.formats.opening import TableSource
from aso_ray.streams.tables.formats.sniffing import SAMPLE_ROWS, sniff
from aso_ray.streams.tables.formats.text import MAX_LINE_CHARACTERS, Lines, TextFile

logger = logging.getLogger(__name__)


class DelimitedSplitter:
    """Arrow splits a chunk with one full row on each line; `csv`, which counts lines, any other."""

    def __init__(self, dialect: Dialect, live: bool) -> None:
        self._dialect, self._live = dialect, live
        self._kept = {name: index for index, name in enumerate(dialect.names) if name}
        numbers = [str(index) for index in range(len(dialect.names))]
        quote = False if dialect.quotes is False else dialect.quote
        self._arrow_options = (
            pa.csv.ReadOptions(column_names=numbers, use_threads=False, block_size=1 << 30),
            pa.csv.ParseOptions(delimiter=dialect.separator, quote_char=quote),
        )
        self._as_text = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(numbers, pa.string()),
            null_values=["", "NA", "?"],
            strings_can_be_null=True,
        )
        self._width = max(dialect.width, 1)
        self._heading_words = pa.array(chain(*dialect.heading), pa.string())
        self._heading_bytes = set("".join(chain(*dialect.heading[:1])).encode())

    def split(self, chunk: Lines) -> Cells:
        faults: dict[int, str] = {}
        cells = self._split_with_arrow(chunk)
        return cells or self._split_with_csv(chunk.decode(faults), chunk.lines_before, faults)

    def _split_with_arrow(self, chunk: Lines) -> Cells | None:
        """None unless it reads these lines as `csv` does."""
        data, quote = chunk.data, self._dialect.quote.encode()
        odd_quotes = quote in data and (data.count(quote) % 2 == 1 or b" " + quote in data)
        if odd_quotes or self._dialect.separator == " ":
            return None
        try:
            table = pa.csv.read_csv(pa.py_buffer(data), *self._arrow_options, self._as_text)
        except pa.ArrowInvalid:
            return None
        overflows = any(column.null_count < len(table) for column in table.columns[self._width :])
        if overflows or len(table) != len(chunk) or self._may_hold_heading(chunk, table):
            return None
        rows = np.arange(len(table))
        columns = {
            name: Column(table.column(index).chunk(0), rows) for name, index in self._kept.items()
        }
        as_written = partial(self._as_written, chunk, columns)
        return Cells(chunk.line_numbers, columns, {}, as_written=as_written)

    def _may_hold_heading(self, chunk: Lines, table: pa.Table) -> bool:
        """Whether the last column has a word of the header, as its copies do."""
        # A letter that the chunk lacks is the quickest way to know.
        if not self._heading_bytes or not all(it in chunk.data for it in self._heading_bytes):
            return False
        cells = pc.ascii_trim_whitespace(table.column(self._width - 1).chunk(0))
        return bool(pc.is_in(cells, self._heading_words).true_count)

    def _as_written(self, chunk: Lines, columns: dict[str, Column], name: str) -> pa.Array:
        """Splits again the lines on which the column is null."""
        values, number = columns[name].values, str(self._kept[name])
        lines = chunk.line_array().filter(values.is_null()).buffers()[2]
        only = pa.csv.ConvertOptions(column_types={number: pa.string()}, include_columns=[number])
        written = pa.csv.read_csv(lines, *self._arrow_options, only).column(0).combine_chunks()
        return pc.replace_with_mask(values, values.is_null(), written)

    def _split_with_csv(self, lines: list[str], lines_before: int, faults: dict[int, str]) -> Cells:
        # On a live feed an open quote must not swallow the rows after it.
        groups = [[line] for line in lines] if self._live else [lines]
        records = chain.from_iterable(
            self._dialect.records(group, before, faults)
            for before, group in enumerate(groups, lines_before)
        )
        numbers, cells = [], []
        heading, width = self._dialect.heading, self._width
        openers = {"", *chain(*heading)}
        for record in records:
            first_line, last_line, row = record
            words = record.words if heading and row[0].strip() in openers else None
            if words in heading:
                continue
            if words and sorted(words) == sorted(heading[0]):
                faults[first_line] = "has the header's columns in another order: reorder that part"
            elif not self._dialect.fits(row):
                faults[first_line] = f"has {len(row)} cells, and the table has {width} columns"
            else:
                numbers.append(last_line)
                cells.append(row)
        rows = np.arange(len(cells))
        columns = {
            name: Column(pa.array([row[index] for row in cells], pa.string()), rows)
            for name, index in self._kept.items()
        }
        return Cells(np.array(numbers, np.int64), columns, faults)


@TABLE_SOURCES.register
class DelimitedSource(TableSource):
    name: Literal["delimited"]
    """CSV and its kin in `data.path`."""

    def read_header(self, file: TextFile, data: TableConfig, known: list[str]) -> None:
        csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
        first_line = file.chunk.data[: file.chunk.data.find(b"\n")].decode(errors="replace")
        if fold(first_line.strip('"')) in map(fold, known):  # one column, so no separator to tell
            data = data.model_copy(update={"separator": data.separator or "\t", "header": True})
        dialect = _read_dialect(file, data)
        for units in dialect.heading[1:]:
            logger.info(f"{file.name}: skipped the units below the header: {', '.join(units)}")
        file.layout, file.split = dialect.layout(), DelimitedSplitter(dialect, file.live).split
        file.passed_lines = dialect.header_lines


def _read_dialect(file: TextFile, config: TableConfig) -> Dialect:
    skipped = config.skip_lines or 0
    while True:
        faults: dict[int, str] = {}
        dialect = sniff(file.chunk.decode(faults), config, file.live)
        for line, fault in faults.items():
            if line > skipped and (not dialect or line <= dialect.header_lines + 1):
                raise file.error(line, fault)
        if dialect:
            return dialect
        if len(file.chunk) > SAMPLE_ROWS + skipped or not file.extend_head():
            raise InputError(
                f"{file.name}: has no rows of two or more columns; "
                "if it does, set data.separator or data.header"
            )
