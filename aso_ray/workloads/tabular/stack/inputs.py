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
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore, append, clear
from aso_ray.workloads.tabular.pipeline.late_labels import NOT_PENDING
from aso_ray.workloads.tabular.pipeline.moments import is_absurd
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, RowPipeline, entries_of
from aso_ray.workloads.tabular.pipeline.scaling import LARGEST_SCORE, observe, rough_rank, scaled
from aso_ray.workloads.tabular.pipeline.target import clipped, standardized
from aso_ray.workloads.tabular.stack.history import LAGS, History, empty_history, recent_change
from aso_ray.workloads.tabular.stack.levels import NO_LEVEL, Levels, empty_levels, level_of
from aso_ray.workloads.tabular.stack.presence_test import PresenceTest, empty_presence_test

# The kinds of input. A feature has at most one of each of the first three, and then its knots.
VALUE, CHANGE, PRESENCE, KNOT = range(4)
KNOTS = 10
MOST_PER_FEATURE = 7
CONSTANT = UNASSIGNED = 0  # No lookup names the constant input, so its number is free there.

# Brings zeros and ones closer to the size of z-scores.
BINARY_GAIN = 1.5
# Such features come by the hundred, so the usual value of one that hardly varies is left out.
FAINT_VALUE = 0.05
# The presence of a feature that is absent more often than this counts before it has proved useful,
# since a rare one may never gather the proof.
SELDOM_ABSENT = 0.6

ASSIGNED = fields(inputs=np.int64)


class InputEncoder(NamedTuple):
    """Inputs are numbered as they are first used, so that a category takes only one or two."""

    assigned: Record
    feature_inputs: NDArray[np.int32]
    lag_inputs: NDArray[np.int32]
    kinds: NDArray[np.int8]
    history: History
    presence: PresenceTest
    levels: Levels


def empty_encoder(capacity: Capacity) -> InputEncoder:
    return InputEncoder(
        record(ASSIGNED, inputs=1),
        np.zeros((capacity.features, KNOT + KNOTS), np.int32),
        np.zeros((capacity.outputs, LAGS), np.int32),
        np.zeros(capacity.inputs, np.int8),
        empty_history(capacity.features),
        empty_presence_test(capacity),
        empty_levels(capacity, capacity.width // MOST_PER_FEATURE),
    )


@inlined
def most_inputs(features: int) -> int:
    return 1 + LAGS + MOST_PER_FEATURE * features


@routine
def expand(
    encoder: InputEncoder,
    pipeline: RowPipeline,
    records: Records,
    row: int,
    examples: ExampleStore,
    place: int,
) -> None:
    """Turn a row into an example at `place`. If that is NOT_PENDING, nothing else changes."""
    learning = place != NOT_PENDING
    history, presence, levels = encoder.history, encoder.presence, encoder.levels
    table, assigned, dependent = pipeline.table, encoder.assigned, history.evidence.dependent

    def emit(lookup: np.ndarray, column: int, kind: int, value: float) -> None:
        if value != 0 and lookup[column] == UNASSIGNED and learning:
            lookup[column] = assigned.inputs
            encoder.kinds[assigned.inputs] = kind
            assigned.inputs += 1
        if value != 0 and lookup[column] != UNASSIGNED:
            append(examples, place, lookup[column], value)

    if learning:
        clear(presence.pending, place)
        clear(levels.pending, place)
    clear(examples, place)
    append(examples, place, CONSTANT, 1.0)
    for lag, label in enumerate(history.labels[: LAGS * dependent]):
        if table.regression:
            lagged = clipped(standardized(table, label), LARGEST_SCORE)
            emit(encoder.lag_inputs[0], lag, VALUE, lagged)
        else:
            emit(encoder.lag_inputs[int(label)], lag, VALUE, 1.0)
    for entry in entries_of(records, row):
        index, value = records.features[entry], records.values[entry]
        if index >= len(encoder.feature_inputs):
            continue
        lookup = encoder.feature_inputs[index]
        feature = observe(pipeline.features, index, value, learning)
        if is_absurd(feature, value):
            continue
        score = scaled(feature, value)
        if feature.graded:
            emit(lookup, VALUE, VALUE, score)
            rank = (KNOTS - 1) * rough_rank(feature, value)
            knot = min(int(rank), KNOTS - 2)
            emit(lookup, KNOT + knot, KNOT, knot + 1 - rank)
            emit(lookup, KNOT + knot + 1, KNOT, rank - knot)
            level = level_of(levels, index, feature.count, value, learning)
            if level != NO_LEVEL and levels.trials[index].nominal:
                emit(levels.inputs, level, PRESENCE, BINARY_GAIN)
                emit(levels.label_inputs, index, VALUE, levels.known[level].label)
            if level != NO_LEVEL and learning:
                append(levels.pending, place, level, levels.known[level].miss)
        elif abs(score) > FAINT_VALUE:
            emit(lookup, VALUE, VALUE, BINARY_GAIN * score)
        # A category's value has already said that it is there.
        if presence.informative[index]:
            emit(lookup, PRESENCE, VALUE, 1.0)
        elif feature.graded or feature.average < 1:
            rarity = 1 - feature.count / (table.rows + 1)
            if rarity > SELDOM_ABSENT:
                emit(lookup, PRESENCE, PRESENCE, rarity * math.sqrt(rarity))
            if learning:
                append(presence.pending, place, index, 1.0)
        if dependent:
            moves = learning and not table.simultaneous
            change = recent_change(history.motions[index], feature, value, moves)
            emit(lookup, CHANGE, CHANGE, change)
