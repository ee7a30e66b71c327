"""Whole commands: how soon they start, and how they grow with the stream."""

import os
import re
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas
import psutil

from benchmarks.bench import Bench
from benchmarks.interfaces import INTERFACES, api, command, command_seconds, read_summary, runs
from benchmarks.table_inputs import dense

POLL_SECONDS = 0.05


def start_up(bench: Bench) -> None:
    def german() -> float:
        data = f"data.path={bench.data / 'tables'}"
        return command_seconds("run", "german", data, "--out", bench.new_folder())

    def first_step(preset: str, *settings: str) -> float:
        out, began = bench.new_folder(), time.perf_counter()
        log = out / "metrics.jsonl"
        with _started("run", preset, *settings, "--out", out) as process:
            while not (log.exists() and b"train/loss" in log.read_bytes()):
                if process.poll() is not None:
                    raise RuntimeError(f"{preset} ended before its first step")
                time.sleep(POLL_SECONDS)
            seconds = time.perf_counter() - began
            process.terminate()
        return seconds

    footage = f"data.path={bench.data / 'ucf101-originals'}"
    labelled = f"data.path={bench.data / 'ucf101-9'}"
    commands = {
        "`--help`": partial(command_seconds, "--help"),
        "`run german`, to its end": german,
        "`run demo`, to its first step": partial(first_step, "demo"),
        "`run video`, to its first step": partial(first_step, "video", footage),
        "`run ucf101-small`, to its first step": partial(first_step, "ucf101-small", labelled),
    }
    for work, each in commands.items():
        each()  # warm: the kernels are compiled
        bench.compare(work, "s", {"CLI": each})


def growth(bench: Bench) -> None:
    table = dense(bench.new_folder(), 3_000_000, 20)
    video = [f"data.path={bench.data / 'ucf101-9'}", "method.name=fixed", "evaluate.times=0"]
    cases = [
        ("ucf101-small", video, 6_400),
        ("table", table.settings("stack"), 300_000),
        ("markov", [], 100_000),
    ]
    for preset, settings, samples in cases:
        _time_growth(bench, preset, settings, samples)


def _time_growth(bench: Bench, preset: str, settings: list[str], samples: int) -> None:
    peaks: dict[int, list[float]] = {samples: [], 10 * samples: []}

    def seconds(count: int) -> float:
        out, peak = bench.new_folder(), 0
        with _started("run", preset, *settings, f"max_samples={count}", "--out", out) as process:
            while process.poll() is None:
                peak = max(peak, _resident_bytes(process.pid))
                time.sleep(5 * POLL_SECONDS)
        peaks[count].append(peak / 1e6)
        summary = read_summary(out)
        assert summary["samples"] == count, "the stream is too short"
        return summary["train_seconds"]

    for unit, measure in ("s", seconds), ("MB", lambda count: peaks[count].pop(0)):
        short, long = ({f"{count:,} samples": partial(measure, count)} for count in peaks)
        bench.compare(f"`{preset}`", unit, long, short)


def _resident_bytes(pid: int) -> int:
    """Of a process and all that it has started, without their files and shared memory."""
    total = 0
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(pid)
        for each in parent, *parent.children(recursive=True):
            memory = each.memory_info()
            total += memory.rss - memory.shared
    return total


