"""Values that come from Python, read as the cells of a file are."""

import math
import re
from collections.abc import Collection
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells import dates
from aso_ray.streams.tables.cells.kinds import Kind, tell_kind
from aso_ray.streams.tables.cells.numbers import LARGEST_VALUE, Notation

MAX_COLUMNS = 100_000
"""Of a later column, each value is told on its own."""
NOTATION = Notation()
_DIGITS = re.compile(r"-?[0-9]{1,30}(\.[0-9]+)?")


class ValueReader:
    """A column's first text settles its kind. Text that does not fit that is a category."""

    def __init__(self) -> None:
        self._kinds: dict[str, Kind] = {}

    def read(self, column: str, value: Any, settle: bool) -> list[tuple[str, str | None, float]]:
        """The column, the category and the value of each feature: none if `value` is missing."""
        cell = as_cell(value, column)
        if isinstance(cell, float):
            return [] if math.isnan(cell) else [(column, None, cell)]
        if isinstance(value, bool | np.bool_):
            return [(column, cell, 1.0)]
        if NOTATION.is_missing_text(cell):
            return []
        if (kind := self._kinds.get(column) or _tell_kind(column, cell)) is None:
            return []
        if settle and len(self._kinds) < MAX_COLUMNS:
            self._kinds[column] = kind
        if kind == "category" or kind == "mixed" or kind == "text":
            return [(column, *NOTATION.category(cell, mixed=True))]
        if kind != "number" and not math.isnan(seconds := dates.parse_moment(cell, kind)):
            waves = dates.cycles(column, np.array(seconds), kind)
            return [(name, None, float(wave)) for name, wave in waves.items()]
        number = _parse(cell)
        return [(column, cell, 1.0)] if number is None else self.read(column, number, settle)


def amount(label: Any) -> float:
    """A regression's label, NaN if it is missing."""
    cell = as_cell(label, "the label", finite=True)
    number = cell if isinstance(cell, float) else _parse(cell, finite=True)
    if number is None:
        raise InputError(f"the label: {label!r} is not a finite number")
    return number


def is_missing_class(label: Any) -> bool:
    """Python has its own ways to say so, which leaves `NA` free to be a class."""
    if isinstance(label, str):
        return not label
    return label is None or str(label).lower() in ("nan", "nat", "<na>")


class ColumnOrder(dict[Any, str]):
    """Keys to sort columns by name, with x2 before x10."""

    def __missing__(self, column: Any) -> str:
        if len(self) >= MAX_COLUMNS:
            self.clear()
        sized = re.sub(r"\d+", lambda digits: f"0{chr(len(digits[0]))}{digits[0]}", str(column))
        return self.setdefault(column, sized)


def as_cell(value: Any, column: str, finite: bool = False) -> float | str:
    """A number, NaN for a missing one, or the text that a file would hold."""
    if isinstance(value, str):
        return value
    if value is None:
        return math.nan
    if isinstance(value, timedelta | np.timedelta64):
        return float(np.timedelta64(value) / np.timedelta64(1, "s"))
    if isinstance(value, bool | np.bool_):
        return float(value) if finite else str(value)
    if isinstance(value, Real):
        if not abs(value) > LARGEST_VALUE:  # type: ignore[operator]
            return float(value)
        if abs(value) == math.inf and not finite:
            return math.nan
    elif not isinstance(value, Collection):
        return str(value)
    elif getattr(value, "ndim", None) == 0:
        return as_cell(value.item(), column, finite)  # type: ignore[attr-defined]
    raise InputError(f"{column}: {value!r} is not a finite number")


def _tell_kind(column: str, cell: str) -> Kind | None:
    try:
        return tell_kind(pa.array([cell]), NOTATION, None, column)
    except InputError:
        raise InputError(
            f"{column}: {cell!r} could have the day or the month first: pass a date"
        ) from None


def _parse(cell: str, finite: bool = False) -> float | None:
    """NaN if it is missing, and None if it is no number."""
    if _DIGITS.fullmatch(cell):  # Arrow takes a hundred times as long.
        return float(cell)
    numbers, bad = NOTATION.parse(pa.array([cell]), finite)
    return None if bad[0] else float(numbers[0])
