"""What happens to a row whatever the model: it is scaled, waits, is scored and is released."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.core.plan import NO_SLOT, Floats, Ints
from aso_ray.kernels.compiled import Record, inlined, kernel, record
from aso_ray.workloads.tabular.pipeline.examples import (
    Shelf,
    append,
    clear,
    empty_shelf,
    example_at,
    put,
)
from aso_ray.workloads.tabular.pipeline.late_labels import NO_SEAT, Schedule
from aso_ray.workloads.tabular.pipeline.moments import MOMENTS, is_absurd
from aso_ray.workloads.tabular.pipeline.scaling import FEATURE, observe, scaled, scaled_around_zero
from aso_ray.workloads.tabular.pipeline.scores import (
    GUESS,
    Tally,
    empty_tally,
    score,
    teach_baselines,
)
from aso_ray.workloads.tabular.pipeline.target import TASK, note_label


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
    seats: int = 1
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


class Desk(NamedTuple):
    task: Record
    label_moments: Record
    features: np.ndarray
    waiting: Shelf
    arrivals: Ints
    """The number of each waiting row, counted from 1."""
    guesses: np.ndarray
    """For each waiting row, what was said of it."""
    probabilities: Floats
    slots: Shelf
    """The method's buffer."""
    tally: Tally


def empty_desk(capacity: Capacity, slots: int, regression: bool, absent_is_zero: bool) -> Desk:
    seats = capacity.seats
    return Desk(
        record(TASK, regression=regression, absent_is_zero=absent_is_zero),
        record(MOMENTS),
        np.zeros(capacity.features + 1, FEATURE),
        empty_shelf(seats, capacity.width),
        np.zeros(seats, np.int64),
        np.zeros(seats, GUESS),
        np.zeros((seats, capacity.outputs)),
        empty_shelf(slots, capacity.width),
        empty_tally(capacity.outputs, regression),
    )


@inlined
def entries_of(records: Records, row: int) -> range:
    return range(records.first_entry[row], records.first_entry[row + 1])


@kernel
def needs(task: Record, records: Records, row: int) -> Capacity:
    """The capacity that a record takes, where each feature is one input."""
    features, outputs = 1, 1
    for entry in entries_of(records, row):
        features = max(features, records.features[entry] + 1)
    if not task.regression and records.schedule.answered[row] != NO_SEAT:
        outputs = int(records.labels[row]) + 1
    seats = 1 + max(records.schedule.seated[row], records.schedule.released[row])
    return Capacity(features, outputs, features, len(entries_of(records, row)), 1, seats, 1)


@kernel
def encode(desk: Desk, records: Records, row: int, shelf: Shelf, seat: int, learning: bool) -> None:
    """One input for each feature. A feature's first value only starts its statistics."""
    clear(shelf, seat)
    for entry in entries_of(records, row):
        index, value = records.features[entry], records.values[entry]
        if index < len(desk.features) - 1:
            feature = observe(desk.features, index, value, learning)
            if feature.count == 1 or is_absurd(feature, value):
                continue
            if desk.task.absent_is_zero:
                append(shelf, seat, index, scaled_around_zero(feature, value))
            else:
                append(shelf, seat, index, scaled(feature, value))


@kernel
def announce(task: Record, records: Records, row: int) -> None:
    """Name the class, or the number, that the model's prediction for `row` stands for."""
    prediction = records.probabilities[row]
    if task.regression:
        records.guesses[row] = task.label_mean + math.sqrt(task.label_variance) * prediction[0]
    elif task.outputs:
        best = 0
        for output in range(task.outputs):
            if prediction[output] > prediction[best]:
                best = output
        records.guesses[row] = best


@kernel
def settle(desk: Desk, records: Records, row: int) -> int:
    """Once a record is predicted, score the label that it holds and store the lesson that it
    releases. Returns the lesson's seat, or NO_SEAT."""
    task, waiting, schedule = desk.task, desk.waiting, records.schedule
    seat = schedule.seated[row]
    if seat != NO_SEAT:
        task.rows += 1
        desk.arrivals[seat] = task.rows
        for entry in entries_of(records, row):
            task.features = max(task.features, records.features[entry] + 1)
        desk.guesses[seat] = desk.tally.baselines
        desk.guesses[seat].model = records.guesses[row]
        for output in range(desk.probabilities.shape[1]):
            desk.probabilities[seat, output] = records.probabilities[row, output]
    seat = schedule.answered[row]
    if seat != NO_SEAT:
        waiting.labels[seat] = records.labels[row]
        score(desk.tally, task, desk.guesses[seat], desk.probabilities[seat], records.labels[row])
    seat, slot = schedule.released[row], records.store[row]
    if seat != NO_SEAT and _release(desk, waiting.labels[seat]):
        if slot != NO_SLOT:
            put(desk.slots, slot, example_at(waiting, seat))
        return seat
    if slot != NO_SLOT:
        clear(desk.slots, slot)
    return NO_SEAT


@inlined
def _release(desk: Desk, label: float) -> bool:
    """Whether there is a label to learn from."""
    if math.isnan(label):
        return False
    usable = note_label(desk.task, desk.label_moments, label)
    teach_baselines(desk.tally, desk.task, label)
    desk.tally.totals.outlying_labels += not usable
    return usable
