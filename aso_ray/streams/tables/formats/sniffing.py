"""Telling a delimited file's separator, title and header from its first lines."""

import re
from collections import Counter
from dataclasses import replace
from itertools import islice

from aso_ray.streams.tables.cells.numbers import MISSING, MISSING_AMONG_NUMBERS
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats.dialect import Dialect, Record

# In order of preference: a comma is the likeliest to turn up inside the cells of another.
SEPARATORS = "\t;|,"
SAMPLE_ROWS = 200
_ALL_MISSING = frozenset(MISSING + MISSING_AMONG_NUMBERS + ("inf", "-inf"))
_NUMERIC = re.compile(r"[^\w#]{0,3}\d[\d\s.,:/'+\-TZ]*([eE][-+]?\d+)?\W{0,2}")


def sniff(lines: list[str], config: TableConfig, live: bool) -> Dialect | None:
    """None while the lines do not yet hold a row of data."""
    skipped = config.skip_lines or 0
    samples = {}
    for mark in config.separator or SEPARATORS + " ":
        found = Dialect(mark, quotes=config.quotes).records(lines[skipped:], skipped, {})
        samples[mark] = list(islice(found, SAMPLE_ROWS))
    separator = config.separator or _choose_separator(samples)
    if separator is None or not (records := samples[separator]):
        return None
    if config.skip_lines is None:
        records = _below_title(records)
    first, body, dialect = records[0], records[1:], Dialect(separator, quotes=config.quotes)
    if not (_is_header(first, body, config) if config.header is None else config.header):
        holds_labels = str(config.target) == str(_usual_width(records))
        names = _name_columns([], records, drop_empty=not (live or holds_labels))
        return replace(dialect, names=names, header_lines=first.first_line - 1, has_header=False)
    if not body:
        return None
    heading = [first]
    body = [record for record in body if record.words != first.words] or body
    while _holds_units(body[0], body[1:]):
        heading.append(body[0])
        body = [record for record in body if record.words != heading[-1].words]
    worded = tuple(it.words for it in heading if not all(map(_NUMERIC.fullmatch, it.words)))
    header = [cell.strip() for cell in first.cells]
    written_by_r = separator == " " or lines[first.first_line - 1].startswith('"')
    if written_by_r and _usual_width(body) == len(header) + 1 and _is_filled(body, len(header)):
        header.insert(0, "")
    names = _name_columns(header, body, drop_empty=True)
    return replace(dialect, names=names, header_lines=heading[-1].last_line, heading=worded)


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
    fullest = sorted(len(record.words) for record in records)[len(records) * 3 // 4]
    for index, record in enumerate(records[:-1]):
        opening, following = record.cell(0), records[index + 1]
        reaches_end = len(record.cells) == width and record.cell(width - 1)
        sparse = len(record.words) <= max(1, fullest // 2) and not reaches_end
        above_header = len(record.words) < len(following.words) and not _has_numbers(following)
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
    names: list[str | None] = []
    taken: set[str | None] = set()
    width = _usual_width(body)
    for index in range(max(width, len(header))):
        name: str | None = header[index] if index < len(header) else ""
        if not name:
            unnamed = bool(header) and (index == 0 or index >= len(header))
            empty = drop_empty and (header or index == width - 1) and not _is_filled(body, index)
            name = None if unnamed or empty else str(index + 1)
        names.append(f"{name} ({index + 1})" if name and name in taken else name)
        taken.add(name)
    return tuple(names)
