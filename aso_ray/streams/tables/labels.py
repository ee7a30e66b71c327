"""The label column, and the task that it implies."""

import numpy as np
import pyarrow as pa

from aso_ray.errors import InputError
from aso_ray.streams.tables.entries import Draft
from aso_ray.streams.tables.numbers import Notation
from aso_ray.streams.tables.source import Cells, Column
from aso_ray.streams.tables.vocabulary import Task, fold

AUTO_CLASSES = 30
AUTO_CLASSES_LATER = 100


def guess_task(labels: pa.Array, notation: Notation, where: str) -> Task:
    """From the first block's labels. Where they are too few to tell, the user has to."""
    present = notation.present(labels.cast(pa.string()))
    if 2 * notation.looks_like_numbers(present).sum() <= len(present):
        return "classification"
    numbers = notation.parse(present)[0]
    numbers = numbers[~np.isnan(numbers)]
    distinct = np.unique(numbers)
    if len(distinct) > AUTO_CLASSES or np.any(distinct % 1 != 0):
        return "regression"
    if 2 * len(distinct) <= len(numbers) or np.all(np.abs(distinct) < 10):
        return "classification"
    raise InputError(
        f"{where}: the first labels could be classes or amounts: "
        "set data.task to classification or regression"
    )


class LabelEncoder:
    """`guessed` says that the task rests on the first block, which later ones may contradict."""

    def __init__(
        self, name: str, task: Task, guessed: bool, notation: Notation, draft: Draft
    ) -> None:
        self._name, self._task, self._guessed = name, task, guessed
        self._notation, self._draft = notation, draft

    def encode(self, cells: Cells) -> np.ndarray:
        labels = np.full(len(cells.lines), np.nan)
        if (column := cells.columns.get(self._name)) is None:
            return labels
        if self._task == "regression":
            labels[column.rows], bad = self._notation.parse(column.values)
            cells.reject(column, bad, f"the label {self._name!r}", "is not a finite number")
        else:
            labels[column.rows] = self._classes(cells, column)
        return labels

    def _classes(self, cells: Cells, column: Column) -> np.ndarray:
        encoded = column.values.cast(pa.string()).fill_null("").dictionary_encode()
        spellings, codes = encoded.dictionary, encoded.indices.to_numpy()
        numbers, is_word = self._notation.parse(spellings)
        classes = np.full(len(spellings), np.nan)
        for code, spelling in enumerate(spellings.to_pylist()):
            is_number = not np.isnan(numbers[code])
            if not self._notation.is_missing_text(spelling):
                name = fold(numbers[code]) if is_number else spelling.strip()
                classes[code] = self._draft.class_index(name)
        if self._guessed and not is_word.any():
            amounts = (numbers % 1 > 0) | (~np.isnan(numbers) & (classes >= AUTO_CLASSES_LATER))
            why = "is an amount, and the first labels looked like classes: set data.task"
            cells.reject(column, amounts[codes], f"the label {self._name!r}", why)
        return classes[codes]
