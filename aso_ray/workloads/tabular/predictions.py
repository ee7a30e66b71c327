"""Row-by-row predictions as CSV."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aso_ray.core.files import csv_lines
from aso_ray.core.plan import Floats, Ints
from aso_ray.streams.tables.vocabulary import Label, Vocabulary
from aso_ray.workloads.tabular.learner import Predictions

# Made once: Arrow takes longer to wrap a Python string than to join a row.
_NOTHING, _COMMA, _NEWLINE, _POINT_ZERO = map(pa.scalar, ("", ",", "\n", ".0"))


class Scored(NamedTuple):
    """A block of rows, and what was said of them."""

    before: int
    """How many rows came earlier."""
    lines: Ints | None
    labels: Floats
    predictions: Predictions


def prediction_lines(scored: Scored, vocabulary: Vocabulary) -> bytes:
    """A line for each row. The first row brings a header.

    A classifier's `probability` is that of the class it names: new classes may come at any row, so
    a column for each would not do.
    """
    before, lines, labels, (values, probabilities) = scored
    columns = {
        "row": _text(np.arange(before + 1, before + len(labels) + 1)),
        "line": _NOTHING if lines is None else _text(lines),
    }
    if vocabulary.task == "regression":
        columns |= {"prediction": _decimals(values), "label": _decimals(labels)}
    else:
        # Row by row, a maximum of so few would be slow.
        chances = np.ascontiguousarray(probabilities.T).max(axis=0, initial=0).round(6)
        columns["prediction"] = _names(values, vocabulary.classes)
        columns["probability"] = _decimals(np.where(np.isnan(values), np.nan, chances))
        columns["label"] = _names(labels, vocabulary.classes)
    rows = pc.binary_join_element_wise(*columns.values(), _COMMA, null_handling="replace")
    text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), _NEWLINE)
    return (b"" if before else csv_lines([columns])) + text[0].as_buffer().to_pybytes() + b"\n"


def _text(numbers: np.ndarray) -> pa.Array:
    """NaN is left empty."""
    return pa.array(numbers, from_pandas=True).cast(pa.string())


def _decimals(numbers: Floats) -> pa.Array:
    """A whole number keeps its point."""
    text, whole = _text(numbers), (numbers == numbers.round()) & (np.abs(numbers) < 1e9)
    if not whole.any():
        return text
    return pc.if_else(whole, pc.binary_join_element_wise(text, _POINT_ZERO, _NOTHING), text)


def _names(indices: Floats, classes: list[Label]) -> pa.Array:
    encoded = pa.array(indices, from_pandas=True).dictionary_encode()
    cells = [csv_lines([[classes[int(it)]]])[:-1] for it in encoded.dictionary.to_pylist()]
    return pa.array(cells, pa.string()).take(encoded.indices)
