"""Simple forecasts of a series, each in the label's own unit, for a blend to choose among."""

import math

from aso_ray.core.plan import Floats, Ints
from aso_ray.kernels.compiled import inlined
from aso_ray.workloads.tabular.forecast.seasons import SEASONS
from aso_ray.workloads.tabular.forecast.series import LAGS, SeriesTable, cell_at

MODEL, LAST, LEVEL = 0, 1, 2 + LAGS
PLAIN, PER_SEASON = 1 + LAGS + 6, 7
CANDIDATES = PLAIN + SEASONS * PER_SEASON
CYCLES, LEVEL_STEPS, LARGEST_RATIO = 5, 8, 3.0


@inlined
def propose(
    table: SeriesTable, index: int, step: int, periods: Ints, signed: bool, out: Floats
) -> None:
    """`out[MODEL]` holds the model's prediction. A period of 0 is no season."""
    series, model = table.records[index], out[MODEL]
    for lag in range(LAGS):
        out[LAST + lag] = table.latest[index, lag]
    levels = series.fast, series.slow, series.median
    misses = series.last_miss, series.fast_miss, series.slow_miss
    for place in range(3):
        out[LAST + LAGS + place], out[PLAIN - 3 + place] = levels[place], model + misses[place]
    for season, period in enumerate(periods):
        if period:
            first = PLAIN + season * PER_SEASON
            _seasonal(table, index, step, period, signed, model, out[first : first + PER_SEASON])


@inlined
def _seasonal(
    table: SeriesTable, index: int, step: int, period: int, signed: bool, model: float, out: Floats
) -> None:
    """The label a season ago and its usual value there, as they were and moved to today's level;
    and the model's prediction with its misses there."""
    series, last = table.records[index], table.latest[index, 0]
    back = period * max(-((series.label_step - step) // period), 1)
    label, usual, miss, usual_miss = _at_this_point(table, index, step - back, period)
    then, usual_then, _, _ = _at_this_point(table, index, series.label_step - back, period)
    level, level_then, count = 0.0, 0.0, 0
    for earlier in range(series.label_step - LEVEL_STEPS + 1, series.label_step + 1):
        new, old = cell_at(table, index, earlier), cell_at(table, index, earlier - back)
        if new.step == earlier and old.step == earlier - back:
            level, level_then, count = level + new.label, level_then + old.label, count + 1
    if math.isnan(label):
        out[0], out[1], out[2], out[3], out[4] = last, series.fast, last, last, series.fast
    else:
        slack = math.nan if signed else 0.1 * series.deviation + 1e-300
        out[0], out[1] = label, usual
        out[2], out[3] = _moved(label, then, last, slack), _moved(usual, usual_then, last, slack)
        out[4] = _moved(label, level_then / count, level / count, slack)
    out[5], out[6] = model + miss, model + usual_miss


@inlined
def _at_this_point(
    table: SeriesTable, index: int, step: int, period: int
) -> tuple[float, float, float, float]:
    """The newest label and the trimmed mean over some cycles, NaN for none; the same of misses."""
    newest, total, low, high, count = math.nan, 0.0, math.inf, -math.inf, 0
    miss, misses, least, most = 0.0, 0.0, math.inf, -math.inf
    for earlier in range(step, step - CYCLES * period, -period):
        cell = cell_at(table, index, earlier)
        if cell.step == earlier:
            if not count:
                newest, miss = cell.label, cell.miss
            total, low, high = total + cell.label, min(low, cell.label), max(high, cell.label)
            misses, least, most = misses + cell.miss, min(least, cell.miss), max(most, cell.miss)
            count += 1
    if count > 2:
        total, misses, count = total - low - high, misses - least - most, count - 2
    return newest, total / count, miss, misses / max(count, 1)


@inlined
def _moved(value: float, then: float, now: float, slack: float) -> float:
    """As the level has moved: by its ratio, or without a `slack` by its difference."""
    if math.isnan(then):
        return value
    if math.isnan(slack):
        return value + now - then
    return value * min(max((now + slack) / (then + slack), 1 / LARGEST_RATIO), LARGEST_RATIO)
