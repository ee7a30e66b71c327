"""Telling a delimited file's separator, title and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from aso_ray.streams.tables.cells.numbers import MISSING, MISSING_AMONG_NUMBERS
from aso_ray.streams.tables.config import TableConfig

# In order of preference: a comma is the likeliest to turn up inside the cells of another.
SEPARATORS = "\t;|,"
SAMPLE_ROWS = 200
LINES_LIKE_ROWS = 4
"""The most lines of a quoted cell that may all look like rows by chance."""
NOT_CLOSED = "a quoted cell does not close properly: if cells are not quoted, set data.quotes=false"
SWALLOWS = "a quoted cell holds lines that look like rows: set data.quotes to true or false"
_ALL_MISSING = frozenset(MISSING + MISSING_AMONG_NUMBERS + ("inf", "-inf"))
_NUMERIC = re.compile(r"[^\w#]{0,3}\d[\d\s.,:/'+\-TZ]*([eE][-+]?\d+)?\W{0,2}")


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, self.cells)))

    @property
    def filled(self) -> int:
        return len(self.words)


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: tuple[str | None, ...] = ()
    """One for each cell of a usual row; None for row names and for unnamed, empty columns."""
    header_lines: int = 0
    has_header: bool = True
    quote: str = '"'
    escape: str | None = None
    quotes: bool | None = None
    """`data.quotes`."""
    heading: tuple[tuple[str, ...], ...] = ()
    """The words of the header and of its units, which come again where files were joined."""

    @cached_property
    def width(self) -> int:
        """Up to the last column that is kept; 0 while they are not known."""
        return max((number for number, name in enumerate(self.names, 1) if name), default=0)

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not "".join(cells[self.width :]).strip()

    def records(
        self, lines: list[str], lines_before: int, faults: dict[int, str]
    ) -> Iterator[Record]:
        """The rows that are not empty. Broken quotes cost no more than the line they open on."""
        reader, start = self._reader(lines, 0), 0
        while start < len(lines):
            read_before = reader.line_num
            try:
                cells = next(reader)
            except csv.Error:
                cells = None
            end = start + reader.line_num - read_before
            if cells is None or end > start + 1 or (self.width and len(cells) != self.width):
                reread = self._with_stray_quotes(lines[start:end], cells)
                if isinstance(reread, str):
                    faults[lines_before + start + 1], reread = reread, []
                if reread is not None:
                    cells, end = reread, start + 1
                    reader = self._reader(lines, end)
            if cells and "".join(cells).strip():
                yield Record(lines_before + start + 1, lines_before + end, cells)
            start = end

    def _reader(self, lines: list[str], start: int, strict: bool = True) -> Any:
        # A byte-order mark is left where files were joined.
        rest = (lines[index].removeprefix("\ufeff") for index in range(start, len(lines)))
        if self.separator == " ":
            rest = (line.replace("\t", " ").strip() for line in rest)
        return csv.reader(
            (line + "\n" for line in rest),
            delimiter=self.separator,
            quotechar=self.quote,
            quoting=csv.QUOTE_NONE if self.quotes is False else csv.QUOTE_MINIMAL,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=strict,
        )

    def _with_stray_quotes(
        self, lines: list[str], cells: list[str] | None
    ) -> list[str] | str | None:
        """The first line's cells or its fault, or None if `lines` are one row with these `cells`.

        Tab-separated text is often written without quoting, and commas hardly ever.
        """
        unquoted = [line.split(self.separator) for line in lines if line.strip()]
        may_be_unquoted = self.quotes is None and self.separator == "\t"
        if cells is None:
            with suppress(csv.Error):  # As Arrow reads `"Hi" there`.
                cells = next(self._reader(lines[:1], 0, strict=False))
            if cells and not cells[-1].endswith("\n") and (not self.width or self.fits(cells)):
                return cells
            return unquoted[0] if may_be_unquoted else NOT_CLOSED
        width = self.width or len(cells)
        if self.quotes is not None or not unquoted or any(len(it) != width for it in unquoted):
            return None
        if may_be_unquoted and width > 1:
            return unquoted[0]
        return SWALLOWS if len(unquoted) > LINES_LIKE_ROWS and width > 1 else None


def sniff(lines: list[str], config: TableConfig, live: bool) -> Dialect | None:
    """None while the lines do not yet hold a row of data."""
    skipped = config.skip_lines or 0
    samples = {
        separator: list(
            islice(
                Dialect(separator, quotes=config.quotes).records(lines[skipped:], skipped, {}),
                SAMPLE_ROWS,
            )
        )
        for separator in config.separator or SEPARATORS + " "
    }
    separator = config.separator or _choose_separator(samples)
    if separator is None or not (records := samples[separator]):
        return None
    if config.skip_lines is None:
        records = _below_title(records)
    first, body = records[0], records[1:]
    if not (_is_header(first, body, config) if config.header is None else config.header):
        holds_labels = str(config.target) == str(_usual_width(records))
        names = _name_columns([], records, drop_empty=not (live or holds_labels))
        return Dialect(
            separator, names, first.first_line - 1, has_header=False, quotes=config.quotes
        )
    if not body:
        return None
    heading = [first]
    body = [record for record in body if record.words != first.words] or body
    while _holds_units(body[0], body[1:]):
        heading.append(body[0])
        body = [record for record in body if record.words != heading[-1].words]
    worded = tuple(it.words for it in heading if not all(map(_NUMERIC.fullmatch, it.words)))
    dialect = Dialect(separator, (), heading[-1].last_line, quotes=config.quotes, heading=worded)
    header = [cell.strip() for cell in first.cells]
    written_by_r = separator == " " or lines[first.first_line - 1].startswith('"')
    if written_by_r and _usual_width(body) == len(header) + 1 and _is_filled(body, len(header)):
        header.insert(0, "")
    return replace(dialect, names=_name_columns(header, body, drop_empty=True))


def _usual_width(records: list[Record]) -> int:
    return Counter(len(record.cells) for record in records).most_common(1)[0][0]


def _is_filled(records: list[Record], column: int) -> bool:
    return any(record.cell(column) for record in records)


def _choose_separator(samples: dict[str, list[Record]]) -> str | None:
    """The one that cuts the most rows into the same number of cells. Spaces come last."""

    def agreement(separator: str) -> float:
        widths = Counter(len(record.cells) for record in samples[separator])
        agreeing = max((count for width, count in widths.items() if width > 1), default=0)
        return agreeing / max(widths.total(), 1)

    best = max(SEPARATORS, key=agreement)
    if agreement(best) < 0.5 and agreement(" ") > agreement(best):
        return " "
    return best if agreement(best) else None


def _has_numbers(record: Record) -> bool:
    return any(_NUMERIC.fullmatch(cell.strip()) for cell in record.cells)


def _below_title(records: list[Record]) -> list[Record]:
    """A title starts with words, and fills fewer cells than the header or the rows below it."""
    width = _usual_width(records[::-1])
    fullest = sorted(record.filled for record in records)[len(records) * 3 // 4]
    for index, record in enumerate(records[:-1]):
        opening, following = record.cell(0), records[index + 1]
        reaches_end = len(record.cells) == width and record.cell(width - 1)
        sparse = record.filled <= max(1, fullest // 2) and not reaches_end
        above_header = record.filled < following.filled and not _has_numbers(following)
        comment = opening.startswith(("# ", "sep=")) and len(record.cells) != len(following.cells)
        worded = opening.lower() not in MISSING and not _NUMERIC.fullmatch(opening)
        if not (worded and (sparse or comment or (above_header and _has_numbers(records[-1])))):
            return records[index:]
    return records[-1:]


def _is_header(first: Record, body: list[Record], config: TableConfig) -> bool:
    cells = [cell.strip() for cell in first.cells]
    if config.target in cells or config.id in cells:
        return True
    if len(cells) > 3 and cells == [str(number) for number in range(len(cells))]:
        return True  # What pandas writes for columns without names.
    unlike = [record for record in body if record.words != first.words]
    if len(unlike) >= 0.9 * len(body):  # A few copies are headers of files that were joined.
        body = unlike
    words_above_numbers = numbers = repeated = 0
    for index, cell in enumerate(cells):
        others = [record.cell(index) for record in body]
        if _NUMERIC.fullmatch(cell):
            numbers += 1
        elif cell.lower() not in _ALL_MISSING:
            words_above_numbers += any(map(_NUMERIC.fullmatch, others))
            repeated += cell in others
    if words_above_numbers or numbers:
        return words_above_numbers >= numbers
    return 2 * repeated <= len(cells)


def _holds_units(record: Record, body: list[Record]) -> bool:
    """It has no number, and words above two columns of numbers or above nothing else."""
    body = [it for it in body if it.words != record.words]
    above_numbers = []
    for index, cell in enumerate(map(str.strip, record.cells)):
        below = [it.cell(index) for it in body if it.cell(index).lower() not in _ALL_MISSING]
        if cell.lower() in _ALL_MISSING:
            continue
        if _NUMERIC.fullmatch(cell) or cell in below:
            return False
        above_numbers.append(bool(below) and all(map(_NUMERIC.fullmatch, below)))
    return sum(above_numbers) >= 2 or above_numbers == [True]


def _name_columns(
    header: list[str], body: list[Record], drop_empty: bool
) -> tuple[str | None, ...]:
    """An unnamed column goes by its number. The first is a row name where the others are named."""
    names: dict[int, str | None] = {}
    taken: set[str | None] = set()
    width = _usual_width(body)
    for index in range(max(width, len(header))):
        name: str | None = header[index] if index < len(header) else ""
        if not name:
            unnamed = bool(header) and (index == 0 or index >= len(header))
            empty = (
                drop_empty and bool(header or index == width - 1) and not _is_filled(body, index)
            )
            name = None if unnamed or empty else str(index + 1)
        names[index] = f"{name} ({index + 1})" if name and name in taken else name
        taken.add(name)
    return tuple(names.values())
