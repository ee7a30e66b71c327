"""Numbers and missing values, as people write them."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aso_ray.streams.tables.cells.spelling import fold

LARGEST_VALUE = float(np.finfo(np.float32).max)
MISSING = ("", "?", "na", "n/a", "n.a.", "nan", "nat", "null", "#n/a", "<na>", "\\n")
# Among text these may be real categories or classes.
MISSING_AMONG_NUMBERS = (
    *("none", "nil", "missing", "-nan", "-", "--", "–", "—", "."),
    *("#div/0!", "#value!", "#num!", "#null!"),
)

_PLAIN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_FRACTION = re.compile(r"\s*[-+]?[0-9]{1,30}\.[0-9]+\s*")
_SIGNS = "[ \u00a0\u202f]?[$€£¥₹%][ \u00a0\u202f]?"
_GROUP_MARKS = " '’\u00a0\u202f"
# A digit or two too many or too few after a mark shows that it does not group thousands.
_SHOWS_DECIMAL = (
    r"^[^\w{mark}{other}]*(0?[{mark}]\d+|\d+[{mark}](\d{{1,2}}|\d{{4,}})|\d{{4,}}[{mark}]\d+"
    r"|\d+([{other} ']\d{{3}})+[{mark}]\d+|\d+([{other}]\d{{3}}){{2,}})([eE][-+]?\d+)?[^\w.,]*$"
)
_WITH_UNIT = r"^[^\pL\d]{0,3}\d[\d.,' ]*( [^\d]{1,8}|[.,]\d+[^\d]{1,4}|[^\pL\d]{0,2})$"


def is_text(values: pa.Array) -> bool:
    return pa.types.is_string(values.type)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return to_mask(pc.match_substring_regex(text, pattern))


def to_mask(flags: pa.Array) -> np.ndarray:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def to_floats(values: pa.Array) -> np.ndarray:
    """float64, with NaN for null. Raises ArrowInvalid for text that is not a plain number."""
    return pc.cast(values, pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def guess_decimal(text: pa.Array, separator: str | None) -> tuple[str, str | None]:
    """The decimal mark that these cells use and, if they leave it open, one that hangs on it."""
    text = pc.utf8_trim_whitespace(text)
    commas = matches(text, _SHOWS_DECIMAL.format(mark=",", other=".")).sum()
    points = matches(text, _SHOWS_DECIMAL.format(mark=".", other=",")).sum()
    if commas or points:
        return "," if commas > points else ".", None
    marks = ",." if separator == ";" else ","
    doubtful = text.filter(matches(text, rf"^\W*\d{{1,3}}[{marks}]\d{{3}}\W*$"))
    return ".", doubtful[0].as_py() if len(doubtful) else None


class Notation:
    """How one table writes numbers and missing values."""

    def __init__(self, decimal: str = ".", markers: Sequence[str] = ()) -> None:
        self.decimal, self.markers = decimal, markers
        markers = [marker.strip().lower() for marker in markers]
        self._missing_text = {*MISSING, *map(fold, markers)}
        self._missing_words = pa.array([*MISSING, *MISSING_AMONG_NUMBERS, *markers])
        plain = [marker.replace(",", ".") for marker in markers]
        self._missing_numbers = [float(marker) for marker in plain if re.match(_PLAIN, marker)]

    def is_missing_text(self, text: str) -> bool:
        if self.markers or not text.isascii():
            return fold(text) in self._missing_text
        return text.strip().lower() in self._missing_text  # The same, and quicker.

    def fraction(self, text: str) -> float | None:
        """The number, if it is written as digits around the decimal mark."""
        if self.decimal in text and _FRACTION.fullmatch(text := text.replace(self.decimal, ".")):
            return float(text)
        return None

    def category(self, text: str, mixed: bool) -> tuple[str | None, float]:
        """A cell's category and its 1; or in a `mixed` column, maybe none and its number."""
        number = self.fraction(text) if mixed else None
        return (text, 1.0) if number is None else (None, number)

    def present(self, text: pa.Array) -> pa.Array:
        """The cells that no spelling of missing covers, trimmed."""
        text = pc.utf8_trim_whitespace(text.drop_null())
        return text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), self._missing_words)))

    def looks_like_numbers(self, present: pa.Array) -> np.ndarray:
        """Also true of what cannot be read, such as `12 kg`: better refused than a category."""
        return ~self.parse(present)[1] | matches(present, _WITH_UNIT)

    def parse(self, values: pa.Array, finite: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, NaN where missing or bad, and a mask of the bad ones.

        An infinity, which a division by zero leaves, is missing unless they must be `finite`.
        """
        try:
            plain = self.decimal == "." or not is_text(values)
            numbers = to_floats(values) if plain else self._parse_written(values)
        except pa.ArrowInvalid:
            numbers = self._parse_written(values)
        if self._missing_numbers:
            numbers = np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)
        bad = np.abs(numbers) > LARGEST_VALUE
        if not bad.any():
            return numbers, bad
        return np.where(bad, np.nan, numbers), bad if finite else bad & np.isfinite(numbers)

    def _parse_written(self, text: pa.Array) -> np.ndarray:
        """What is no number comes back as a number that is too large."""
        text = pc.utf8_lower(pc.utf8_trim_whitespace(text))
        text = pc.if_else(pc.is_in(text, self._missing_words), None, text)
        numbers, bad = self._parse_ungrouped(text)
        if bad.any():
            numbers[bad] = self._parse_ungrouped(self._undress(text.filter(bad)))[0]
        return numbers

    def _parse_ungrouped(self, text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        plain = pc.match_substring_regex(text, _PLAIN.replace(r"\.", f"[{self.decimal}]"))
        text = pc.replace_substring(pc.if_else(plain, text, None), ",", ".")
        bad = to_mask(pc.invert(plain))
        return np.where(bad, np.finfo(np.float64).max, to_floats(text)), bad

    def _undress(self, text: pa.Array) -> pa.Array:
        """Without currency and percent signs or thousands marks, and with an ordinary minus."""
        text = pc.replace_substring_regex(text, _SIGNS, "")
        text = pc.replace_substring_regex(text, r"^(?:[−–](.+)|\((.+)\)|(.+)-)$", r"-\1\2\3")
        group = f"[{_GROUP_MARKS}{',' if self.decimal == '.' else '.'}]"
        grouped = rf"^[-+]?[1-9]\d{{0,2}}({group}\d{{2,3}})*{group}\d{{3}}([{self.decimal}]\d*)?$"
        ungrouped = pc.replace_substring_regex(text, group, "")
        return pc.if_else(pc.match_substring_regex(text, grouped), ungrouped, text)
