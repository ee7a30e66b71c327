"""Telling from a column's first cells whether it holds numbers, dates or categories."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells import dates
from aso_ray.streams.tables.cells.numbers import Notation, matches, to_floats

Kind = Literal["number", "category", "mixed", "text"] | dates.DateKind
"""`mixed` holds categories, but for cells such as 21.5, which are numbers. `text` is words."""

SAMPLE_CELLS = 1000
MANY = 100
FEWEST_WORDS = 4
_ATTACHED_UNIT = r"^(\d+[a-z]{1,3}|\d{1,3}[KMB])$"
_CODE = r"^([\pL][\pL\d_/-]*\d|\d[\d_/-]*\pL)[\pL\d_/-]*$"


def tell_kind(
    values: pa.Array, notation: Notation, day_first: bool | None, where: str
) -> Kind | None:
    """None while every cell is missing. `where` starts the message if the cells leave it open."""
    try:
        return None if np.isnan(to_floats(values)).all() else "number"
    except pa.ArrowInvalid:
        present = notation.present(values)
    if not len(present):
        return None
    sample = present[:SAMPLE_CELLS]
    is_word = notation.parse(sample)[1]
    # Before numbers, which 10.03.2004 resembles; a plain 18.30 is no time.
    if is_word.mean() > 0.5 and dates.best_readings(sample):
        return _date_kind(present, day_first, where)
    if notation.looks_like_numbers(sample).mean() >= 0.5:
        return "category" if _are_codes(sample, is_word) else "number"
    distinct = sample.unique()
    words = pc.list_value_length(pc.utf8_split_whitespace(sample)).to_numpy()
    if words.mean() >= FEWEST_WORDS and 5 * len(distinct) > len(sample):
        return "text"
    with_units = distinct.filter(matches(distinct, _ATTACHED_UNIT))
    if len(with_units) > max(MANY, len(distinct) // 2):
        raise InputError(
            f"{where} has many values like {with_units[0].as_py()!r}, and is not read as numbers "
            "or dates: take the unit off, or name it in data.categories or data.ignore"
        )
    # A feed's first cell may be a word such as `warming up`.
    fractions = sum(notation.fraction(cell) is not None for cell in distinct.to_pylist())
    return "mixed" if len(sample) < MANY or fractions > MANY else "category"


def _are_codes(sample: pa.Array, is_word: np.ndarray) -> bool:
    """Such as 71053 and 84406B. A single odd cell is more likely a slip."""
    words = sample.filter(is_word)
    codes = matches(words, _CODE) & ~matches(words, _ATTACHED_UNIT)
    only_digits = matches(sample.filter(~is_word), r"^\d+$").all()
    return bool(only_digits and codes.sum() >= max(2, len(sample) / 100))


def _date_kind(present: pa.Array, day_first: bool | None, where: str) -> Kind:
    readings = dates.best_readings(present)
    if not readings:
        return "category"
    if day_first is not None and readings[0] in ("day_first", "month_first"):
        return "day_first" if day_first else "month_first"
    if len(readings) > 1:
        raise InputError(
            f"{where} has dates like {present[0].as_py()!r}: set data.day_first=true or false"
        )
    return readings[0]
