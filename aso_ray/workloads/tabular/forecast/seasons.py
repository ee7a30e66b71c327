"""The seasons of a table, in steps: those of the calendar, and those that its labels show."""

import numpy as np

from aso_ray.workloads.tabular.forecast.series import SeriesTable, keeps_time

SEASONS = 3
DAY = 86_400
SERIES_READ, LABELS_READ = 32, 2**15
FEWEST_CYCLES = 2.5
# A peak of the autocorrelation must rise this far above the dip before it, beyond its noise.
PROMINENCE, STANDARD_ERRORS = 0.03, 5
# And this far above zero and above the calendar's seasons.
LEAD = 0.1


def find_seasons(table: SeriesTable) -> list[int]:
    """The likeliest come first."""
    of_calendar = _calendar(table.clock.interval) if keeps_time(table.clock) else []
    return [*of_calendar, *_detected(table, of_calendar)][:SEASONS]


def _calendar(interval: float) -> list[int]:
    """A year of days or weeks has 52 weeks, so that weekdays match."""
    lengths = (7 * DAY, DAY) if interval < DAY else (7 * DAY, 364 * DAY)
    return [round(it / interval) for it in lengths if 2 <= it / interval <= 2**14]


def _detected(table: SeriesTable, of_calendar: list[int]) -> list[int]:
    """The highest peak, and the highest of those that divide it, or else that outdo its double."""
    correlation, pairs = _autocorrelation(table)
    lags = np.arange(2, len(correlation) - 1)
    here = correlation[lags]
    rise = here - np.minimum.accumulate(correlation)[lags]
    # Bartlett's formula, over the first fall: labels that move slowly have peaks by chance.
    falling = (
        correlation[: np.argmax(np.diff(correlation, append=np.inf) > 0)] if len(lags) else here
    )
    noise = np.sqrt((1 + falling @ falling) / (pairs[lags] + 1))
    explained = max((correlation[it] for it in of_calendar if it < len(correlation)), default=0)
    plain = (rise > PROMINENCE + STANDARD_ERRORS * noise) & (here > explained + LEAD)
    for period in of_calendar:
        plain &= np.abs(lags / period - np.round(lags / period).clip(1)) > 0.05
    peaks = lags[plain & (here > correlation[lags - 1]) & (here >= correlation[lags + 1])]
    if not len(peaks):
        return []
    # Multiples of a season are about as high as it, so the shorter has a slight lead.
    heights = correlation - 0.005 * np.log(np.arange(len(correlation)) + 1)
    best = int(peaks[heights[peaks].argmax()])
    others = peaks[(peaks < best) & (best % peaks == 0)]
    if not len(others) and 2 * best < len(heights):
        others = peaks[(peaks > 2.5 * best) & (heights[peaks] > heights[2 * best])]
    return [best, *others[np.argsort(-heights[others])[:1]].tolist()]


def _autocorrelation(table: SeriesTable) -> tuple[np.ndarray, np.ndarray]:
    """Pooled over the longest series, each without its trend; and how many pairs each lag has."""
    records, ring = table.records[: table.clock.series], table.cells.shape[1]
    chosen = np.argsort(-records["labels"], kind="stable")[:SERIES_READ]
    span = min(ring, table.clock.longest + 1, LABELS_READ // max(len(chosen), 1))
    steps = records["label_step"][chosen, None] - np.arange(span)
    cells = table.cells[chosen[:, None], steps & (ring - 1)]
    known = cells["step"] == steps
    scores = np.zeros(known.shape)
    for row, (labels, there) in enumerate(zip(cells["label"], known, strict=True)):
        if len(ages := np.flatnonzero(there)) > 3:
            rest, centred = labels[ages] - labels[ages].mean(), ages - ages.mean()
            rest -= centred * (centred @ rest) / (centred @ centred)
            scores[row, ages] = np.clip(rest / (rest.std() + 1e-300), -3, 3)
    sums, pairs = (
        np.fft.irfft((np.abs(np.fft.rfft(each, 2 * span)) ** 2).sum(axis=0), 2 * span)
        for each in (scores, known)
    )
    longest = int(span / FEWEST_CYCLES)
    return sums[:longest] / np.maximum(pairs[:longest], 1), pairs[:longest].clip(0)
