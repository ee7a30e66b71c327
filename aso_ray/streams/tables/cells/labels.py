"""The label column: whether it holds amounts or classes, and reading it as such."""

import logging
from collections import defaultdict
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.tables import vocabulary
from aso_ray.streams.tables.cells.base import CellEncoder
from aso_ray.streams.tables.cells.numbers import Notation, matches
from aso_ray.streams.tables.cells.spelling import fold
from aso_ray.streams.tables.formats.base import Cells, Column

AUTO_CLASSES = 30
NUMBERED_CLASSES = 100
TRIAL_LABELS = 100
EVEN = 5
"""Labels are evenly used if none is this many times as common as another."""
ASK = "set data.task to classification or regression"
NOT_A_NUMBER = "is not a finite number: see data.missing_markers and data.decimal"
AN_AMOUNT = f"is an amount, and the first labels looked like classes: {ASK}"
NA_KEYS = "set data.keep_labels=NA if it is a class, or data.missing_markers=NA if it is not"
logger = logging.getLogger(__name__)


def guess_task(labels: pa.Array, notation: Notation, live: bool, where: str) -> dict[str, Any]:
    """Entries of the reader's schema. Where the labels leave the task open, the user has to say.

    A feed's first block may be one row, and labels may come late. Classes that rest on so little
    are on trial, until enough labels have agreed.
    """
    present = notation.present(labels.cast(pa.string()))
    encoded = present.dictionary_encode()
    spellings, codes = encoded.dictionary, encoded.indices.to_numpy()
    if len(codes) and notation.looks_like_numbers(spellings)[codes].mean() <= 0.5:
        return {"task": "classification", "task_guessed": False}
    numbers = notation.parse(spellings)[0][codes]
    numbers = numbers[~np.isnan(numbers)]
    task = _task_of(numbers)
    if task is None:
        raise InputError(f"{where}: the first labels could be classes or amounts: {ASK}")
    trial = max(TRIAL_LABELS - len(numbers), 0) if live or not len(numbers) else 0
    return {"task": task, "task_guessed": True, "labels_on_trial": trial}


def _task_of(numbers: np.ndarray) -> vocabulary.TaskName | None:
    distinct, counts = np.unique(numbers, return_counts=True)
    if np.any(distinct % 1 != 0):
        return "regression"
    repeated = len(numbers) >= 2 * len(distinct)
    if len(distinct) <= 2:
        return "classification" if repeated or set(distinct) <= {-1, 0, 1, 2} else None
    # Counts thin out towards their largest values, and the numbers of classes do not.
    even = repeated and counts.max() < EVEN * counts.min()
    numbered = distinct[0] in (-1, 0, 1) and len(distinct) > 0.9 * (distinct[-1] - distinct[0])
    if len(distinct) <= AUTO_CLASSES:
        return "classification" if even and numbered else None
    if len(distinct) <= NUMBERED_CLASSES:
        return None if even or (repeated and numbered) else "regression"
    return None if even and numbered else "regression"


