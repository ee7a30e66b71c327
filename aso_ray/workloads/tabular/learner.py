"""What the learners of all tabular models share: the pipeline, late labels, growth and saving."""

import copy
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Chain, Floats, Ints, Updates
from aso_ray.kernels.args import KernelArgs, as_kernel_input
from aso_ray.kernels.compiled import record
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular.arrays import by_field, fill, leaves, prefixed, restore, unprefixed
from aso_ray.workloads.tabular.config import LabelsConfig
from aso_ray.workloads.tabular.forecast.forecaster import Forecaster
from aso_ray.workloads.tabular.format1 import migrated
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore
from aso_ray.workloads.tabular.pipeline.late_labels import ByClock, FixedDelay, MatchById, Schedule
from aso_ray.workloads.tabular.pipeline.loop import Progress, Steps
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, empty_pipeline
from aso_ray.workloads.tabular.pipeline.scores import clear_scores, score_gauges, score_summary
from aso_ray.workloads.tabular.pipeline.target import TABLE
from aso_ray.workloads.tabular.pipeline.time_order import TimeOrder

GROWTH = 2


class Problem(NamedTuple):
    """What a learner must know of its table before the first row."""

    regression: bool = False
    absent_is_zero: bool = False
    has_ids: bool = False
    labels: LabelsConfig = LabelsConfig()
    seed: int = 0
    forecast: bool = False
    quantiles: tuple[float, ...] = ()


class Predictions(NamedTuple):
    values: Floats
    """Each row's class index or number. NaN for a record that only brings a label, and for a
    classifier that knows no class yet."""
    probabilities: Floats
    """A column for each class, zero where it was not yet known. A regression has no columns."""
    quantiles: Floats
    """Of a forecaster: the interval's two ends, and then the quantiles that were asked for."""


