"""One run through each interface that users call, in processes of its own."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aso_ray
from aso_ray.cluster.local import LocalCluster
from aso_ray.core.machine import usable_cores
from benchmarks.bench import Bench, isolated

Summary = dict[str, Any]
Interface = Callable[[Bench, str, list[str]], Summary]


def api(bench: Bench, preset: str, settings: list[str]) -> Summary:
    return isolated(aso_ray.run, aso_ray.load_config(preset, settings), bench.new_folder())


def cli(bench: Bench, preset: str, settings: list[str]) -> Summary:
    return _summary_of(bench, "run", preset, *settings)


def job(bench: Bench, preset: str, settings: list[str]) -> Summary:
    with LocalCluster(usable_cores(), head_gpus=isolated(_gpus)) as cluster:
        return _summary_of(bench, "submit", preset, *settings, "--address", cluster.jobs_url)


INTERFACES: dict[str, Interface] = {"API": api, "CLI": cli, "job": job}


def runs(
    bench: Bench, preset: str, settings: list[str], through: dict[str, Interface] = INTERFACES
) -> dict[str, Callable[[], float]]:
    """A contender for each interface, giving samples a second of `train_seconds`."""

    def rate(interface: Interface) -> float:
        summary = interface(bench, preset, settings)
        return summary["samples"] / summary["train_seconds"]

    return {name: lambda each=each: rate(each) for name, each in through.items()}


def command(*arguments: object) -> list[str]:
    return [str(Path(sys.executable).with_name("aso-ray")), *map(str, arguments)]


def command_seconds(*arguments: object) -> float:
    """From the start of `aso-ray` to its exit."""
    began = time.perf_counter()
    done = subprocess.run(command(*arguments), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    return time.perf_counter() - began


def _gpus() -> int:
    import torch

    return torch.cuda.device_count()


def _summary_of(bench: Bench, *arguments: str) -> Summary:
    out = bench.new_folder()
    command_seconds(*arguments, "--out", out)
    return read_summary(out)


def read_summary(out: Path) -> Summary:
    return json.loads((out / "summary.json").read_text())
