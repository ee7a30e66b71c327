"""Row-by-row predictions: as columns, and as CSV."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aso_ray.core.errors import InputError
from aso_ray.core.files import csv_lines
from aso_ray.core.plan import Floats
from aso_ray.streams.tables.rows import Origins
from aso_ray.streams.tables.vocabulary import Label, Vocabulary
from aso_ray.workloads.tabular.config import OutputsConfig
from aso_ray.workloads.tabular.learner import Predictions

CLASS_PREFIX, MOST_CLASS_COLUMNS = "probability_", 100
# Arrow compiles it at each call, which would take a millisecond with a class as large as \pL.
_MAYBE_AWKWARD = r'[,"\r\n]|^[\x00-/:-@\x85\pZ]'
# Made once: Arrow takes longer to wrap a Python string than to join a row.
_NOTHING, _COMMA, _NEWLINE, _POINT_ZERO = map(pa.scalar, ("", ",", "\n", ".0"))


class Scored(NamedTuple):
    """A block of rows, and what was said of them."""

    before: int
    """How many rows came earlier."""
    origins: Origins
    labels: Floats
    predictions: Predictions


class PredictionTable:
    """Its columns are settled by the first block, or by the `header` of the file that it goes on
    with. Classes may come at any row, so only the `classes` given are sure to have a column."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        outputs: OutputsConfig,
        classes: Sequence[Label] = (),
        header: Sequence[str] = (),
    ) -> None:
        self._vocabulary, self._outputs, self._header = vocabulary, outputs, list(header)
        named = [*vocabulary.classes, *classes, *filter(None, [outputs.positive])]
        shown = Vocabulary("classification")
        for name in named[:MOST_CLASS_COLUMNS]:
            shown.class_index(name)
        self.classes: Sequence[Label] = shown.classes
        if header:
            own = (name for name in header if name.startswith(CLASS_PREFIX))
            self.classes = [name.removeprefix(CLASS_PREFIX) for name in own]

    def columns(self, scored: Scored) -> dict[str, pa.Array]:
        """A carried column that has the name of one of ours gets `input_` before it."""
        before, origins, labels, predictions = scored
        columns = {
            "row": pa.array(np.arange(before + 1, before + len(labels) + 1)),
            "line": pa.nulls(len(labels)) if origins.lines is None else pa.array(origins.lines),
        }
        regression = self._vocabulary.task == "regression"
        columns |= (self._amounts if regression else self._classes)(labels, predictions)
        for name, cells in origins.cells.items():
            columns[f"input_{name}" if name in columns else name] = pa.array(cells, pa.string())
        return columns

    def lines(self, scored: Scored) -> bytes:
        return self.as_lines(self.columns(scored), scored.before)

    def as_lines(self, columns: dict[str, pa.Array], before: int) -> bytes:
        """A line for each row. The first row brings a header."""
        self._header = self._header or list(columns)
        cells = (_as_csv(columns[name]) if name in columns else _NOTHING for name in self._header)
        rows = pc.binary_join_element_wise(*cells, _COMMA, null_handling="replace")
        text = pc.binary_join(pa.ListArray.from_arrays([0, len(rows)], rows), _NEWLINE)
        header = b"" if before else csv_lines([self._header])
        return header + text[0].as_buffer().to_pybytes() + b"\n"

    def _amounts(self, labels: Floats, predictions: Predictions) -> dict[str, pa.Array]:
        names = "lower", "upper", *(f"quantile_{level:g}" for level in self._outputs.quantiles)
        columns = {"prediction": predictions.values, "label": labels}
        columns |= dict(zip(names, predictions.quantiles.T, strict=False))
        return {name: _numbers(values) for name, values in columns.items()}

    def _classes(self, labels: Floats, predictions: Predictions) -> dict[str, pa.Array]:
        values, probabilities, _ = predictions
        unknown = np.isnan(values)
        # With a last column for the classes that the model has yet to learn.
        chances = np.pad(probabilities.round(6), ((0, 0), (0, 1)))
        chances[unknown] = np.nan
        if self._outputs.threshold:
            positive, others = self._place(self._outputs.positive, chances), chances.copy()
            others[:, positive] = -1
            enough = (chances[:, positive] >= self._outputs.threshold) | ~(others.max(axis=1) > 0)
            values = np.where(unknown, np.nan, np.where(enough, positive, others.argmax(axis=1)))
        chosen = chances[np.arange(len(values)), np.nan_to_num(values).astype(int)]
        return {
            "prediction": _names(values, self._vocabulary.classes),
            "probability": _numbers(chosen),
            "label": _names(labels, self._vocabulary.classes),
        } | {
            f"{CLASS_PREFIX}{it}": _numbers(chances[:, self._place(it, chances)])
            for it in self.classes
        }

    def _place(self, name: Label | None, chances: Floats) -> int:
        index, last = (
            None if name is None else self._vocabulary.known_class(name),
            len(chances.T) - 1,
        )
        return last if index is None else min(index, last)


def require_positive(outputs: OutputsConfig, classes: Sequence[Label]) -> None:
    """Once two classes are known, a third in `outputs.positive` is likelier a slip than late."""
    known = Vocabulary("classification")
    for name in classes:
        known.class_index(name)
    if outputs.positive and len(known.classes) > 1 and known.known_class(outputs.positive) is None:
        names = ", ".join(map(str, known.classes[:10]))
        raise InputError(
            f"outputs.positive: {outputs.positive!r} is not among the classes: {names}"
        )


def _numbers(values: Floats) -> pa.Array:
    return pa.array(values, from_pandas=True)


def _names(indices: Floats, classes: list[Label]) -> pa.Array:
    encoded = _numbers(indices).dictionary_encode()
    names = [str(classes[int(it)]) for it in encoded.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(encoded.indices, pa.array(names, pa.string()))


def _as_csv(column: pa.Array) -> pa.Array:
    """Text stays text, and a whole number among decimals keeps its point."""
    if pa.types.is_dictionary(column.type):
        return _as_csv(column.dictionary).take(column.indices)
    text = column.cast(pa.string())
    if pa.types.is_floating(column.type):
        numbers = column.to_numpy(zero_copy_only=False)
        if (whole := (numbers == numbers.round()) & (np.abs(numbers) < 1e9)).any():
            return pc.if_else(whole, pc.binary_join_element_wise(text, _POINT_ZERO, _NOTHING), text)
    elif pa.types.is_string(column.type):
        awkward = pc.match_substring_regex(text, _MAYBE_AWKWARD).fill_null(False)
        if awkward.true_count:
            cells = [csv_lines([[it]])[:-1] for it in text.filter(awkward).to_pylist()]
            return pc.replace_with_mask(text, awkward, pa.array(cells, pa.string()))
    return text
