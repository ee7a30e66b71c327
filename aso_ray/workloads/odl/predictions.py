"""Row-by-row predictions as CSV."""

import math
from typing import Any

from aso_ray.files import csv_lines
from aso_ray.streams.tables.rows import Rows
from aso_ray.streams.tables.stream import TableStream
from aso_ray.workloads.odl.table_learner import Predictions


def prediction_lines(
    before: int, rows: Rows, predictions: Predictions, stream: TableStream
) -> bytes:
    """A line for each of the rows just read, after `before` others. The first brings a header.

    A classifier's `probability` is that of the class it names: new classes may come at any row, so
    a column for each would not do.
    """
    columns: dict[str, Any] = {"row": range(before + 1, before + len(rows) + 1)}
    columns["line"] = stream.lines_read() or [""] * len(rows)
    values, labels = predictions.values.tolist(), rows.labels.tolist()
    if stream.vocabulary.task == "regression":
        columns["prediction"] = ["" if math.isnan(value) else value for value in values]
        columns["label"] = ["" if math.isnan(label) else label for label in labels]
    else:
        names = stream.vocabulary.classes
        chances = predictions.probabilities.max(axis=1, initial=0).round(6).tolist()
        columns["prediction"] = ["" if math.isnan(v) else names[int(v)] for v in values]
        columns["probability"] = [
            "" if math.isnan(value) else chance
            for value, chance in zip(values, chances, strict=True)
        ]
        columns["label"] = ["" if math.isnan(label) else names[int(label)] for label in labels]
    header = [] if before else [columns]
    return csv_lines([*header, *zip(*columns.values(), strict=True)])
