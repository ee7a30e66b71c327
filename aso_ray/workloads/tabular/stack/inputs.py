"""The inputs of `stack`. Only what is present makes an input, so time follows the row's size.

A number gives its z-score and its place between two knots of a piecewise-linear code. Where it
turns out to matter, so does the fact that it is there; and where the stream depends on its past,
the latest labels and each feature's latest change are inputs too. A whole number that proves to be
a name gives the inputs of its level.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels.compiled import Record, fields, inlined, record, routine
from aso_ray.workloads.tabular.pipeline.examples import Shelf, append, clear
from aso_ray.workloads.tabular.pipeline.moments import is_absurd
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Desk, Records, entries_of
from aso_ray.workloads.tabular.pipeline.scaling import LARGEST_SCORE, observe, rough_rank, scaled
from aso_ray.workloads.tabular.pipeline.target import clipped, standardized
from aso_ray.workloads.tabular.stack.history import LAGS, History, recent_change
from aso_ray.workloads.tabular.stack.levels import NO_LEVEL, Levels, level_of
from aso_ray.workloads.tabular.stack.presence_test import Absence

# The kinds of input. A feature has at most one of each of the first three, and then its knots.
VALUE, CHANGE, PRESENCE, KNOT = range(4)
KNOTS = 10
MOST_PER_FEATURE = 7
CONSTANT = UNASSIGNED = 0  # No table names the constant input, so its number is free there.

# Brings zeros and ones closer to the size of z-scores.
BINARY_GAIN = 1.5
# Such features come by the hundred, so the usual value of one that hardly varies is left out.
FAINT_VALUE = 0.05
# The presence of a feature that is absent more often than this counts before it has proved telling,
# since a rare one may never gather the proof.
SELDOM_ABSENT = 0.6

ASSIGNED = fields(inputs=np.int64)


class InputEncoder(NamedTuple):
    """Inputs are numbered as they are first used, so that a category takes only one or two."""

    assigned: Record
    feature_inputs: NDArray[np.int32]
    lag_inputs: NDArray[np.int32]
    kinds: NDArray[np.int8]


def empty_encoder(capacity: Capacity) -> InputEncoder:
    return InputEncoder(
        record(ASSIGNED, inputs=1),
        np.zeros((capacity.features, KNOT + KNOTS), np.int32),
        np.zeros((capacity.outputs, LAGS), np.int32),
        np.zeros(capacity.inputs, np.int8),
    )


@inlined
def most_inputs(features: int) -> int:
    return 1 + LAGS + MOST_PER_FEATURE * features


@routine
def expand(
    encoder: InputEncoder,
    history: History,
    absence: Absence,
    levels: Levels,
    desk: Desk,
    records: Records,
    row: int,
    shelf: Shelf,
    seat: int,
    learning: bool,
) -> None:
    """Turn a row into an example at `seat`. Unless `learning`, nothing else changes."""
    task, assigned, dependent = desk.task, encoder.assigned, history.evidence.dependent

    def emit(table: np.ndarray, column: int, kind: int, value: float) -> None:
        if value != 0 and table[column] == UNASSIGNED and learning:
            table[column] = assigned.inputs
            encoder.kinds[assigned.inputs] = kind
            assigned.inputs += 1
        if value != 0 and table[column] != UNASSIGNED:
            append(shelf, seat, table[column], value)

    if learning:
        clear(absence.attendance, seat)
        clear(levels.visits, seat)
    clear(shelf, seat)
    append(shelf, seat, CONSTANT, 1.0)
    for lag, label in enumerate(history.labels[: LAGS * dependent]):
        if task.regression:
            emit(
                encoder.lag_inputs[0], lag, VALUE, clipped(standardized(task, label), LARGEST_SCORE)
            )
        else:
            emit(encoder.lag_inputs[int(label)], lag, VALUE, 1.0)
    for entry in entries_of(records, row):
        index, value = records.features[entry], records.values[entry]
        if index >= len(encoder.feature_inputs):
            continue
        table = encoder.feature_inputs[index]
        feature = observe(desk.features, index, value, learning)
        if is_absurd(feature, value):
            continue
        score = scaled(feature, value)
        if feature.graded:
            emit(table, VALUE, VALUE, score)
            place = (KNOTS - 1) * rough_rank(feature, value)
            knot = min(int(place), KNOTS - 2)
            emit(table, KNOT + knot, KNOT, knot + 1 - place)
            emit(table, KNOT + knot + 1, KNOT, place - knot)
            level = level_of(levels, index, feature.count, value, learning)
            if level != NO_LEVEL and levels.trials[index].nominal:
                emit(levels.inputs, level, PRESENCE, BINARY_GAIN)
                emit(levels.label_inputs, index, VALUE, levels.known[level].label)
            if level != NO_LEVEL and learning:
                append(levels.visits, seat, level, levels.known[level].miss)
        elif abs(score) > FAINT_VALUE:
            emit(table, VALUE, VALUE, BINARY_GAIN * score)
        # A category's value has already said that it is there.
        if absence.telling[index]:
            emit(table, PRESENCE, VALUE, 1.0)
        elif feature.graded or feature.average < 1:
            rarity = 1 - feature.count / (task.rows + 1)
            if rarity > SELDOM_ABSENT:
                emit(table, PRESENCE, PRESENCE, rarity * math.sqrt(rarity))
            if learning:
                append(absence.attendance, seat, index, 1.0)
        if dependent:
            moves = learning and not task.abreast
            emit(
                table, CHANGE, CHANGE, recent_change(history.motions[index], feature, value, moves)
            )
