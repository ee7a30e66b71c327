"""The forecaster's pass over records that the model has predicted: forecast, score, learn."""

import math
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.args import unpack
from aso_ray.kernels.compiled import Record, fields, inlined, kernel, routine
from aso_ray.workloads.tabular.forecast import blend, intervals, series, trees
from aso_ray.workloads.tabular.forecast.candidates import (
    CANDIDATES,
    LAST,
    MODEL,
    PER_SEASON,
    PLAIN,
    propose,
)
from aso_ray.workloads.tabular.forecast.series import FEATURE_MEMORY, FOLLOWED, NO_SERIES
from aso_ray.workloads.tabular.pipeline import scores
from aso_ray.workloads.tabular.pipeline.late_labels import NOT_PENDING
from aso_ray.workloads.tabular.pipeline.moments import count_in, forget_outliers
from aso_ray.workloads.tabular.pipeline.pipeline import Records, entries_of
from aso_ray.workloads.tabular.pipeline.target import REPEATED_LABEL, clipped

# The trees' inputs: the table's first features; how the very first have moved from their usual
# values, and since the latest label; the candidates' offsets; the blend and the horizon.
FEATURES = 48
MOVED, OFFSETS = FEATURES, FEATURES + 2 * FOLLOWED
BLENDED, HORIZON, WIDTH = range(OFFSETS + CANDIDATES, OFFSETS + CANDIDATES + 3)
LARGEST_INPUT = 1e37

PROGRESS = fields(
    labels=np.int64,
    next_review=np.int64,
    first_row=np.int64,  # the first that was forecast from labels in their present unit
    signed=np.bool_,  # a label has been negative
    restarted=np.bool_,
    projecting=np.bool_,  # forecasts stand in for labels, and nothing is learned from them
)
HELD = fields(
    number=np.int64,
    key=np.int64,
    step=np.int64,
    projected=np.bool_,  # its label is its own forecast
    candidates=np.int64,  # none if its series had no label
    weight=np.float64,
    label=np.float64,
    prediction=np.float64,
    mean=np.float64,
    blended=np.float64,
    correction=np.float64,
    spread=np.float64,
    scale=np.float64,
    lower=np.float64,
    upper=np.float64,
)


class Forecasting(NamedTuple):
    progress: Record
    label_moments: Record
    series: series.SeriesTable
    periods: Ints
    blend: blend.Blend
    boosting: trees.Boosting
    intervals: intervals.Intervals
    held: np.ndarray
    """For each pending row. The last place is for rows that are only predicted."""
    inputs: trees.Singles
    guesses: np.ndarray
    """Where `majority` is the seasonal label, and `last_label` the series' own."""
    scores: scores.Scores
    candidates: Floats
    places_of_levels: Floats
    """Of the quantiles to give."""


@kernel
def follow(state: Any, block: Any, start: int, end: int) -> int:
    """Returns the record at which it stopped: short of the `end`, the arrays need attention."""
    state, records = unpack(state), unpack(block)
    schedule, progress = records.schedule, state.progress
    for row in range(start, end):
        entered, answered = schedule.entered[row], schedule.answered[row]
        cramped = series.wanted_shape(state.series) != state.series.cells.shape
        due = progress.restarted or progress.labels >= progress.next_review
        if cramped or due or max(entered, schedule.released[row]) >= len(state.held) - 1:
            return row
        by_clock = len(schedule.first_due) > 0
        if by_clock:
            for place in schedule.due[schedule.first_due[row] : schedule.first_due[row + 1]]:
                _learn(state, place)
        if entered != NOT_PENDING:
            _forecast(state, records, row, entered)
        if progress.projecting:
            state.held[entered].label = records.guesses[row]
            state.held[entered].projected = True
        elif answered != NOT_PENDING:
            _score(state, answered, records.labels[row])
        if not by_clock and schedule.released[row] != NOT_PENDING:
            _learn(state, schedule.released[row])
    return end


@kernel
def predict(state: Any, block: Any) -> None:
    for row in range(len(unpack(block).labels)):
        _forecast(unpack(state), unpack(block), row, np.int64(NOT_PENDING))  # type: ignore[arg-type]


@routine
def _forecast(state: Forecasting, records: Records, row: int, place: int) -> None:
    """If `place` is NOT_PENDING, nothing else changes."""
    table, held, candidates = state.series, state.held[place], state.candidates
    held.key, held.weight, held.label = records.keys[row], records.weights[row], math.nan
    index, held.projected = series.find(table, held.key), False
    if place != NOT_PENDING:
        held.number = table.clock.rows = table.clock.rows + 1
        index = series.admit(table, held.key) if index == NO_SERIES else index
        held.step = 0 if index == NO_SERIES else series.arrive(table, index, records.times[row])
    elif index != NO_SERIES:
        held.step = series.step_at(table, index, records.times[row])

    known = index != NO_SERIES and table.records[index].labels > 0
    held.prediction = held.mean = held.blended = candidates[MODEL] = records.guesses[row]
    held.candidates, held.spread = state.blend.state.size * known, 0.0
    guess = state.guesses[place]
    guess.last_label = guess.majority = 0.0
    if known:
        propose(table, index, held.step, state.periods, state.progress.signed, candidates)
        held.mean, held.blended, held.spread = blend.combine(state.blend, candidates)
        guess.last_label = candidates[LAST]
        errors, best = state.blend.errors, PLAIN if state.periods[0] else LAST
        for seasonal in range(PLAIN, held.candidates, PER_SEASON):
            best = seasonal if errors[seasonal] < errors[best] else best
        guess.majority = candidates[best]
    _gather_inputs(state, records, row, place, index)
    held.correction = trees.correction(state.boosting, state.inputs[place])
    forecast = held.blended + trees.trust(state.boosting.state) * held.correction
    growth = 1.0
    if known and table.records[index].projected:
        steps = table.records[index].projected / max(state.inputs[place, HORIZON], 1)
        forecast, growth = blend.past_the_horizon(state.blend, candidates, forecast, steps)

    lowest = -math.inf if state.progress.signed else 0.0
    records.guesses[row] = guess.model = max(forecast, lowest)
    held.lower = held.upper = held.scale = math.nan
    if state.intervals.state.labels:
        of_series = table.records[index].error if known else math.nan
        held.scale = growth * intervals.expected_error(
            state.intervals.state, of_series, held.spread
        )
        quantiles = records.quantiles[row]
        for level in range(len(quantiles)):
            offset = held.scale * intervals.quantile(state.intervals, state.places_of_levels[level])
            quantiles[level] = max(guess.model + offset, lowest)
        held.lower = quantiles[0] = min(quantiles[0], guess.model)
        held.upper = quantiles[1] = max(quantiles[1], guess.model)


