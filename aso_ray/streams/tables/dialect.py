"""Telling a delimited file's separator, title and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.numbers import MISSING, MISSING_AMONG_NUMBERS

# In order of preference: a comma is the likeliest to turn up inside the cells of another.
SEPARATORS = "\t;|,"
SAMPLE_ROWS = 200
_NUMERIC = re.compile(r"[^\w#]{0,3}\d[\d\s.,:/'+\-TZ]*([eE][-+]?\d+)?\W{0,2}")


class Record(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column].strip() if column < len(self.cells) else ""

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: tuple[str | None, ...] = ()
    """One for each cell of a usual row; None for row names and for unnamed, empty columns."""
    header_lines: int = 0
    has_header: bool = True
    quote: str = '"'
    escape: str | None = None

    def records(
        self, lines: Iterable[str], lines_before: int, faults: dict[int, str]
    ) -> Iterator[Record]:
        """The rows that are not empty. One whose quotes are broken is a fault."""
        if self.separator == " ":
            lines = (line.replace("\t", " ").strip() for line in lines)
        reader = csv.reader(
            (line + "\n" for line in lines),
            delimiter=self.separator,
            quotechar=self.quote,
            escapechar=self.escape,
            skipinitialspace=True,
            strict=True,
        )
        while True:
            first_line = lines_before + reader.line_num + 1
            try:
                cells = next(reader)
            except StopIteration:
                return
            except csv.Error as error:
                faults[first_line] = f"a quoted cell does not close properly ({error})"
                continue
            if "".join(cells).strip():
                yield Record(first_line, lines_before + reader.line_num, cells)


def sniff(lines: list[str], config: TableConfig, live: bool) -> Dialect | None:
    """None while the lines do not yet hold a row of data."""
    skipped = config.skip_lines or 0
    samples = {
        separator: list(
            islice(Dialect(separator).records(lines[skipped:], skipped, {}), SAMPLE_ROWS)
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
        return Dialect(separator, names, first.first_line - 1, has_header=False)
    if not body:
        return None
    dialect = Dialect(separator, header_lines=first.last_line)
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
    words_above_numbers = numbers = repeated = 0
    for index, cell in enumerate(cells):
        others = [record.cell(index) for record in body]
        if _NUMERIC.fullmatch(cell):
            numbers += 1
        elif cell.lower() not in MISSING + MISSING_AMONG_NUMBERS:
            words_above_numbers += any(map(_NUMERIC.fullmatch, others))
            repeated += cell in others
    if words_above_numbers or numbers:
        return words_above_numbers >= numbers
    return 2 * repeated <= len(cells)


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