def breadth(bench: Bench) -> None:
    """Ten times as many of each, of the same size."""
    random = np.random.default_rng(0)
    clip = next((bench.data / "ucf101-9").rglob("*.avi"))
    small = "data.width=56", "data.height=42", "augment.size=32", "model.name=small_cnn"
    video = *small, "cluster.actors=0", "evaluate.times=0", "data.fps=5", "data.min_change=0"

    def folder(clips: int) -> Path:
        place = bench.new_folder()
        for number in range(clips):
            (place / f"{number}.avi").symlink_to(clip)
        return place

    def training(preset: str, *settings: str) -> Callable[[], float]:
        return lambda: api(bench, preset, list(settings))["train_seconds"]

    def series(count: int) -> Callable[[], float]:
        days = np.arange(30).repeat(count)
        frame = pandas.DataFrame({"day": np.datetime64("2024-01-01") + days})
        frame["store"], frame["sales"] = np.tile(range(count), 30), random.gamma(2, 9, len(days))
        frame.to_csv(path := bench.scratch / f"{count}.csv", index=False)
        return training("table", f"data.path={path}", "data.key=store")

    def cameras(count: int) -> Callable[[], float]:
        paths = ",".join(str(folder(10)) for _ in range(count))
        return training("video", f"data.path=[{paths}]", *video)

    def embeddings(count: int) -> Callable[[], float]:
        footage = folder(count)
        return lambda: command_seconds(
            "select", run, footage, "--out", bench.new_folder() / "a.csv"
        )

    command_seconds(
        "run", "video", f"data.path={folder(10)}", *video, "--out", run := bench.new_folder()
    )
    for work, count, contender in [
        ("folders, as cameras", 3, cameras),
        ("files", 30, lambda count: training("video", f"data.path={folder(count)}", *video)),
        ("series", 2000, series),
        ("clips for `select`", 60, embeddings),
    ]:
        many, few = ({f"{it:,}": contender(it)} for it in (10 * count, count))
        bench.compare(work, "s", many, few)


def first_run(bench: Bench) -> None:
    """With an empty cache of kernels, as after an install."""

    def seconds(*arguments: str) -> float:
        with patch.dict(os.environ, NUMBA_CACHE_DIR=str(bench.new_folder())):
            return command_seconds("run", "table", *arguments, "--out", bench.new_folder())

    tables = f"data.path={bench.data}/tables"
    for work, table in ("classes", "elec.csv"), ("a forecast", "walmart.csv.gz"):
        target = ["data.target=Weekly_Sales"] * (work != "classes")
        first = partial(seconds, f"{tables}/{table}", *target)
        bench.compare(f"The first `run table`, {work}", "s", {"CLI": first})


def categories(bench: Bench) -> None:
    """Three columns of 90,000 categories each, all of which come."""
    random, rows = np.random.default_rng(0), 450_000
    codes = {name: random.permutation(rows) % 90_000 for name in "abc"}
    frame = pandas.DataFrame({n: np.char.add(n, it.astype(str)) for n, it in codes.items()})
    frame["label"] = np.where(codes["a"] % 2, "yes", "no")
    frame.to_csv(path := bench.scratch / "categories.csv", index=False)
    for name, budget in ("the defaults", "null"), ("a weight for each", 1_000_000):
        settings = f"data.path={path}", f"data.feature_budget={budget}"
        peak = partial(_peak_megabytes, bench, "run", "table", *settings)
        bench.compare(f"270,000 categories, {name}", "MB", {"CLI": peak})


def _peak_megabytes(bench: Bench, *arguments: str) -> float:
    """By the kernel's own mark, since the peak may be brief."""
    out, peak = bench.new_folder(), 0
    with _started(*arguments, "--out", out) as process:
        while found := re.search(
            r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text()
        ):
            peak = int(found[1])
            time.sleep(POLL_SECONDS)
    assert process.returncode == 0
    return peak * 1024 / 1e6


def markov(bench: Bench) -> None:
    for method, through in ("aso", INTERFACES), ("sgd", {"API": api}):
        settings = [f"method.name={method}", "max_samples=300000"]
        bench.compare(
            f"`markov`, `{method}`", "samples/s", runs(bench, "markov", settings, through)
        )


def _started(*arguments: object) -> subprocess.Popen:
    quiet = subprocess.DEVNULL
    return subprocess.Popen(command(*arguments), stdout=quiet, stderr=quiet)


PARTS = {
    "start-up": start_up,
    "first-run": first_run,
    "growth": growth,
    "breadth": breadth,
    "categories": categories,
    "markov": markov,
}
