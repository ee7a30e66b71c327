"""How a delimited file is written, and its lines as records."""

import csv
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from aso_ray.streams.tables.formats.base import TableLayout

LINES_LIKE_ROWS = 4
"""The most lines of a quoted cell that may all look like rows by chance."""
NOT_CLOSED = "a quoted cell does not close properly: if cells are not quoted, set data.quotes=false"
SWALLOWS = "a quoted cell holds lines that look like rows: set data.quotes to true or false"


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(filter(None, map(str.strip, self.cells)))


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

    def layout(self, categories: frozenset[str] = frozenset()) -> TableLayout:
        names = list(dict.fromkeys(filter(None, self.names)))
        empty_last = len(self.names) if self.names[-1:] == (None,) else None
        return TableLayout(names, self.has_header, categories, self.separator, empty_last)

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
