"""What happens to a row whatever the model: it is scaled, waits, is scored and is released."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import NO_SLOT, Floats, Ints
from aso_ray.kernels.compiled import Record, inlined, kernel, record
from aso_ray.workloads.tabular.pipeline import scores
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, append, clear, example_at, put
from aso_ray.workloads.tabular.pipeline.late_labels import NOT_PENDING, Schedule
from aso_ray.workloads.tabular.pipeline.moments import MOMENTS, is_absurd
from aso_ray.workloads.tabular.pipeline.scaling import FEATURE, observe, scaled, scaled_around_zero
from aso_ray.workloads.tabular.pipeline.target import note_label

# Of the mean. A step that is larger still would undo more than it teaches.
LARGEST_WEIGHT = 20


class Capacity(NamedTuple):
    """What the arrays have room for. It grows at the record that needs it, never in advance, so
    that it does not depend on how the stream is cut into blocks."""

    features: int = 1
    outputs: int = 1
    inputs: int = 1
    """The model's inputs: one for each feature, or for `stack` several."""
    width: int = 1
    """The most inputs that one example can have."""
    replayed: int = 1
    """Entries of `stack`'s replay."""
    pending: int = 1
    """Rows that wait for their label."""
    levels: int = 1
    """Whole numbers that `stack` may take for names."""


class Records(NamedTuple):
    """A block of rows, and where the predictions for them go."""

    first_entry: Ints
    features: NDArray[np.int32]
    values: Floats
    labels: Floats
    schedule: Schedule
    store: Ints
    guesses: Floats
    probabilities: Floats
    weights: Floats
    """The pipeline makes them multiples of the mean weight so far."""
    times: Floats
    keys: Ints
    quantiles: Floats
    """For each row, those of a forecaster's `levels`."""


class RowPipeline(NamedTuple):
    table: Record
    label_moments: Record
    features: np.ndarray
    pending: ExampleStore
    arrivals: Ints
    """The number of each pending row, counted from 1."""
    guesses: np.ndarray
    """For each pending row, what was said of it."""
    probabilities: Floats
    slots: ExampleStore
    """The method's buffer."""
    scores: scores.Scores


def empty_pipeline(table: Record, capacity: Capacity, slots: int) -> RowPipeline:
    rows = capacity.pending
    return RowPipeline(
        table,
        record(MOMENTS),
        np.zeros(capacity.features + 1, FEATURE),
        ExampleStore.empty(rows, capacity.width),
        np.zeros(rows, np.int64),
        np.zeros(rows, scores.GUESS),
        np.zeros((rows, capacity.outputs)),
        ExampleStore.empty(slots, capacity.width),
        scores.empty_scores(capacity.outputs, table.regression),
    )


@inlined
def entries_of(records: Records, row: int) -> range:
    return range(records.first_entry[row], records.first_entry[row + 1])


@kernel
def needs(table: Record, records: Records, row: int) -> Capacity:
    """The capacity that a record takes, where each feature is one input."""
    features, outputs = 1, 1
    for entry in entries_of(records, row):
        features = max(features, records.features[entry] + 1)
    if not table.regression and records.schedule.answered[row] != NOT_PENDING:
        outputs = int(records.labels[row]) + 1
    pending = 1 + max(records.schedule.entered[row], records.schedule.released[row])
    return Capacity(features, outputs, features, len(entries_of(records, row)), 1, pending, 1)


@kernel
def encode(
    pipeline: RowPipeline, records: Records, row: int, examples: ExampleStore, place: int
) -> None:
    """One input for each feature. A feature's first value only starts its statistics."""
    clear(examples, place)
    for entry in entries_of(records, row):
        index, value = records.features[entry], records.values[entry]
        if index < len(pipeline.features) - 1:
            feature = observe(pipeline.features, index, value, learning=place != NOT_PENDING)
            if feature.count == 1 or is_absurd(feature, value):
                continue
            if pipeline.table.absent_is_zero:
                append(examples, place, index, scaled_around_zero(feature, value))
            else:
                append(examples, place, index, scaled(feature, value))


@kernel
def decode(table: Record, records: Records, row: int) -> None:
    """Name the class, or the number, that the model's prediction for `row` stands for."""
    prediction = records.probabilities[row]
    if table.regression:
        records.guesses[row] = table.label_mean + math.sqrt(table.label_variance) * prediction[0]
    elif table.outputs:
        best = 0
        for output in range(table.outputs):
            if prediction[output] > prediction[best]:
                best = output
        records.guesses[row] = best


@kernel
def score_and_release(pipeline: RowPipeline, records: Records, row: int) -> int:
    """Once a record is predicted, score the label that it holds and store the labelled row that it
    releases. Returns that row's pending index, or NOT_PENDING."""
    table, pending, schedule = pipeline.table, pipeline.pending, records.schedule
    guesses, probabilities, slot = pipeline.guesses, pipeline.probabilities, records.store[row]
    entered, answered = schedule.entered[row], schedule.answered[row]
    if entered != NOT_PENDING:
        table.rows += 1
        pipeline.arrivals[entered] = table.rows
        for entry in entries_of(records, row):
            table.features = max(table.features, records.features[entry] + 1)
        table.extra_weight += records.weights[row] - 1
        if records.weights[row] > 0:
            usual = max(1 + table.extra_weight / table.rows, records.weights[row] / LARGEST_WEIGHT)
            records.weights[row] /= usual
        pending.weights[entered] = records.weights[row]
        guesses[entered] = pipeline.scores.baselines
        guesses[entered].model = records.guesses[row]
        for output in range(probabilities.shape[1]):
            probabilities[entered, output] = records.probabilities[row, output]
    if answered != NOT_PENDING:
        said, earlier = (guesses[answered], probabilities[answered]), pending.labels[answered]
        label = pending.labels[answered] = records.labels[row]
        scores.score(pipeline.scores, table.regression, *said, label, earlier)
    released = schedule.released[row]
    if released != NOT_PENDING and _release(pipeline, released):
        if slot != NO_SLOT:
            put(pipeline.slots, slot, example_at(pending, released))
        return released
    if slot != NO_SLOT:
        clear(pipeline.slots, slot)
    return NOT_PENDING


@inlined
def _release(pipeline: RowPipeline, pending_index: int) -> bool:
    """Whether there is a label to learn from."""
    label = pipeline.pending.labels[pending_index]
    if math.isnan(label) or pipeline.pending.weights[pending_index] == 0:
        return False
    usable = note_label(pipeline.table, pipeline.label_moments, label)
    scores.update_baselines(pipeline.scores, pipeline.table, label)
    pipeline.scores.totals.outlying_labels += not usable
    return usable
