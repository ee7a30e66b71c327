"""Secrets, locked-down installs, and Numba's cache."""

import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

import aso_ray
from aso_ray import InputError, load_config
from aso_ray.cluster.jobs import ORDER_FILE, _staged
from aso_ray.config.sources import PRESETS
from aso_ray.core.settings import without_secrets
from tests.support import TINY_MARKOV, command, train

CAMERA = "rtsp://admin:hunter2@127.0.0.1:9/live?token=hunter2"


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        (CAMERA, "rtsp://127.0.0.1:9"),
        ("rtsp://cam/user=admin&password=hunter2&channel=1.sdp", "rtsp://cam"),
        ("http://admin:hun@ter2@cam#hunter2", "http://cam"),
        ("rtsp://admin:hun/ter2@cam/live", "rtsp://..."),
        ("rtsp://cam/password=hun@ter2", "rtsp://..."),
        ("footage/day: one", "footage/day: one"),
    ],
)
def test_a_url_is_shown_as_its_host(url, shown):
    assert without_secrets(url) == shown


@pytest.mark.parametrize(
    "arguments",
    [
        ["run", CAMERA],
        ["run", "demo", CAMERA],
        ["run", "demo", CAMERA.partition("?")[0]],
        ["run", "demo", f"data={CAMERA}"],
        ["run", "demo", f"data.heldout_path={CAMERA}"],
        ["run", "table", f"data.path={CAMERA}"],
        ["sweep", "demo", f"data.fps={CAMERA}"],
        ["fetch", "german", CAMERA],
        ["resume", CAMERA],
        [CAMERA],
    ],
    ids=lambda arguments: " ".join(arguments).replace(CAMERA, "URL"),
)
def test_a_mistyped_command_does_not_repeat_a_password(tmp_path, arguments):
    result = command(*arguments, cwd=tmp_path)
    assert (result.returncode, "127.0.0.1" in result.stderr) == (2, True)
    assert "hunter2" not in result.stdout + result.stderr
    assert not list(tmp_path.iterdir())


def test_a_jobs_config_is_readable_by_its_owner_alone():
    with _staged({}) as runtime_env:
        mode = Path(runtime_env["working_dir"], ORDER_FILE).stat().st_mode
    assert stat.S_IMODE(mode) == 0o600


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("ftp://server/run", "ftp://server is a URL, and not of object storage"),
        ("s3://name:hunter2@bucket/run", "may hold no credentials"),
        ("s3://name:hun/ter2@bucket/run", "may hold no credentials"),
        ("s3://bucket/run?region=x&secret_key=hunter2", "may hold no credentials"),
    ],
)
def test_a_url_is_not_taken_for_a_folder(tmp_path, monkeypatch, url, message):
    monkeypatch.chdir(tmp_path)
    train("markov", "run")
    for write in (
        lambda out: train("markov", out),
        lambda out: aso_ray.sweep("markov", [], out),
        lambda out: aso_ray.report(["run"], out),
        lambda out: load_config("markov", {"from_path": out}),
        lambda out: load_config("table", {"data.path": out}),
    ):
        for out in (url, Path(url)):
            with pytest.raises(InputError, match=message) as refusal:
                write(out)
            assert "ter2" not in str(refusal.value)
    assert os.listdir() == ["run"]  # noqa: PTH208


@pytest.fixture
def install(tmp_path):
    """A copy of the package, and a function that runs `markov` from it."""
    package = tmp_path / "site" / "aso_ray"
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(aso_ray.__file__).parent, package, ignore=ignored)
    shutil.copytree(PRESETS, package / "presets", ignore=ignored, dirs_exist_ok=True)

    def run(code, **variables):
        environment = {"PYTHONPATH": str(package.parent), "HOME": str(tmp_path), **variables}
        result = subprocess.run(
            [sys.executable, "-c", code], env=environment, cwd=tmp_path, capture_output=True
        )
        assert result.returncode == 0, result.stderr.decode()
        return result.stdout.decode() + result.stderr.decode()

    return package, run


def test_it_runs_where_no_cache_can_be_written(install):
    package, run = install
    # Root may write anywhere, but cannot make a folder where a file is.
    for folder in {path.parent for path in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    arguments = ["aso-ray", "run", "markov", "method.name=sgd", *TINY_MARKOV, "--out", "run"]
    code = f"import sys, aso_ray.cli; sys.argv = {arguments}; aso_ray.cli.main()"
    output = run(code, HOME=os.devnull)
    assert "excess_risk" in output and output.count("NUMBA_CACHE_DIR") == 1


def test_types_that_another_version_left_in_the_cache_do_no_harm(install):
    package, run = install
    (package / "gone.py").write_text(
        "import collections; Pair = collections.namedtuple('Pair', 'a b')"
    )
    pack = "from aso_ray.kernels.args import KernelArgs; print(KernelArgs({}).value[1])"
    assert run("from aso_ray.gone import Pair;" + pack.format("Pair(1, 2)")) == "2\n"
    (package / "gone.py").unlink()
    assert run(pack.format("(3, 4)")) == "4\n"


def test_a_kernel_is_compiled_once_for_all_copies_until_a_module_that_it_calls_changes(install):
    package, run = install
    code = (
        "from aso_ray.methods.base import update_keys as keys;"
        "print(keys(1, 2, 1, 1), sum(keys.stats.cache_hits.values()))"
    )
    copy = shutil.copytree(package, package.parents[1] / "shipped" / "aso_ray")
    first, misses = run(code).split()
    second, hits = run(code, PYTHONPATH=str(copy.parent)).split()
    assert (second, misses, hits) == (first, "0", "1")
    called = package / "kernels" / "randomness.py"
    called.write_text(called.read_text().replace("uint64(30)", "uint64(29)"))
    assert run(code).split()[0] != first
