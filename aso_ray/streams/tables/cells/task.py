"""The task that a table's first labels imply."""

from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.cells.numbers import Notation
from aso_ray.streams.tables.vocabulary import TaskName

AUTO_CLASSES = 30
NUMBERED_CLASSES = 100
TRIAL_LABELS = 100
EVEN = 5
"""Labels are evenly used if none is this many times as common as another."""
ASK = "set data.task to classification or regression"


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


def _task_of(numbers: np.ndarray) -> TaskName | None:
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
