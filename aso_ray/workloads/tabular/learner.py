"""What the learners of all tabular models share: the desk, late labels, growth and saving."""

from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Chain, Floats, Ints, Updates
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular.arrays import (
    as_kernel_input,
    by_field,
    fill,
    leaves,
    prefixed,
    restore,
    unprefixed,
)
from aso_ray.workloads.tabular.config import LabelsConfig
from aso_ray.workloads.tabular.format1 import migrated
from aso_ray.workloads.tabular.pipeline.examples import Shelf, empty_shelf
from aso_ray.workloads.tabular.pipeline.late_labels import NO_SEAT, FixedDelay, MatchById, Schedule
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity, Records, empty_desk
from aso_ray.workloads.tabular.pipeline.scores import clear_scores, tally_gauges, tally_summary

GROWTH = 2
NO_STEPS = np.empty(0, np.int64)
NO_UPDATES = Updates.plain(NO_STEPS.reshape(0, 1), NO_STEPS)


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

    def __init__(self, problem: Problem, setup: LearnerSetup) -> None:
        self.problem, self.setup = problem, setup
        delay, most = problem.labels.delay, problem.labels.max_waiting
        self.labels = MatchById(delay, most) if problem.has_ids else FixedDelay(delay)
        self._allocate(Capacity())
        self._latest = self._unseated(Rows.empty())

    def __getstate__(self) -> tuple[Arrays, Arrays]:
        """A copy is built anew and then filled, since its arrays must be views of each other."""
        return self.state(), self.read_slots(np.arange(self.setup.slots))

    def __setstate__(self, saved: tuple[Arrays, Arrays]) -> None:
        self.load_state(saved[0])
        self.write_slots(np.arange(self.setup.slots), saved[1])

    def predictions(self) -> Predictions:
        return self._predictions_in(self._latest)

    @abstractmethod
    def follow(self, samples: Rows, chain: Chain) -> Floats:
        """Calls `_receive` once, so that `predictions` covers the whole block."""

    def ingest(self, samples: Rows, store: Ints) -> None:
        self.follow(samples, Chain(store, NO_UPDATES, NO_STEPS, NO_STEPS))

    def predict(self, rows: Rows) -> Predictions:
        """What `ingest` would say of each row if it came next. Reads no label, changes nothing."""
        records = self._unseated(rows)
        self._predict_all(records, empty_shelf(1, self.width_for(rows.sizes.max(initial=0))))
        return self._predictions_in(records)

    def gauges(self) -> dict[str, float]:
        return tally_gauges(self.desk.tally)

    def summary(self) -> dict[str, Any]:
        return tally_summary(self.desk.tally, self.problem.regression) | self.labels.counts()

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
        """The model, its baselines and its waiting rows go on; the scores start afresh."""
        self.load_state(state)
        clear_scores(self.desk.tally)
        self.labels.clear_counts()

    def read_slots(self, slots: Ints) -> Arrays:
        return {name: array[slots] for name, array in self.desk.slots._asdict().items()}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        for name, array in self.desk.slots._asdict().items():
            # Slots that were read before the widest row came are narrower.
            array[(slots, *map(slice, contents[name].shape[1:]))] = contents[name]

    @abstractmethod
    def _predict_all(self, records: Records, shelf: Shelf) -> None:
        """Predict each record without learning, using the one place of `shelf`."""

    def width_for(self, features: int) -> int:
        """The most inputs that a row of so many features can make."""
        return features

    def _allocate(self, capacity: Capacity) -> None:
        """Start afresh with that capacity. A model extends this with its own arrays."""
        problem, self.capacity = self.problem, capacity
        self.desk = empty_desk(
            capacity, self.setup.slots, problem.regression, problem.absent_is_zero
        )

    def _arrays(self) -> Arrays:
        """All the state but the slots: live views, where it is in NumPy. A model extends this."""
        self.desk.features[-1] = 0  # The spare statistics must not pass for a new feature's.
        return dict(leaves("desk", self.desk, skip="slots"))

    def _take_over(self, arrays: Arrays) -> None:
        """Copy in the `_arrays` of a learner whose capacity is the same or smaller."""
        fill(self._arrays(), arrays)

    def _grow(self, need: Capacity) -> None:
        sizes = zip(self.capacity, need, strict=True)
        capacity = Capacity(*(old if new <= old else max(new, GROWTH * old) for old, new in sizes))
        if capacity == self.capacity:
            return
        arrays, slots = self._arrays(), self.desk.slots
        extra = capacity.outputs - self.capacity.outputs
        self._allocate(capacity)
        self._take_over(arrays)
        fill(self.desk.slots._asdict(), slots._asdict())
        if extra:
            wider = np.pad(self._latest.probabilities, ((0, 0), (0, extra)))
            self._latest = self._latest._replace(probabilities=wider)

    def _receive(self, rows: Rows, store: Ints) -> None:
        self._latest = self.records_of(rows, self.labels.schedule(rows), store)

    def _unseated(self, rows: Rows) -> Records:
        nowhere = np.full(len(rows), NO_SEAT)
        return self.records_of(
            rows, Schedule(nowhere, nowhere, nowhere), np.full(len(rows), NO_SLOT)
        )

    def records_of(self, rows: Rows, schedule: Schedule, store: Ints) -> Records:
        return Records(
            as_kernel_input(rows.first_entry),
            as_kernel_input(rows.features),
            as_kernel_input(rows.values.astype(np.float64, copy=False)),
            as_kernel_input(rows.labels),
            schedule,
            as_kernel_input(store),
            guesses=np.full(len(rows), np.nan),
            probabilities=np.zeros((len(rows), self.capacity.outputs)),
        )

    def _predictions_in(self, records: Records) -> Predictions:
        classes = 0 if self.problem.regression else self.desk.task.outputs
        return Predictions(records.guesses, records.probabilities[:, :classes])
