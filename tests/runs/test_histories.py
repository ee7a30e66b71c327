"""A table run through any history of mishaps predicts what an undisturbed run predicts."""

import csv
import shutil
import signal
import tempfile
from contextlib import nullcontext, suppress
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import aso_ray
from aso_ray import InputError
from aso_ray.core.errors import RunStopped
from aso_ray.store import checkpoints
from aso_ray.store.checkpoints import saved_samples
from aso_ray.store.predictions import PredictionLog
from aso_ray.streams.tables.formats import text
from tests.support import train

HEADER = "x,shop,junk,label\n"
KEEPING = "predictions=true", "checkpoint.every_steps=7"
READING = "data.missing_markers=-200", "data.ignore=junk"


class Killed(BaseException):
    """Like SIGKILL, it lets nothing be saved. The test of a feed's kill sends the real one."""


def kill():
    raise Killed


def stop():
    signal.raise_signal(signal.SIGTERM)


def after_calls(owner, name, calls, mishap):
    original, made = getattr(owner, name), count(1)

    def patched(*arguments):
        original(*arguments)
        if next(made) == calls:
            mishap()

    return patch.object(owner, name, patched)


def predictions(run):
    with (run / "predictions.csv").open() as file:
        return [(it["prediction"], it["probability"], it["label"]) for it in csv.DictReader(file)]


class History(RuleBasedStateMachine):
    """`inherited` has the rows that each of the run's ancestors had saved when the next was
    started, and `rows` the good ones of its own table."""

    def __init__(self):
        super().__init__()
        self.root, self.names = Path(tempfile.mkdtemp()), count()
        self.random = np.random.default_rng(0)
        self.blocks = patch.object(text, "CHUNK_BYTES", 500)
        self.blocks.start()

    def teardown(self):
        self.blocks.stop()
        shutil.rmtree(self.root)

    def new_path(self):
        return self.root / str(next(self.names))

    def start(self, inherited, parent, *overrides):
        self.inherited, self.parent, self.rows = inherited, parent, []
        self.table, self.run, self.saved = self.new_path(), self.new_path(), 0
        self.bad_rows, self.first_bad, self.skipping = 0, None, False
        self.table.write_text(HEADER)
        self.append_rows(30)
        self.command = [*self.model, *KEEPING, *overrides]

    def go_on(self, mishap=None):
        """Returns the summary, unless the run was cut short."""
        overrides = [*self.command, f"data.path={self.table}"]
        overrides.append(f"data.bad_rows={'skip' if self.skipping else 'stop'}")
        with mishap or nullcontext(), suppress(Killed, RunStopped):
            try:
                return train("table", self.run, *overrides, resume=True)
            except InputError as error:
                assert self.first_bad is not None and not self.skipping, error
                assert saved_samples(self.run / "checkpoints") == self.first_bad
        return None

    @initialize(model=st.sampled_from(["stack", "odl"]), delay=st.sampled_from([0, 3]))
    def first_run(self, model, delay):
        self.model = f"model.name={model}", f"labels.delay={delay}"
        self.start([], None, *READING)

    @rule(rows=st.integers(1, 40))
    def append_rows(self, rows):
        with self.table.open("a") as file:
            for x in self.random.normal(size=rows):
                shop = self.random.integers(2 + sum(map(len, [*self.inherited, self.rows])) // 8)
                label = "up" if x + (-1) ** shop > 0 else "down"
                self.rows.append(f"{-200 if x > 1.5 else round(x, 3)},s{shop},{label},{label}\n")
                file.write(self.rows[-1])

    @rule(line=st.sampled_from(["oops,new shop,,sideways\n", "1,s0\n", "1,s0,,up,2\n"]))
    def append_a_bad_row(self, line):
        with self.table.open("a") as file:
            file.write(line)
        self.bad_rows += 1
        self.first_bad = len(self.rows) if self.first_bad is None else self.first_bad

    @rule(mishap=st.sampled_from([stop, kill]), calls=st.integers(1, 12))
    def interrupt(self, mishap, calls):
        self.go_on(after_calls(PredictionLog, "write", calls, mishap))
        if mishap is stop:
            assert saved_samples(self.run / "checkpoints") == len(predictions(self.run))

    @rule(calls=st.integers(1, 4))
    def kill_in_a_checkpoint(self, calls):
        self.go_on(after_calls(checkpoints, "write_archive", calls, kill))

    @rule(skip=st.booleans())
    def resume(self, skip):
        self.skipping |= skip
        if (summary := self.go_on()) is None:
            return
        start = READING
        for rows in *self.inherited, self.rows:
            table, undisturbed = self.new_path(), self.new_path()
            table.write_text("".join([HEADER, *rows]))
            settings = f"data.path={table}", *self.model, *start, KEEPING[0]
            expected, start = train("table", undisturbed, *settings), [f"from_path={undisturbed}"]
        assert summary["samples"] == len(self.rows)
        assert predictions(self.run) == predictions(undisturbed)
        assert summary["weights_sha256"] == expected["weights_sha256"]
        assert summary.get("malformed_rows", 0) == self.bad_rows

    @precondition(lambda self: self.saved)
    @rule()
    def start_a_child(self):
        parent = self.run, self.table
        self.start([*self.inherited, self.rows[: self.saved]], parent, f"from_path={self.run}")
        self.go_on(after_calls(PredictionLog, "write", 1, kill))

    @precondition(lambda self: self.parent)
    @rule()
    def let_the_parent_meet_new_categories(self):
        run, table = self.parent
        with table.open("a") as file:
            file.writelines(f"1,other{next(self.names)},,up\n" for _ in range(5))
        aso_ray.resume(run, [f"data.path={table}", "data.bad_rows=skip"])

    @precondition(lambda self: self.parent)
    @rule()
    def delete_the_parent(self):
        shutil.rmtree(self.parent[0])
        self.parent = None

    @rule()
    def move_the_folder_and_the_table(self):
        self.table = self.table.rename(self.new_path())
        if self.run.exists():
            self.run = self.run.rename(self.new_path())

    @invariant()
    def no_saved_row_is_lost(self):
        before, self.saved = self.saved, saved_samples(self.run / "checkpoints")
        assert before <= self.saved <= len(self.rows)
        assert not self.saved or len(predictions(self.run)) >= self.saved


def test_a_history_with_every_mishap():
    """Random ones seldom get as far as a grandchild."""
    history = History()
    history.first_run("stack", 3)
    for _ in range(3):
        history.interrupt(kill, 5)
        history.resume(skip=True)
        history.append_a_bad_row("1,s0\n")
        history.resume(skip=True)
        history.append_rows(25)
        history.kill_in_a_checkpoint(2)
        history.move_the_folder_and_the_table()
        history.interrupt(stop, 2)
        history.no_saved_row_is_lost()
        history.start_a_child()
        history.let_the_parent_meet_new_categories()
        history.delete_the_parent()
    history.resume(skip=False)
    history.teardown()


TestHistories = History.TestCase
TestHistories.settings = settings(max_examples=50, stateful_step_count=25, phases=[Phase.generate])
