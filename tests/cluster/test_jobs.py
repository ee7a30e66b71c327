import json
import os
import re
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.request import urlopen

from ray.job_submission import JobSubmissionClient

from aso_ray.store.checkpoints import saved_states
from aso_ray.store.folder import RunFolder
from tests.support import TINY_MARKOV, TINY_SSL, command, train, wait_for, write_table

ROOT = Path(__file__).parents[2]
JOBS = ROOT / "jobs"


def submit(cluster, *arguments, **options):
    return command("submit", *arguments, "--address", cluster.jobs_url, **options)


@contextmanager
def tensorboard(folder):
    """Yields a function that lists the curves that a real TensorBoard serves."""
    arguments = ["--logdir", folder, "--host", "127.0.0.1", "--port", "0", "--reload_interval", "1"]
    server = subprocess.Popen(
        [sys.executable, "-m", "tensorboard.main", *arguments, "--load_fast", "false"],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        url = next(m[0] for line in server.stderr if (m := re.search(r"http://127\S+/", line)))

        def curves():
            with suppress(OSError), urlopen(f"{url}data/plugin/scalars/tags") as answer:
                return {tag for tags in json.load(answer).values() for tag in tags}
            return set()

        yield curves
    finally:
        server.kill()
        server.communicate()


def test_an_ssl_job_is_watched_stopped_and_resumed(cluster, tmp_path):
    job = [JOBS / "ssl.yaml", *TINY_SSL, "data.generated=8"]
    out, client = tmp_path / "run", JobSubmissionClient(cluster.jobs_url)
    with tensorboard(tmp_path) as curves:
        sent = submit(cluster, *job, "--out", out, "--no-wait")
        [job_id] = re.findall(r"ray job stop --address \S+ (\S+)", sent.stdout)
        wait_for(lambda: "train/loss" in curves())
    client.stop_job(job_id)
    wait_for(lambda: client.get_job_status(job_id).is_terminal())
    assert saved_states(out / "checkpoints") and not RunFolder(out).finished

    resumed = submit(cluster, *job, "--out", out, "--resume")
    assert resumed.returncode == 0, resumed.stdout + resumed.stderr
    assert train("demo", tmp_path / "here", "data.generated=8")["weights_sha256"] in resumed.stdout


def test_a_table_job_takes_awkward_text_and_ships_no_data(cluster, tmp_path):
    name = "my 'rows' \"$HOME\" `id`.csv"
    write_table(tmp_path / name, 400)
    arguments = JOBS / "odl.yaml", f"data.path={name}", "--out", "the $run"
    result = submit(cluster, *arguments, cwd=tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Using 2 actors" in result.stdout
    assert RunFolder(tmp_path / "the $run").read_summary()["samples"] == 400
    assert not list(Path(cluster.folder).rglob("my 'rows'*"))
    assert not list(Path(cluster.folder).rglob("*.nbc")), "kernels must outlast the cluster"


def test_a_sweep_goes_through_the_jobs_api(cluster, tmp_path):
    result = submit(cluster, JOBS / "markov.yaml", *TINY_MARKOV, "--sweep", "--out", tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert len(list(tmp_path.glob("*/summary.json"))) == 8


def test_plain_ray_job_submit_works_from_a_checkout(cluster, tmp_path):
    ray = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit"]
    options = ["--address", cluster.jobs_url, "--runtime-env", "jobs/runtime-env.yaml"]
    job = ["python", "-m", "aso_ray", "run", "markov", *TINY_MARKOV, "--out", tmp_path]
    subprocess.run([*ray, *options, "--", *job], cwd=ROOT, check=True, timeout=300)
    assert RunFolder(tmp_path).read_summary()["samples"] == 2000


def test_what_is_wrong_with_a_submission_is_said(cluster, tmp_path):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{unlistening.getsockname()[1]}"
        wrong_address = command("submit", "markov", "--address", closed, "--out", tmp_path)
    wrong_token = os.environ | {"RAY_AUTH_TOKEN": "wrong"}
    results = {
        "no Ray Jobs API answers": wrong_address,
        "RAY_AUTH_TOKEN": submit(cluster, "markov", "--out", tmp_path, env=wrong_token),
        "cannot see /no/data": submit(cluster, "demo", "data.path=/no/data", "--out", tmp_path),
        "cannot see /no/such": submit(cluster, "markov", "--out", "/no/such/run"),
    }
    for message, result in results.items():
        output = result.stdout + result.stderr
        assert (result.returncode, message in output, "Traceback" in output) == (2, True, False), (
            output
        )


def test_check_says_which_path_will_not_do(cluster, tmp_path):
    result = command("check", tmp_path, "/no/such/run", "--address", cluster.address)
    assert result.returncode == 1, result.stderr
    assert re.findall(r"FAULT +(\S+)", result.stdout) == ["/no/such/run"]
    assert f"{tmp_path} can be read and written; 3 of 3 nodes see it" in result.stdout
    assert "A broadcast among 2 actors" in result.stdout


def test_a_job_names_the_package_that_the_cluster_lacks(tmp_path):
    bare = [sys.executable, "-S", "-m", "aso_ray.api.job_driver"]  # -S: no site-packages
    result = subprocess.run(bare, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, "lacks the Python package" in result.stderr) == (2, True)


def test_a_users_own_method_runs_on_actors_in_a_sweep_that_is_a_job(cluster, tmp_path):
    own = f"plugin_path={ROOT}/examples/own_method.py", "method.name=recent"
    sweep = "cluster.actors=0,1", "--sweep", "--out", tmp_path / "grid"
    result = submit(cluster, "markov", *TINY_MARKOV, *own, *sweep)
    assert result.returncode == 0, result.stdout + result.stderr
    found = [RunFolder(run).read_summary() for run in (tmp_path / "grid").glob("cluster*")]
    expected = train("markov", tmp_path / "here", *own)
    assert [summary["weights_sha256"] for summary in found] == [expected["weights_sha256"]] * 2
