"""Runs whose data and folder are in a real S3 server, on one host's loopback."""

import gzip
import re
import signal
import sys
import time

import numpy as np
import pandas
import pytest
from PIL import Image

from tests.cluster.faults import outcome
from tests.hosts.network import KEYS, Store, inside
from tests.support import (
    COMMAND,
    IN_PROCESS,
    TINY_MARKOV,
    TINY_SSL,
    numbered_frames,
    train,
    wait_for,
    write_table,
    write_video,
)

pytestmark = pytest.mark.hosts

# The command, with limits that a test can wait for.
IMPATIENT = [
    sys.executable,
    "-c",
    "from aso_ray.core import objects; from aso_ray.store import lease; from aso_ray import cli\n"
    "objects.OUTAGE_SECONDS, lease.LAPSE_SECONDS, lease.RENEW_SECONDS = 2, 4, 1; cli.main()",
]
ENDLESS = "markov", *TINY_MARKOV, "data.length=100000000", "checkpoint.every_seconds=0.2"


@pytest.fixture(scope="module")
def host(with_minio):
    return with_minio.add_host()


@pytest.fixture(scope="module")
def store(network, host):
    return Store(network, host, "127.0.0.1")


def fetched(store, name, folder):
    folder.mkdir()
    store.copy(f"s3://bucket/{name}", folder)
    return folder


