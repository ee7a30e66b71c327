"""What the learners of all tabular models share: the pipeline, late labels, growth and saving."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Chain, Floats, Ints, Updates
from aso_ray.kernels.args import KernelArgs, as_kernel_input
from aso_ray.kernels.compiled import record
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular.arrays import by_field, fill, leaves, prefixed, restore, unprefixed
from aso_ray.workloads.tabular.config import LabelsConfig
from aso_ray.workloads.tabular.format1 import migrated
from aso_ray.workloads.tabular.pipeline.examples import ExampleStore
from aso_ray.workloads.tabular.pipeline.late_labels import FixedDelay, MatchById, Schedule
from aso_ray.workloads.tabular.pipeline.loop import Progress, Steps
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, empty_pipeline
from aso_ray.workloads.tabular.pipeline.scores import clear_scores, score_gauges, score_summary
from aso_ray.workloads.tabular.pipeline.target import TABLE

GROWTH = 2


class Problem(NamedTuple):
    """What a learner must know of its table before the first row."""

    regression: bool = False
    absent_is_zero: bool = False
    has_ids: bool = False
    labels: LabelsConfig = LabelsConfig()
    seed: int = 0


class Predictions(NamedTuple):
    values: Floats
    """Each row's class index or number. NaN for a record that only brings a label, and for a
    classifier that knows no class yet."""
    probabilities: Floats
    """A column for each class, zero where it was not yet known. A regression has no columns."""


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
        delay, most = problem.labels.delay, problem.labels.max_waiting
        self.labels = MatchById(delay, most) if problem.has_ids else FixedDelay(delay)
        self._allocate(self.capacity)
        self._latest = self.records_of(Rows.empty(), np.empty(0, np.int64))

    def predictions(self) -> Predictions:
        return self._predictions_in(self._latest)

    def follow(self, samples: Rows, chain: Chain) -> Floats:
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
        row, index, need = self.run(records, steps, row, index)
        if row < len(records.value.labels):
            self._grow(Capacity(*need))
        return row, index

    def ingest(self, samples: Rows, store: Ints) -> None:
        self.follow(samples, Chain.without_steps(store))

    def predict(self, rows: Rows) -> Predictions:
        """What `ingest` would say of each row if it came next. Reads no label, changes nothing."""
        records = self.records_of(rows, np.full(len(rows), NO_SLOT))
        spare = ExampleStore.empty(1, self.width_for(rows.sizes.max(initial=0)))
        self.predict_all(KernelArgs(records), KernelArgs(spare))
        return self._predictions_in(records)

    def gauges(self) -> dict[str, float]:
        return score_gauges(self.pipeline.scores)

    def summary(self) -> dict[str, Any]:
        return score_summary(self.pipeline.scores, self.problem.regression) | self.labels.counts()

    def state(self) -> Arrays:
        sizes = {name: np.array([size]) for name, size in self.capacity._asdict().items()}
        return (
            {name: array.copy() for name, array in by_field(self._arrays()).items()}
            | prefixed("labels.", self.labels.state())
            | prefixed("capacity.", sizes)
        )

    def load_state(self, state: Arrays) -> None:
        state = migrated(state)
        sizes = unprefixed("capacity.", state)
        self._allocate(Capacity(**{name: size.item() for name, size in sizes.items()}))
        arrays, others = self._arrays(), ("capacity.", "labels.")
        restore(arrays, {name: state[name] for name in state if not name.startswith(others)})
        self._take_over(arrays)  # Those of a GPU are copies.
        self.labels.load_state(unprefixed("labels.", state))

    def continue_from(self, state: Arrays) -> None:
        """The model, its baselines and its pending rows go on; the scores start afresh."""
        self.load_state(state)
        clear_scores(self.pipeline.scores)
        self.labels.clear_counts()

    def read_slots(self, slots: Ints) -> Arrays:
        return {name: array[slots] for name, array in self.pipeline.slots._asdict().items()}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        for name, array in self.pipeline.slots._asdict().items():
            # Slots that were read before the widest row came are narrower.
            array[(slots, *map(slice, contents[name].shape[1:]))] = contents[name]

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
        return Records(
            as_kernel_input(rows.first_entry),
            as_kernel_input(rows.features),
            as_kernel_input(rows.values.astype(np.float64, copy=False)),
            as_kernel_input(rows.labels),
            schedule or Schedule(store, store, store),
            as_kernel_input(store),
            guesses=np.full(len(rows), np.nan),
            probabilities=np.zeros((len(rows), self.capacity.outputs)),
        )

    def _predictions_in(self, records: Records) -> Predictions:
        classes = 0 if self.problem.regression else self.pipeline.table.outputs
        return Predictions(records.guesses, records.probabilities[:, :classes])


def packed_steps(updates: Updates, arrived: Ints) -> KernelArgs[Steps]:
    updates = Updates(*map(as_kernel_input, updates))
    return KernelArgs(Steps(updates, as_kernel_input(arrived), np.empty(len(arrived))))