class TableLearner(Learner):
    """After `ingest` or `follow`, `predictions` has what was said of each row as it came."""

    capacity = Capacity()
    """A model may start with more."""
    run: Callable[..., Progress]
    """The model's `run_block`, of the KernelArgs of Records and Steps, a row and an index."""
    predict_all: Callable[..., None]
    """Its `predict_block`, of the KernelArgs of Records and of an ExampleStore with one place."""

    def __init__(self, problem: Problem, setup: LearnerSetup) -> None:
        self.problem, self.setup = problem, setup
        self.labels, self._order = _scheduler(problem), TimeOrder()
        forecasts = problem.regression and problem.forecast
        self.forecaster = Forecaster(problem.quantiles, problem.seed) if forecasts else None
        self._allocate(self.capacity)
        self._latest = self.records_of(Rows.empty(), np.empty(0, np.int64))

    def predictions(self) -> Predictions:
        return self._predictions_in(self._latest)

    def follow(self, samples: Rows, chain: Chain) -> Floats:
        self._order.check(samples.times)
        self._latest = self.records_of(samples, chain.store, self.labels.schedule(samples))
        steps = packed_steps(chain.updates, chain.arrived)
        row, index = self.proceed(KernelArgs(self._latest), steps, 0, 0)
        while row < len(samples):
            row, index = self.proceed(KernelArgs(self._latest), steps, row, index)
        return steps.value.losses

    def proceed(
        self, records: KernelArgs[Records], steps: KernelArgs[Steps], row: int, index: int
    ) -> tuple[int, int]:
        """Returns the record and the update to go on from. Short of the end, it has grown."""
        end, index, need = self.run(records, steps, row, index)
        if self.forecaster:
            self.forecaster.follow(records, row, end)
        if end < len(records.value.labels):
            self._grow(Capacity(*need))
        return end, index

    def ingest(self, samples: Rows, store: Ints) -> None:
        self.follow(samples, Chain.without_steps(store))

    def predict(self, rows: Rows) -> Predictions:
        """What `ingest` would say of each row if it came next. Reads no label, changes nothing."""
        records = self.records_of(rows, np.full(len(rows), NO_SLOT))
        spare = ExampleStore.empty(1, self.width_for(rows.sizes.max(initial=0)))
        self.fill_in(KernelArgs(records), KernelArgs(spare))
        return self._predictions_in(records)

    def fill_in(self, records: KernelArgs[Records], spare: KernelArgs[ExampleStore]) -> None:
        """The predictions of `predict`, in records that the caller has made."""
        self.predict_all(records, spare)
        if self.forecaster:
            self.forecaster.predict(records)

    def predictor(self, together: bool = False) -> Callable[[Rows], Predictions]:
        """For blocks of rows that follow one another. Where a forecaster knows their places in
        time, a twin takes them in, with its own predictions for labels; or with none, where rows
        are learned as they waited `together`."""
        if not (self.forecaster and self.forecaster.follows_time):
            return self.predict
        twin = copy.copy(self)
        twin.labels, twin._order = _scheduler(self.problem), TimeOrder()
        twin.forecaster = Forecaster(self.problem.quantiles, self.problem.seed)
        twin.load_state(self.state())
        twin.pipeline.table.simultaneous, twin.pipeline.table.projecting = together, not together
        if not together:
            twin.forecaster.project()

        def predict(rows: Rows) -> Predictions:
            labels = np.full(len(rows), np.nan if together else 0.0)
            unknown = replace(rows, labels=labels, ids=None, weights=None)
            twin.ingest(unknown, np.full(len(rows), NO_SLOT))
            return twin.predictions()

        return predict

    def gauges(self) -> dict[str, float]:
        gauges = score_gauges(self.pipeline.scores)
        return gauges | self.forecaster.gauges() if self.forecaster else gauges

    def summary(self) -> dict[str, Any]:
        summary = score_summary(self.pipeline.scores, self.problem.regression)
        summary |= self.forecaster.summary() if self.forecaster else {}
        return summary | self.labels.counts() | self._order.counts()

    def chances(self) -> Ints:
        """`Scores.chances`, of the classes that have come."""
        scores = self.pipeline.scores
        return scores.chances[: 1 + np.flatnonzero(scores.scored).max(initial=-1)]

    def state(self) -> Arrays:
        sizes = {name: np.array([size]) for name, size in self.capacity._asdict().items()}
        return (
            {name: array.copy() for name, array in by_field(self._arrays()).items()}
            | prefixed("labels.", self.labels.state())
            | prefixed("capacity.", sizes)
            | prefixed("order.", self._order.state())
            | prefixed("forecaster.", self.forecaster.state() if self.forecaster else {})
        )

    def load_state(self, state: Arrays) -> None:
        state = migrated(state)
        sizes = unprefixed("capacity.", state)
        self._allocate(Capacity(**{name: size.item() for name, size in sizes.items()}))
        arrays, others = self._arrays(), ("capacity.", "labels.", "order.", "forecaster.")
        restore(arrays, {name: state[name] for name in state if not name.startswith(others)})
        self._take_over(arrays)  # Those of a GPU are copies.
        self.labels.load_state(unprefixed("labels.", state))
        self._order.load_state(unprefixed("order.", state))
        if self.forecaster:
            self.forecaster.load_state(unprefixed("forecaster.", state))

    def continue_from(self, state: Arrays) -> None:
        """The model, its baselines and its pending rows go on; the scores start afresh."""
        self.load_state(state)
        clear_scores(self.pipeline.scores)
        self.labels.clear_counts()
        self._order.late_rows = 0
        if self.forecaster:
            self.forecaster.clear_scores()

    def read_slots(self, slots: Ints) -> Arrays:
        return {name: array[slots] for name, array in self.pipeline.slots._asdict().items()}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        for name, saved in contents.items():
            # Slots that were read before the widest row came are narrower.
            getattr(self.pipeline.slots, name)[(slots, *map(slice, saved.shape[1:]))] = saved

    def width_for(self, features: int) -> int:
        """Room for the inputs that a row of so many features can make."""
        return max(features, 1)

    def _allocate(self, capacity: Capacity) -> None:
        """Start afresh with that capacity. A model extends this with its own arrays."""
        regression, absent_is_zero = self.problem.regression, self.problem.absent_is_zero
        table = record(TABLE, regression=regression, absent_is_zero=absent_is_zero)
        self.capacity, self.pipeline = capacity, empty_pipeline(table, capacity, self.setup.slots)

    def _arrays(self) -> Arrays:
        """All the state but the slots: live views, where it is in NumPy. A model extends this."""
        self.pipeline.features[-1] = 0  # The spare statistics must not pass for a new feature's.
        return dict(leaves("pipeline", self.pipeline, skip=["slots"]))

    def _take_over(self, arrays: Arrays) -> None:
        """Copy in the `_arrays` of a learner whose capacity is the same or smaller."""
        fill(self._arrays(), arrays)

    def _grow(self, need: Capacity) -> None:
        sizes = zip(self.capacity, need, strict=True)
        capacity = Capacity(*(old if new <= old else max(new, GROWTH * old) for old, new in sizes))
        if capacity == self.capacity:
            return
        arrays, slots = self._arrays(), self.pipeline.slots
        extra = capacity.outputs - self.capacity.outputs
        self._allocate(capacity)
        self._take_over(arrays)
        fill(self.pipeline.slots._asdict(), slots._asdict())
        if extra:
            wider = np.pad(self._latest.probabilities, ((0, 0), (0, extra)))
            self._latest = self._latest._replace(probabilities=wider)

    def records_of(self, rows: Rows, store: Ints, schedule: Schedule | None = None) -> Records:
        """Only prediction can do without a schedule."""
        count, levels = len(rows), len(self.forecaster.levels) if self.forecaster else 0
        return Records(
            as_kernel_input(rows.first_entry),
            as_kernel_input(rows.features),
            as_kernel_input(rows.values.astype(np.float64, copy=False)),
            as_kernel_input(rows.labels),
            schedule or Schedule(store, store, store),
            as_kernel_input(store),
            guesses=np.full(count, np.nan),
            probabilities=np.zeros((count, self.capacity.outputs)),
            weights=np.ones(count) if rows.weights is None else rows.weights.copy(),
            times=np.full(count, np.nan) if rows.times is None else as_kernel_input(rows.times),
            keys=np.zeros(count, np.int64) if rows.keys is None else as_kernel_input(rows.keys),
            quantiles=np.full((count, levels), np.nan),
        )

    def _predictions_in(self, records: Records) -> Predictions:
        classes = 0 if self.problem.regression else self.pipeline.table.outputs
        return Predictions(records.guesses, records.probabilities[:, :classes], records.quantiles)


def _scheduler(problem: Problem) -> FixedDelay | MatchById:
    labels = problem.labels
    if labels.horizon is not None:
        return ByClock(labels.horizon, labels.max_waiting, labels.correctable)
    if problem.has_ids:
        return MatchById(int(labels.delay), labels.max_waiting, labels.correctable)
    return FixedDelay(int(labels.delay))


def packed_steps(updates: Updates, arrived: Ints) -> KernelArgs[Steps]:
    updates = Updates(*map(as_kernel_input, updates))
    return KernelArgs(Steps(updates, as_kernel_input(arrived), np.empty(len(arrived))))
