"""Dates and times become their place in the day, the week and the year."""

import math
import re
from datetime import date
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

DateKind = Literal["day_first", "month_first", "time", "month"]

DAY = 86_400
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
EPOCH = date(1970, 1, 1).toordinal()
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")

_TIME = (
    r"(?P<hour>\d\d?)[:.](?P<minute>[0-5]\d)(?:[:.](?P<second>[0-5]\d)(?:[.,]\d+)?)?"
    r"\s*(?:(?P<half>[ap])\.?m\.?)?\s*(?:z|utc|gmt|[a-z]{1,3}[sde]t)?(?:[-+]\d\d:?(?:\d\d)?)?"
)
_PART = rf"(\d{{1,4}}|(?:{'|'.join(MONTHS)})[a-z]*)(?:st|nd|rd|th)?"
_DATE = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?" + r"[-/.,\s]+".join([_PART] * 3)
TIME = re.compile(_TIME, re.ASCII)
MOMENT = re.compile(rf"{_DATE}(?:(?:t|,?\s+){_TIME})?", re.ASCII)
EITHER_ORDER = re.compile(r"\d\d?[-/. ]+\d\d?[-/. ]+\d")
_YEAR, _MONTH = r"(?:19|20)\d\d", r"(0?[1-9]|1[0-2])"
_NAME = rf"({'|'.join(MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?"
MONTH = re.compile(
    rf"{_YEAR}[-/m]{_MONTH}|{_MONTH}[-/]{_YEAR}|{_NAME}[-/, ]+(?:{_YEAR}|\d\d)|{_YEAR}[-/ ]{_NAME}"
)


def parse_moment(text: str, kind: DateKind) -> float:
    """Seconds since 1970, or since midnight, on the clock as written. NaN if it is neither."""
    pattern = TIME if kind == "time" else MONTH if kind == "month" else MOMENT
    if (found := pattern.fullmatch(" ".join(text.lower().split()))) is None:
        return math.nan
    if kind == "month":  # in 1970, since only its place in the year is used
        return (_month_number(next(filter(None, found.groups()))) - 1) * CYCLES["year"] / 12
    hour, minute, second = (int(found[part] or 0) for part in ("hour", "minute", "second"))
    if found["half"]:
        hour = hour % 12 + 12 * (found["half"] == "p")
    try:
        days = 0 if kind == "time" else _days(found[1], found[2], found[3], kind)
    except ValueError:
        return math.nan
    return days * DAY + hour * 3600 + minute * 60 + second if hour <= 24 else math.nan


def parse_moments(text: pa.Array, kind: DateKind) -> np.ndarray:
    """`parse_moment` of each cell, NaN for null."""
    if kind in ("day_first", "month_first"):
        try:
            microseconds = pc.cast(pc.cast(text, pa.timestamp("us")), pa.int64())
            return np.floor(microseconds.to_numpy(zero_copy_only=False) / 1e6)
        except pa.ArrowInvalid:
            pass  # Not all ISO 8601.
    encoded = text.fill_null("").dictionary_encode()
    moments = [parse_moment(cell, kind) for cell in encoded.dictionary.to_pylist()]
    return np.array(moments, np.float64)[encoded.indices.to_numpy()]


def month_starts(text: pa.Array, in_year: np.ndarray) -> np.ndarray:
    """What `parse_moments` gave for months, with their years put back."""
    found = (re.search(rf"{_YEAR}|\d\d\s*$", cell or "") for cell in text.to_pylist())
    years = [_year_number(it[0].strip()) if it else math.nan for it in found]
    return in_year + (np.array(years) - 1970) * CYCLES["year"]


def best_readings(present: pa.Array) -> list[DateKind]:
    """The ways to read most of these cells: none for other text, two where they disagree."""
    kinds: list[DateKind] = ["day_first", "month_first", "time"]
    distinct = present.unique()
    moments = {kind: parse_moments(distinct, kind) for kind in kinds}
    read = {kind: int(np.isfinite(moments[kind]).sum()) for kind in kinds}
    best = max(kinds, key=read.__getitem__)
    if 2 * read[best] <= len(distinct):
        # Nearly all, since seasons such as 2010-11 and 2012-13 look alike.
        return ["month"] if np.isfinite(parse_moments(distinct, "month")).mean() > 0.9 else []
    tied = best == "day_first" and read["month_first"] == read[best]
    if tied and any(map(EITHER_ORDER.match, distinct.to_pylist())):
        return ["day_first", "month_first"]
    return [best]


def cycles(column: str, seconds: np.ndarray, kind: DateKind) -> dict[str, np.ndarray]:
    """The features of a column of moments, by name."""
    features = {}
    for cycle in {"time": ["day"], "month": ["year"]}.get(kind, list(CYCLES)):
        angle = 2 * np.pi * (seconds % CYCLES[cycle]) / CYCLES[cycle]
        features[f"{column} ({cycle} sine)"] = np.sin(angle)
        features[f"{column} ({cycle} cosine)"] = np.cos(angle)
    return features


def _days(first: str, second: str, third: str, kind: DateKind) -> int:
    if first.isdigit() and len(first) == 4:
        year, month, day = first, second, third
    elif second.isalpha() or (first.isdigit() and kind == "day_first"):
        day, month, year = first, second, third
    else:
        month, day, year = first, second, third
    return date(_year_number(year), _month_number(month), int(day)).toordinal() - EPOCH


def _year_number(year: str) -> int:
    if len(year) not in (2, 4):
        raise ValueError(year)
    return int(year) + (0 if len(year) == 4 else 1900 if int(year) > 68 else 2000)


def _month_number(month: str) -> int:
    return MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
