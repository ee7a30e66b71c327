import errno
import fcntl
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
import safetensors.numpy

import aso_ray
from aso_ray import InputError
from aso_ray.store import archive, lease
from aso_ray.store.checkpoints import Checkpoint, CheckpointReader, CheckpointWriter, saved_states
from aso_ray.store.folder import claim
from tests.support import COMMAND, command, train, untimed, untimed_metrics, wait_for, write_table

EVERY = ["checkpoint.every_steps=10", "checkpoint.keep=99"]


def rewind(folder, checkpoints):
    """Leave a finished run as a kill would have, after its first few checkpoints."""
    (folder / "summary.json").unlink()
    for path in saved_states(folder / "checkpoints")[checkpoints:]:
        path.unlink()


@pytest.mark.parametrize(
    "method", ["aso", "mag", "fixed", "shuffled", "reservoir", "retain", "track"]
)
@pytest.mark.parametrize("preset", ["demo", "markov", "table"])
def test_a_resumed_run_equals_an_undisturbed_one(tmp_path, preset, method):
    own = {
        "demo": ["evaluate.times=2"] * (method == "aso"),
        "markov": ["data.length=400", "optim.name=adamw"],
        "table": [f"data.path={write_table(tmp_path / 'rows.csv', 300)}"],
    }
    run, chosen = tmp_path / "run", [f"method.name={method}"]
    if method in ("retain", "track"):
        chosen = ["method.name=aso_long", f"method.aim={method}", "method.rest=3"]
    if method in ("reservoir", "retain", "track"):
        chosen.append("method.memory=40")
    summary = train(preset, run, *chosen, *EVERY, *own[preset])
    metrics = untimed_metrics(run)
    rewind(run, 2)
    assert untimed(aso_ray.resume(run)) == untimed(summary)
    assert untimed_metrics(run) == metrics


@pytest.mark.parametrize("damage", ["cut", "flip", "segment"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(tmp_path, caplog, damage):
    summary = train("markov", tmp_path, "checkpoint.every_steps=200")
    rewind(tmp_path, 2)
    pattern = "buffer-*" if damage == "segment" else "state-*"
    newest = max((tmp_path / "checkpoints").glob(pattern))
    content = newest.read_bytes()
    newest.write_bytes(content[:-9] if damage == "cut" else content[:-1] + bytes([content[-1] ^ 1]))
    assert untimed(aso_ray.resume(tmp_path)) == untimed(summary)
    assert "is damaged" in caplog.text


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT_VERSION", 99)
        archive.write_archive(tmp_path / "a", {}, {})
    with pytest.raises(InputError, match="format 99"):
        archive.read_archive(tmp_path / "a")


def test_samples_are_written_once_and_old_files_are_pruned(tmp_path):
    store, buffer, written = (
        CheckpointWriter(CheckpointReader(tmp_path), 100, 8, keep=2),
        np.zeros(100),
        [],
    )

    def read_slots(slots):
        written.extend(slots)
        return {"values": buffer[slots]}

    for first in range(0, 500, 10):
        slots = (first + np.arange(10)) % 100
        buffer[slots] = first
        store.mark_filled(slots)
        store.save(first, Checkpoint({}, {}), read_slots)
    assert (len(written), len(list(tmp_path.iterdir()))) == (500, 2 + 11)

    reopened, restored = CheckpointReader(tmp_path), np.zeros(100)
    reopened.load()
    for slots, contents in reopened.buffer():
        restored[slots] = contents["values"]
    assert np.array_equal(restored, buffer)


def test_a_folder_is_never_overwritten_and_its_config_repeats_it(tmp_path):
    summary = train("markov", tmp_path / "a")
    with pytest.raises(InputError, match="already holds a run"):
        train("markov", tmp_path / "a")
    with pytest.raises(InputError, match="its seed is 0, not 1"):
        train("markov", tmp_path / "a", "seed=1", resume=True)
    assert train("markov", tmp_path / "a", resume=True) == summary
    again = aso_ray.run(aso_ray.load_config(tmp_path / "a" / "config.yaml"), tmp_path / "b")
    assert untimed(again) == untimed(summary)


def test_a_live_runs_folder_is_refused(tmp_path):
    train("markov", tmp_path)
    rewind(tmp_path, 1)
    with claim(tmp_path):
        result = command("resume", tmp_path)
    assert (result.returncode, "a live run" in result.stderr) == (2, True)


def test_a_buffer_that_cannot_fit_is_refused_with_its_size(tmp_path):
    with pytest.raises(InputError, match=r"needs [\d,.]+ GiB"):
        train("demo", tmp_path, "method.kappa_max=1e10")


def test_sigterm_saves_first(tmp_path):
    settings = "data.length=60000", "data.outputs=9"
    process = subprocess.Popen([*COMMAND, "run", "markov", *settings, "--out", tmp_path / "a"])
    wait_for(lambda: (tmp_path / "a/metrics.jsonl").exists() and untimed_metrics(tmp_path / "a"))
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 1
    [saved] = saved_states(tmp_path / "a" / "checkpoints")
    assert int(saved.stem[-12:]) == untimed_metrics(tmp_path / "a")[-1]["samples"] < 60_000
    undisturbed = aso_ray.run(aso_ray.load_config("markov", settings), tmp_path / "b")
    assert untimed(aso_ray.resume(tmp_path / "a")) == untimed(undisturbed)


def test_a_write_that_finds_no_room_leaves_the_last_checkpoint_whole(tmp_path):
    summary = train("markov", tmp_path / "a", *EVERY)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    rewind(tmp_path / "b", 1)

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    result = command("resume", tmp_path / "b", preexec_fn=limit_file_size)
    assert (result.returncode, "Traceback" in result.stderr) == (1, False)
    assert "the disk is full" in result.stderr
    assert untimed(aso_ray.resume(tmp_path / "b")) == untimed(summary)


def test_an_archive_is_safetensors_for_every_kind_of_array(tmp_path):
    kinds = "? u1 i1 i2 u4 i4 u8 i8 f2 f4 f8 c8"
    arrays = {kind: np.arange(15).reshape(3, 5).astype(kind).T for kind in kinds.split()}
    arrays |= {"scalar é": np.array(2.5), "empty": np.zeros((0, 3), np.float32)}
    archive.write_archive(path := tmp_path / "a.safetensors", arrays, {"note": 1})
    found = safetensors.numpy.load_file(path)
    assert archive.read_archive(path)[1] == {"note": 1}
    for name, array in arrays.items():
        np.testing.assert_array_equal(found[name], array, strict=True)


def test_without_flock_a_live_run_is_told_from_one_whose_host_was_lost(tmp_path, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "no flock")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(lease, "RENEW_SECONDS", 0.1)
    monkeypatch.setattr(lease, "LAPSE_SECONDS", 2)
    with claim(tmp_path), pytest.raises(InputError, match="a live run is using"):
        train("markov", tmp_path)
    (tmp_path / ".lock-of-a-lost-host").touch()
    assert train("markov", tmp_path)["samples"] == 2000
    assert not list(tmp_path.glob(".lock-*"))
