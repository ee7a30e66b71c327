"""Whatever ends a run, what it has learned and written is saved first."""

import errno
import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import aso_ray
from aso_ray import InputError, RunError
from aso_ray.store import archive
from aso_ray.store.checkpoints import saved_samples, saved_states
from tests.support import COMMAND, command, train, untimed, wait_for, write_table

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def feed(out, *overrides):
    start = ["run", "table", "data.path=-", "model.name=odl", *overrides, "--out", out]
    return subprocess.Popen([*COMMAND, *start], text=True, **PIPES)


def send(process, rows, header=True):
    """Returns once each row has its prediction."""
    print("x,label\n" * header + "1,a\n2,b\n" * (rows // 2), end="", file=process.stdin, flush=True)
    for _ in range(rows + header):
        process.stdout.readline()


def row_numbers(run):
    lines = (run / "predictions.csv").read_text().splitlines()[1:]
    return [int(line.partition(",")[0]) for line in lines]


def test_a_bad_row_saves_all_before_it_and_a_key_passes_over_it(tmp_path):
    lines = write_table(tmp_path / "clean.csv", 300).read_text().splitlines(keepends=True)
    (tmp_path / "bad.csv").write_text("".join([*lines[:201], "1,oops,3,yes\n", *lines[201:]]))
    clean = train("table", tmp_path / "clean", f"data.path={tmp_path}/clean.csv")
    run = tmp_path / "run"
    with pytest.raises(InputError, match=r"line 202: .*data.bad_rows=skip.* 200 samples are saved"):
        train("table", run, f"data.path={tmp_path}/bad.csv", "predictions=true")
    assert row_numbers(run) == list(range(1, 201))
    assert untimed(aso_ray.resume(run, ["data.bad_rows=skip"])) == untimed(clean) | {
        "malformed_rows": 1
    }


def test_a_silent_feed_is_saved_and_a_kill_cuts_no_prediction(tmp_path):
    with feed(tmp_path, "checkpoint.every_seconds=0.2") as run:
        send(run, 10)
        wait_for(lambda: saved_samples(tmp_path / "checkpoints") == 10)
        run.kill()
    again = [*COMMAND, "resume", tmp_path, "checkpoint.every_seconds=60"]
    with subprocess.Popen(again, text=True, **PIPES) as run:
        print("x,label", file=run.stdin)
        send(run, 4, header=False)
        run.kill()
    assert command("resume", tmp_path, input="1,a\n2,b\n").returncode == 0
    assert row_numbers(tmp_path) == list(range(1, 17))
    assert json.loads((tmp_path / "summary.json").read_text())["samples"] == 12


def test_a_closed_pipe_saves_first_and_is_named(tmp_path):
    with feed(tmp_path) as run:
        send(run, 10)
        run.stdout.close()
        print("3,a", file=run.stdin, flush=True)
        assert run.wait(60) == 1
        message = run.stderr.read()
    assert "reader has gone" in message and "11 samples are saved" in message
    assert "Traceback" not in message and "Exception" not in message
    assert (saved_samples(tmp_path / "checkpoints"), len(row_numbers(tmp_path))) == (11, 11)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 0), (signal.SIGHUP, 1)])
def test_a_stop_is_how_a_feed_ends(tmp_path, number, code):
    with feed(tmp_path / "run") as run:
        send(run, 10)
        run.send_signal(number)
        assert run.wait(60) == code
    [row] = aso_ray.report([tmp_path / "run"], tmp_path / "report").groups
    assert row.summaries[0]["scored_rows"] == 10


def test_samples_that_raise_leave_the_steps_before_saved(tmp_path):
    def samples():
        yield from torch.ones(96, 2)
        raise ConnectionError("the sensor is gone")

    with pytest.raises(ConnectionError, match="the sensor is gone"):
        aso_ray.fit(torch.nn.Linear(2, 1), lambda model, x: model(x) ** 2, samples(), tmp_path)
    assert saved_samples(tmp_path / "checkpoints") == 96


def test_notes_larger_than_a_header_may_be_are_saved(tmp_path):
    notes = {"categories": "x" * 101_000_000}
    archive.write_archive(tmp_path / "a", {"weights": np.arange(3)}, notes)
    arrays, found = archive.read_archive(tmp_path / "a")
    assert (arrays["weights"].tolist(), found == notes) == ([0, 1, 2], True)


def test_a_checkpoint_that_cannot_be_read_now_is_not_taken_for_damaged(tmp_path, monkeypatch):
    train("markov", tmp_path, "checkpoint.every_steps=200")
    states, read_bytes = saved_states(tmp_path / "checkpoints"), Path.read_bytes

    def stale_handle(path):
        if path == states[-1]:
            raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
        return read_bytes(path)

    monkeypatch.setattr(Path, "read_bytes", stale_handle)
    with pytest.raises(RunError, match="cannot be read: Stale file handle"):
        aso_ray.resume(tmp_path)
    assert saved_states(tmp_path / "checkpoints") == states


def test_a_full_disk_is_named_and_nothing_is_promised(tmp_path):
    def limited(*arguments, **options):
        def limit():
            resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

        result = command(*arguments, preexec_fn=limit, **options)
        assert (result.returncode, "Traceback" in result.stderr) == (1, False)
        return result.stderr

    table = write_table(tmp_path / "rows.csv", 300)
    train("table", tmp_path / "run", f"data.path={table}")
    aso_ray.predict(tmp_path / "run", table, tmp_path / "compiled.csv")
    assert "disk is full" in limited("predict", tmp_path / "run", table, "--out", tmp_path / "a")
    message = limited("run", "table", f"data.path={table}", "--out", tmp_path / "other")
    assert "disk is full" in message and "resume" not in message
