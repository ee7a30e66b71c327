"""Each series' place in time and the labels that are known of it, in bounded memory.

A series counts steps of the clock's usual interval, so that a gap skips steps and a repeat stays
on one. Where the clock cannot tell the rows apart, each row is a step.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels.compiled import Record, fields, inlined, kernel, record
from aso_ray.kernels.randomness import derive

MOST_SERIES, MOST_CELLS, SHORTEST_RING, LONGEST_RING = 2**20, 2**23, 8, 2**16
NO_SERIES, NO_STEP = -1, -(2**31)
INDEX_ROOM, PROBES = 4, 16
LAGS, FOLLOWED = 4, 8
LONGEST_GAP = 10**5
# In labels, for the running means.
FAST, SLOW, FEATURE_MEMORY = 6, 50, 6

CLOCK = fields(
    series=np.int64,
    rows=np.int64,
    longest=np.int64,  # the most steps that any series has taken
    interval=np.float64,  # in seconds
    votes=np.int64,
    forward=np.int64,  # rows that came after the one before them in their series
    repeats=np.int64,
    backward=np.int64,
)
SERIES = fields(
    key=np.int64,
    last_row=np.int64,
    rows=np.int64,
    time=np.float64,
    step=np.int64,
    labels=np.int64,
    label_step=np.int64,
    projected=np.int64,  # how many of its latest labels are forecasts
    fast=np.float64,
    slow=np.float64,
    median=np.float64,
    deviation=np.float64,
    # By how much the model's own predictions fell short.
    last_miss=np.float32,
    fast_miss=np.float32,
    slow_miss=np.float32,
    error=np.float32,  # of the forecasts
)
CELL = fields(label=np.float64, miss=np.float32, step=np.int32)


class SeriesTable(NamedTuple):
    clock: Record
    places: NDArray[np.int32]
    """A hash table from keys to rows of the others."""
    records: np.ndarray
    latest: NDArray[np.float64]
    """Labels, newest first."""
    usual: NDArray[np.float32]
    """The recent means of the first features."""
    labelled: NDArray[np.float32]
    """Those features in the latest row whose label is known."""
    cells: np.ndarray
    """For each series a ring of steps, which shortens as the series multiply."""


def empty_series(count: int, ring: int) -> SeriesTable:
    cells = np.zeros((count, ring), CELL)
    cells["step"] = NO_STEP
    usual, labelled = np.zeros((2, count, FOLLOWED), np.float32)
    places = np.full(INDEX_ROOM * count, NO_SERIES, np.int32)
    records, latest = np.zeros(count, SERIES), np.zeros((count, LAGS))
    return SeriesTable(record(CLOCK), places, records, latest, usual, labelled, cells)


@inlined
def wanted_shape(table: SeriesTable) -> tuple[int, int]:
    """With room for one more series, and for all steps so far."""
    count, ring = table.cells.shape
    if table.clock.series == count < MOST_SERIES:
        count *= 2
    if table.clock.longest >= ring:
        ring *= 2
    return count, min(ring, LONGEST_RING, MOST_CELLS // count)


def reshaped(old: SeriesTable) -> SeriesTable:
    new = empty_series(*wanted_shape(old))._replace(clock=old.clock)
    for name in "records", "latest", "usual", "labelled":
        getattr(new, name)[: len(old.records)] = getattr(old, name)
    _move(old, new)
    return new


@kernel
def _move(old: SeriesTable, new: SeriesTable) -> None:
    for index in range(old.clock.series):
        new.places[_place_of(new, old.records[index].key)] = index
        for cell in old.cells[index]:
            if cell.step > cell_at(new, index, cell.step).step:
                new.cells[index, cell.step & (new.cells.shape[1] - 1)] = cell


@inlined
def _place_of(table: SeriesTable, key: int) -> int:
    """Where the key is or would go: failing a free place, that of the series idle for longest."""
    home, mask = derive(key, 0), len(table.places) - 1
    idlest = home & mask
    for probe in range(PROBES):
        place = (home + probe) & mask
        index = table.places[place]
        if index == NO_SERIES:
            return idlest if probe and table.clock.series == MOST_SERIES else place
        if table.records[index].key == key:
            return place
        if table.records[index].last_row < table.records[table.places[idlest]].last_row:
            idlest = place
    return idlest


@inlined
def find(table: SeriesTable, key: int) -> int:
    index = table.places[_place_of(table, key)]
    return index if index != NO_SERIES and table.records[index].key == key else NO_SERIES


@inlined
def admit(table: SeriesTable, key: int) -> int:
    """NO_SERIES if the table is full and the key has no neighbour to take the place of."""
    place = _place_of(table, key)
    if table.places[place] == NO_SERIES:
        if table.clock.series == MOST_SERIES:
            return NO_SERIES
        table.places[place] = table.clock.series
        table.clock.series += 1
    index = table.places[place]
    series = table.records[index]
    series.key, series.time, series.rows, series.step, series.labels = key, math.nan, 0, 0, 0
    series.projected = 0
    for cell in table.cells[index]:
        cell.step = NO_STEP
    return index


@inlined
def keeps_time(clock: Record) -> bool:
    return clock.forward > clock.repeats + 3 * clock.backward


@inlined
def step_at(table: SeriesTable, index: int, time: float) -> int:
    series, clock = table.records[index], table.clock
    gap = time - series.time
    if math.isnan(gap) or not keeps_time(clock):
        return series.step + 1
    return series.step + round(min(max(gap / clock.interval, -LONGEST_GAP), LONGEST_GAP))


@inlined
def arrive(table: SeriesTable, index: int, time: float) -> int:
    """Returns the row's step. The usual interval is the commonest, by Boyer and Moore's vote."""
    series, clock = table.records[index], table.clock
    gap = time - series.time
    clock.forward += gap > 0
    clock.repeats += gap == 0
    clock.backward += gap < 0
    if gap > 0:
        clock.interval = clock.interval if clock.votes else gap
        clock.votes += 1 if abs(gap - clock.interval) < 0.15 * clock.interval else -1
    series.step = step_at(table, index, time) % 2**31
    series.time, series.last_row, series.rows = time, clock.rows, series.rows + 1
    clock.longest = max(clock.longest, min(series.step, 4 * series.rows))
    return series.step


@inlined
def cell_at(table: SeriesTable, index: int, step: int) -> Record:
    """It is of that step only if its own `step` says so."""
    return table.cells[index, step & (table.cells.shape[1] - 1)]


@inlined
def remember(table: SeriesTable, index: int, step: int, label: float, miss: float) -> bool:
    """Returns whether it is the series' latest label."""
    series, latest, cell = table.records[index], table.latest[index], cell_at(table, index, step)
    cell.label, cell.miss, cell.step = label, miss, step
    if not series.labels:
        series.median, series.deviation, series.label_step = label, 0.0, step
        for lag in range(LAGS):
            latest[lag] = label
    series.labels += 1
    fast, slow = 1 / min(series.labels, FAST), 1 / min(series.labels, SLOW)
    series.fast += fast * (label - series.fast)
    series.slow += slow * (label - series.slow)
    series.fast_miss += fast * (miss - series.fast_miss)
    series.slow_miss += slow * (miss - series.slow_miss)
    gap = label - series.median
    series.deviation += max(slow, 0.05) * (abs(gap) - series.deviation)
    series.median += fast * min(max(gap, -series.deviation / 2), series.deviation / 2)
    # A label from beyond the series' present step had a wrong time, and must not block the rest.
    if step < series.label_step <= series.step:
        return False
    for lag in range(LAGS - 1 if step != series.label_step else 0, 0, -1):
        latest[lag] = latest[lag - 1]
    latest[0], series.label_step, series.last_miss = label, step, miss
    return True