def succeeds(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def has_checkpoint(store, name):
    return any(it.startswith("state-") for it in store.names(f"{name}/checkpoints"))


def test_a_table_run_is_resumed_used_and_continued_there(store, host, tmp_path):
    (days := tmp_path / "days").mkdir()
    write_table(days / "day 1.csv", 300, 1)
    (days / "day 2.csv.gz").write_bytes(
        gzip.compress(write_table(tmp_path / "2", 300).read_bytes())
    )
    pandas.read_csv(write_table(tmp_path / "3", 300, 3)).to_parquet(tmp_path / "days" / "new.pq")
    store.copy(days, "s3://bucket/days")
    out, data = "s3://bucket/run #1", "data.path=s3://bucket/days/day *"
    succeeds(host.aso_ray("run", "table", data, *IN_PROCESS, "max_samples=400", "--out", out))
    assert "already holds a run" in host.aso_ray("run", "table", data, "--out", out).stderr
    assert f"--logdir '{out}'" in succeeds(host.aso_ray("resume", out, "max_samples=null"))
    whole = train("table", tmp_path / "whole", f"data.path={days}/day *")
    summary, _ = outcome(fetched(store, "run%20%231", tmp_path / "run"))
    assert (summary["samples"], summary["weights_sha256"]) == (600, whole["weights_sha256"])

    scored = succeeds(host.aso_ray("predict", out, "s3://bucket/days/new.pq"))
    assert scored == succeeds(host.aso_ray("predict", tmp_path / "whole", days / "new.pq"))
    going_on = "data.path=s3://bucket/days/new.pq", "--from", out, "--out", "s3://bucket/next"
    succeeds(host.aso_ray("run", "table", *going_on))
    for file in filter(lambda it: it.is_file(), fetched(store, "next", tmp_path / "n").rglob("*")):
        assert not any(key.encode() in file.read_bytes() for key in KEYS.values())
    assert not [name for name in store.names("next") if name.startswith(".lock")]


def test_footage_and_labels_are_read_through_an_outage(store, host, tmp_path):
    data = tmp_path / "data"
    for number in range(16):
        write_video(data / "footage" / f"{number}.mp4", numbered_frames(100, number))
    for number, frame in enumerate(numbered_frames(8)):
        (folder := data / "labelled" / "ab"[number // 4]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.array(frame)).save(folder / f"{number}.png")
    store.copy(data, "s3://bucket/data")

    def settings(root):
        paths = f"data.path={root}/footage", f"data.probe_path={root}/labelled"
        own = "data.generated=null", "evaluate.times=1", "checkpoint.every_steps=5"
        return [*TINY_SSL, *IN_PROCESS, *paths, *own]

    log, out = tmp_path / "log", ("--out", "s3://bucket/video")
    run = host.start(*COMMAND, "run", "demo", *settings("s3://bucket/data"), *out, log=log)
    wait_for(lambda: has_checkpoint(store, "video"))
    store.stop()
    wait_for(lambda: "with the checkpoint only on this machine" in log.read_text())
    wait_for(lambda: re.search("Waiting up to 600 s.*footage", log.read_text()))
    store.start()
    assert run.wait(300) == 0, log.read_text()
    train("demo", tmp_path / "whole", *settings(data))
    assert outcome(fetched(store, "video", tmp_path / "run")) == outcome(tmp_path / "whole")


def test_a_sweep_and_its_report(store, host, tmp_path):
    sweep = "sweep", "markov", *TINY_MARKOV, "seed=0,1", "--out", "s3://bucket/grid"
    succeeds(host.aso_ray(*sweep))
    assert "of which 0 are to do" in host.aso_ray(*sweep).stderr
    succeeds(host.aso_ray("report", "s3://bucket/grid"))
    grid = fetched(store, "grid", tmp_path / "grid")
    succeeds(host.aso_ray("report", grid, "--out", tmp_path / "report"))
    assert (grid / "report/report.md").read_text() == (tmp_path / "report/report.md").read_text()


def test_a_live_run_keeps_others_out_and_one_that_was_displaced_writes_no_more(
    store, host, tmp_path
):
    out, log = ("--out", "s3://bucket/shared", "--resume"), tmp_path / "log"
    first = host.start(*IMPATIENT, "run", *ENDLESS, *out, log=log)
    wait_for(lambda: has_checkpoint(store, "shared"))
    refused = host.run(*IMPATIENT, "run", *ENDLESS, *out)
    assert (refused.returncode, "a live run is using" in refused.stderr) == (2, True)

    (driver := inside(first)).suspend()
    succeeds(host.run(*IMPATIENT, "run", *ENDLESS, "max_samples=1", *out))
    left = store.names("shared/checkpoints")
    driver.resume()
    first.send_signal(signal.SIGCONT)  # nsenter stops with its child
    assert first.wait(60) == 1
    assert "another run took this folder" in log.read_text()
    assert store.names("shared/checkpoints") == left


def test_an_outage_that_lasts_leaves_the_run_on_its_machine(store, host, tmp_path):
    log = tmp_path / "log"
    run = host.start(*IMPATIENT, "run", *ENDLESS, "--out", "s3://bucket/cut", log=log)
    wait_for(lambda: has_checkpoint(store, "cut"))
    store.stop()
    time.sleep(1)
    inside(run).terminate()
    assert run.wait(120) == 1
    store.start()
    kept = log.read_text().rpartition("newest state is in ")[2].strip()
    host.python("import aso_ray.training.saved as s, sys; s.SavedRun(sys.argv[1], 'markov')", kept)
    assert "Traceback" not in log.read_text()


def test_an_object_that_is_deleted_while_it_is_read_is_no_outage(store, host, tmp_path):
    code = """if True:
        import pathlib, sys, pytest
        from aso_ray.core.objects import ObjectPath
        (path := ObjectPath.parse("s3://bucket/going")).upload(pathlib.Path(sys.argv[1]))
        file = path.open()
        path.unlink()
        pytest.raises(FileNotFoundError, file.read)
    """
    host.python(code, write_table(tmp_path / "rows.csv", 5), timeout=60)


def test_what_is_wrong_with_a_store_is_said(store, host):
    run = "run", "markov", *TINY_MARKOV, "--out"
    table = "run", "table", "data.path=s3://bucket/none", "--out", "s3://bucket/x"
    results = {
        "s3://bucket/x": host.aso_ray(*run, "s3://bucket/x", env={"AWS_SECRET_ACCESS_KEY": "no"}),
        "NO_SUCH_BUCKET": host.aso_ray(*run, "s3://absent/x"),
        "s3://bucket/none": host.aso_ray(*table),
        "NETWORK": host.aso_ray(*run, "s3://bucket/x?scheme=http&endpoint_override=127.0.0.1:1"),
    }
    for cause, result in results.items():
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
        assert "Traceback" not in result.stderr
