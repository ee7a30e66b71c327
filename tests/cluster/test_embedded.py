"""The Ray that a run starts for itself."""

import ipaddress
import os
import signal
import subprocess

import psutil
import pytest

from aso_ray.store.checkpoints import saved_states
from tests.support import COMMAND, TINY_MARKOV, command, untimed_metrics, wait_for


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


def test_ray_stays_on_loopback_and_ctrl_c_saves_and_stops_it(tmp_path):
    actors = min(2, len(os.sched_getaffinity(0)))
    process = psutil.Popen(
        [
            *COMMAND,
            "run",
            "markov",
            f"cluster.actors={actors}",
            "data.length=1e5",
            "--out",
            tmp_path,
        ],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        wait_for(lambda: (tmp_path / "metrics.jsonl").exists() and untimed_metrics(tmp_path))
        family = [process, *process.children(recursive=True)]
        sockets = [each for member in family for each in member.net_connections()]
    finally:
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    message = process.communicate(timeout=120)[1]

    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 3
    assert all(is_loopback(end) for each in sockets for end in (each.laddr, each.raddr) if end)
    assert (process.returncode, "Traceback" in message) == (1, False)
    assert "aso-ray resume" in message
    assert saved_states(tmp_path / "checkpoints")
    alive = psutil.wait_procs(family[1:], timeout=20)[1]
    assert [member for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []


@pytest.mark.parametrize("wish", ["cluster.actors=999", "cluster.gpus_per_actor=1"])
def test_more_than_there_is_gets_a_clear_error(tmp_path, wish):
    without_gpus = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    in_process = ["cluster.actors=0"] * ("gpus" in wish)
    result = command("run", "demo", wish, *in_process, "--out", tmp_path, env=without_gpus)
    assert result.returncode == 2
    assert "ask for" in result.stderr and "and there are" in result.stderr


def test_a_sweep_outlives_a_failure_and_then_does_only_what_is_missing(tmp_path):
    def sweep(*axes):
        return command("sweep", "markov", *TINY_MARKOV, *axes, "--out", tmp_path)

    def summaries():
        return {path.parent.name: path.read_text() for path in tmp_path.glob("*/summary.json")}

    failed = sweep("optim.rate=1e200,0.01")
    assert (failed.returncode, "1 of 2 runs failed" in failed.stderr) == (1, True)
    before = summaries()
    assert list(before) == ["optim.rate=0.01"]

    grown = sweep("optim.rate=0.01", "seed=0,1")
    assert (grown.returncode, "2 runs, of which 1 are to do" in grown.stderr) == (0, True)
    assert summaries().items() > before.items()


def test_ctrl_c_has_a_sweeps_runs_save(tmp_path):
    process = subprocess.Popen(
        [*COMMAND, "sweep", "markov", "--out", tmp_path], stderr=subprocess.PIPE, text=True
    )
    wait_for(
        lambda: (tmp_path / "run/metrics.jsonl").exists() and untimed_metrics(tmp_path / "run")
    )
    process.send_signal(signal.SIGINT)
    message = process.communicate(timeout=120)[1]
    assert (process.returncode, "does what is missing" in message) == (1, True)
    assert saved_states(tmp_path / "run" / "checkpoints")
