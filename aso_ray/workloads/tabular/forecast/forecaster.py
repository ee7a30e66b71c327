"""The forecaster's state: it grows, is reviewed now and then, and is saved."""

import sys
from typing import Any

import numpy as np

from aso_ray.core.plan import Arrays
from aso_ray.kernels.args import KernelArgs
from aso_ray.kernels.compiled import record
from aso_ray.workloads.tabular.arrays import by_field, leaves, restore
from aso_ray.workloads.tabular.forecast import blend, intervals, loop, series, trees
from aso_ray.workloads.tabular.forecast.candidates import CANDIDATES, PER_SEASON, PLAIN
from aso_ray.workloads.tabular.forecast.seasons import SEASONS, find_seasons
from aso_ray.workloads.tabular.pipeline import scores
from aso_ray.workloads.tabular.pipeline.moments import MOMENTS
from aso_ray.workloads.tabular.pipeline.pipeline import Records

# A review looks for seasons and refits the trees. The next is due after this share more labels.
REVIEW_GROWTH, SHORTEST_REST, LONGEST_REST = 0.15, 16, 8192
RIVALS = {"last_label_mae": "series_last_mae", "mean_label_mae": "seasonal_mae"}


class Forecaster:
    """It goes over the records after the model has, and replaces its predictions."""

    def __init__(self, quantiles: tuple[float, ...], seed: int) -> None:
        self.levels, self._seed = np.array([intervals.LOWER, intervals.UPPER, *quantiles]), seed
        self._allocate((1, series.SHORTEST_RING), pending=2, stored=SHORTEST_REST)

    def follow(self, records: KernelArgs[Records], row: int, end: int) -> None:
        while (row := loop.follow(self._args, records, row, end)) < end:
            schedule = records.value.schedule
            self._attend(max(schedule.entered[row], schedule.released[row]))

    def predict(self, records: KernelArgs[Records]) -> None:
        loop.predict(self._args, records)

    @property
    def follows_time(self) -> bool:
        return bool(self._state.periods.any() or series.keeps_time(self._state.series.clock))

    def project(self) -> None:
        """From now on, go on from its own forecasts."""
        self._state.progress.projecting, self._state.progress.next_review = True, sys.maxsize

    def gauges(self) -> dict[str, float]:
        own, spread = scores.score_gauges(self._state.scores), self._state.intervals.state
        if not own:
            return {}
        return {
            "error/cumulative": own["error/cumulative"],
            "error/recent": own["error/recent"],
            "baseline/series_last": own["baseline/last_label"],
            "baseline/seasonal": own["baseline/majority"],
            "forecast/trust_in_trees": float(trees.trust(self._state.boosting.state)),
        } | ({"quality/coverage": spread.covered / spread.intervals} if spread.intervals else {})

    def summary(self) -> dict[str, Any]:
        state, spread = self._state, self._state.intervals.state
        own = scores.score_summary(state.scores, regression=True)
        summary = {RIVALS.get(name, name): value for name, value in own.items()}
        if spread.intervals:
            summary["coverage"] = float(spread.covered / spread.intervals)
            summary["interval_score"] = float(spread.penalty / spread.intervals)
        if not state.periods.any():
            del summary["seasonal_mae"]
        seasons = sorted(state.periods[state.periods > 0].tolist())
        return summary | {"series": int(state.series.clock.series), "seasons": seasons}

    def clear_scores(self) -> None:
        scores.clear_scores(self._state.scores)
        spread = self._state.intervals.state
        spread.covered = spread.intervals = spread.penalty = 0

    def state(self) -> Arrays:
        for spare in self._state.held, self._state.inputs, self._state.guesses:
            spare[-1] = 0
        return {name: array.copy() for name, array in by_field(self._arrays()).items()}

    def load_state(self, state: Arrays) -> None:
        count, ring = state["state.series.cells.step"].shape
        pending, stored = len(state["state.inputs"]), len(state["state.boosting.misses"])
        self._allocate((count, ring), pending, stored)
        restore(self._arrays(), state)

    def _arrays(self) -> Arrays:
        return dict(leaves("state", self._state, skip=["candidates", "places_of_levels", "gain"]))

    def _allocate(self, shape: tuple[int, int], pending: int, stored: int) -> None:
        self._bind(
            loop.Forecasting(
                record(loop.PROGRESS, next_review=SHORTEST_REST),
                record(MOMENTS),
                series.empty_series(*shape),
                np.zeros(SEASONS, np.int64),
                blend.first_blend(PLAIN),
                trees.empty_boosting(stored, loop.WIDTH),
                intervals.first_intervals(),
                np.zeros(pending, loop.HELD),
                np.zeros((pending, loop.WIDTH), np.float32),
                np.zeros(pending, scores.GUESS),
                scores.empty_scores(1, regression=True),
                np.zeros(CANDIDATES),
                intervals.places_of(self.levels),
            )
        )

    def _bind(self, state: loop.Forecasting) -> None:
        self._state, self._args = state, KernelArgs(state)

    def _attend(self, pending_index: int) -> None:
        state = self._state
        if state.progress.restarted:
            state = _started_afresh(state)
        if series.wanted_shape(state.series) != state.series.cells.shape:
            state = state._replace(series=series.reshaped(state.series))
        if pending_index >= len(state.held) - 1:
            by_row = state.held, state.inputs, state.guesses
            held, inputs, guesses = (_longer(array, pending_index) for array in by_row)
            state = state._replace(held=held, inputs=inputs, guesses=guesses)
        if state.progress.labels >= state.progress.next_review:
            state = self._reviewed(state)
        self._bind(state)

    def _reviewed(self, state: loop.Forecasting) -> loop.Forecasting:
        labels = int(state.progress.labels)
        rest = min(max(int(REVIEW_GROWTH * labels), SHORTEST_REST), LONGEST_REST)
        state.progress.next_review = labels + rest
        _adopt_seasons(state, find_seasons(state.series))
        trees.refit(state.boosting, np.random.default_rng([self._seed, labels]))
        return state._replace(boosting=trees.with_room(state.boosting, rest))


def _longer(array: np.ndarray, pending_index: int) -> np.ndarray:
    """The last place stays spare."""
    longer = np.zeros((2 * pending_index + 2, *array.shape[1:]), array.dtype)
    longer[: len(array) - 1] = array[:-1]
    return longer


def _adopt_seasons(state: loop.Forecasting, found: list[int]) -> None:
    """Those that stay come first, so that most keep their places, and with them their weights."""
    before = state.periods.tolist()
    found = sorted(found, key=lambda period: before.index(period) if period in before else SEASONS)
    state.periods[:] = [*found, *[0] * SEASONS][:SEASONS]
    for place in np.flatnonzero(state.periods != before):
        first = PLAIN + place * PER_SEASON
        blend.renew(state.blend, slice(first, first + PER_SEASON))
    state.blend.state.size = PLAIN + len(found) * PER_SEASON


def _started_afresh(state: loop.Forecasting) -> loop.Forecasting:
    """The labels have a new unit, so all that was learned from them goes. The scores stay."""
    state.series.records["labels"], state.series.cells["step"] = 0, series.NO_STEP
    state.periods[:] = 0
    progress = record(loop.PROGRESS, next_review=SHORTEST_REST, signed=state.progress.signed)
    fresh = intervals.first_intervals()
    for name in "covered", "intervals", "penalty":
        fresh.state[name] = state.intervals.state[name]
    boosting = trees.empty_boosting(SHORTEST_REST, loop.WIDTH)
    return state._replace(
        progress=progress, blend=blend.first_blend(PLAIN), boosting=boosting, intervals=fresh
    )