class LabelEncoder(CellEncoder):
    """A task that was guessed rests on the first block, which later ones may contradict.

    `is_new` in the `schema` says that no earlier run has read such labels.
    """

    def __post_init__(self) -> None:
        config, schema = self.config, self.schema
        self._name, self._known = self.roles.target, self.draft.labels
        is_open = config.task == "auto" and self._name not in self.roles.categories
        self._guessed = is_open and schema.get("task_guessed", True)
        self._on_trial = schema.get("labels_on_trial", 0) if self._guessed else 0
        self._kept = sorted(map(fold, config.keep_labels)) or schema.get("keep_labels", [])
        self._na_is_open = "na" not in (*self._kept, *map(fold, config.missing_markers))
        self._may_ask = schema.get("is_new", False) and not self.file.live

    def state(self) -> dict[str, Any]:
        return {
            "task_guessed": self._guessed,
            "labels_on_trial": self._on_trial,
            "keep_labels": self._kept,
        }

    def preview(self, cells: Cells) -> list[vocabulary.Label]:
        """A block's classes, unless there are many. They are not taken in."""
        column = cells.columns.get(self._name)
        if self.schema["task"] == "regression" or column is None:
            return []
        distinct = self.notation.present(column.values.cast(pa.string()).unique())
        return distinct.to_pylist() if len(distinct) <= AUTO_CLASSES else []

    def encode(self, cells: Cells) -> np.ndarray:
        """After the features, so that a bad row brings no class."""
        labels = np.full(len(cells.lines), np.nan)
        if (column := cells.columns.get(self._name)) is None:
            return labels
        if self.schema["task"] == "regression":
            labels[column.rows], bad = self.notation.parse(column.values, finite=True)
            cells.reject(column, bad, f"the label {self._name!r}", NOT_A_NUMBER)
            return labels
        if cells.as_written and column.values.null_count and (self._kept or self._na_is_open):
            column = Column(cells.as_written(self._name), column.rows)
        if cells.faults:
            good = ~np.isin(cells.lines[column.rows], list(cells.faults))
            column = Column(column.values.filter(good), column.rows[good])
        labels[column.rows] = classes = self._classes(cells, column)
        if self._on_trial:
            self._on_trial = max(self._on_trial - int(np.isfinite(classes).sum()), 0)
        return labels

    def _classes(self, cells: Cells, column: Column) -> np.ndarray:
        labels = column.values.cast(pa.string())
        encoded = labels.fill_null("").dictionary_encode()
        spellings, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        numbers, is_word = self.notation.parse(encoded.dictionary)
        doubtful = self._guessed and not is_word.any()
        classes = np.full(len(spellings), np.nan)
        refused: defaultdict[str, list[int]] = defaultdict(list)
        for code, (spelling, number) in enumerate(zip(spellings, numbers.tolist(), strict=True)):
            if self.notation.is_missing_text(spelling) and fold(spelling) not in self._kept:
                continue
            name = spelling.strip() if np.isnan(number) else fold(number)
            if (index := self._known.known_class(name)) is not None:
                classes[code] = index
            elif doubtful and self._ends_trial(number, codes, code):
                line = int(cells.lines[column.rows[np.argmax(codes == code)]])
                message = f"with {spelling!r}, the labels could be classes or amounts: {ASK}"
                raise self.file.error(line, message)
            elif why := self._refusal(number if doubtful else np.nan):
                refused[why].append(code)
            else:
                classes[code] = self._known.class_index(name)
        for why, chosen in refused.items():
            cells.reject(column, np.isin(codes, chosen), f"the label {self._name!r}", why)
        if self._na_is_open and "NA" in map(str.strip, spellings):
            self._doubt_na(cells, column, labels)
        return classes[codes]

    def _ends_trial(self, number: float, codes: np.ndarray, code: int) -> bool:
        """To skip such rows as bad would lose most of a feed of amounts, so they end it."""
        is_binary = len(self._known.classes) < 2 and number % 1 == 0
        return not (np.isnan(number) or is_binary) and code in codes[: self._on_trial]

    def _refusal(self, number: float) -> str | None:
        """Why a label cannot be a new class. `number` is NaN unless it may be an amount."""
        count = len(self._known.classes)
        if number % 1 > 0 or (count >= NUMBERED_CLASSES and not np.isnan(number)):
            return AN_AMOUNT
        if count >= vocabulary.MAX_CLASSES:
            return f"is one more than {count:,} classes: check data.target and data.task"
        return None

    def _doubt_na(self, cells: Cells, column: Column, labels: pa.Array) -> None:
        """R writes `NA` for a missing label, but beside `EU` it may well be a class."""
        known = pa.array(map(str, self._known.classes), pa.string())
        if self._may_ask and matches(known, "^[A-Z]{2,5}$").any():
            why = f"may be a class or a missing label: {NA_KEYS}"
            cells.reject(column, matches(labels, r"^\s*NA\s*$"), f"the label {self._name!r}", why)
        elif not matches(known, r"^[-\d]").all():
            self._na_is_open = False
            logger.warning(f"{self.file.name}: the label 'NA' is read as missing: {NA_KEYS}")