@inlined
def _gather_inputs(state: Forecasting, records: Records, row: int, place: int, index: int) -> None:
    table, held, inputs = state.series, state.held[place], state.inputs[place]
    for column in range(WIDTH):
        inputs[column] = trees.ABSENT if column < OFFSETS else 0.0
    for entry in entries_of(records, row):
        if records.features[entry] < FEATURES:
            inputs[records.features[entry]] = clipped(records.values[entry], LARGEST_INPUT)
    for column in range(held.candidates):
        inputs[OFFSETS + column] = clipped(state.candidates[column] - held.mean, LARGEST_INPUT)
    inputs[BLENDED] = clipped(held.blended, LARGEST_INPUT)
    if index == NO_SERIES:
        return
    own, usual, labelled = table.records[index], table.usual[index], table.labelled[index]
    inputs[HORIZON] = held.step - own.label_step if held.candidates else 0
    for column in range(FOLLOWED):
        value = inputs[column] if inputs[column] != trees.ABSENT else 0.0
        if held.candidates:
            inputs[MOVED + column] = value - usual[column]
            inputs[MOVED + FOLLOWED + column] = value - labelled[column]
        if place != NOT_PENDING:
            usual[column] += (value - usual[column]) / min(own.rows, FEATURE_MEMORY)


@inlined
def _score(state: Forecasting, place: int, label: float) -> None:
    held = state.held[place]
    scores.score(state.scores, True, state.guesses[place], state.candidates, label, held.label)
    intervals.score(state.intervals.state, held.lower, held.upper, held.label, -1)
    intervals.score(state.intervals.state, held.lower, held.upper, label, 1)
    held.label = label


@routine
def _learn(state: Forecasting, place: int) -> None:
    held, progress, moments = state.held[place], state.progress, state.label_moments
    if math.isnan(held.label) or held.weight == 0:
        return
    count_in(moments, held.label)
    if moments.outlying:
        return
    if not progress.projecting:
        forget_outliers(moments, held.label, REPEATED_LABEL)
        progress.restarted |= moments.restarted
        progress.signed |= held.label < 0
        if not progress.labels:
            progress.first_row = state.series.clock.rows + 1
        progress.labels += 1
    informed, miss = held.number >= progress.first_row, held.label - state.guesses[place].model
    if informed and not progress.projecting:
        _update_parts(state, held, state.inputs[place], miss)
    _update_series(
        state, held, state.inputs[place], miss if informed and held.candidates else math.nan
    )


@inlined
def _update_parts(state: Forecasting, held: Record, inputs: trees.Singles, miss: float) -> None:
    # The rows that wait together share their surprises, so each tells less.
    independence = (1 + state.series.clock.rows - held.number) ** -0.5
    if held.candidates:
        offsets, weight = inputs[OFFSETS:], held.weight * independence
        blend.update(state.blend, offsets, held.candidates, held.label - held.mean, weight)
    left, scale = held.label - held.blended, state.intervals.state.error
    trees.judge(state.boosting.state, held.correction, left, scale, independence)
    trees.keep(state.boosting, inputs, left, held.weight)
    covered = held.lower <= held.label <= held.upper
    intervals.update(state.intervals, miss, held, covered, independence)


@inlined
def _update_series(state: Forecasting, held: Record, inputs: trees.Singles, miss: float) -> None:
    """`miss` is NaN where the forecast had none of the series' labels to go by."""
    table, index = state.series, series.find(state.series, held.key)
    if index == NO_SERIES:
        return
    own, shortfall = table.records[index], clipped(held.label - held.prediction, LARGEST_INPUT)
    if math.isnan(miss) or not own.labels:
        own.error, shortfall = math.nan, 0.0
    elif not state.progress.projecting:
        before = state.intervals.state.error if math.isnan(own.error) else own.error
        share = 1 / min(own.labels + 1, intervals.SERIES_MEMORY)
        own.error = before + share * (min(abs(miss), LARGEST_INPUT) - before)
    own.projected += held.projected
    if series.remember(table, index, held.step, held.label, shortfall):
        for column in range(FOLLOWED):
            table.labelled[index, column] = inputs[column] if inputs[column] != trees.ABSENT else 0
