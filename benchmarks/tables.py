"""Errors and speed of the tabular models, beside their peers.

    python -m benchmarks.tables errors FOLDER
    taskset -c 0 python -m benchmarks.tables speed FOLDER

FOLDER holds german.data-numeric, svmguide3.txt, magic04.data, a8a.txt, elec.csv and higgs.csv.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv

import aso_ray
from aso_ray.optim.rules import Rule
from aso_ray.plan import Chain, Updates
from aso_ray.randomness import derive
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.learner import LearnerSetup
from aso_ray.workloads.odl.workload import OdlWorkload
from benchmarks.table_peers import eager_torch, river_forest, vowpal_wabbit

MODELS = "stack", "aux_drop", "set_odl", "odl", "ogd"
SHUFFLED_SETS = "german", "svmguide3", "magic04", "a8a"
REPEATS = 5
TORCH_ROWS = 3000


def run(preset: str, path: Path, *overrides: str) -> dict[str, Any]:
    config = aso_ray.load_config(preset, [f"data.path={path}", "cluster.actors=0", *overrides])
    with tempfile.TemporaryDirectory() as folder:
        return aso_ray.run(config, Path(folder) / "run")


def workload_of(preset: str, path: Path, *overrides: str) -> OdlWorkload:
    return OdlWorkload(aso_ray.load_config(preset, [f"data.path={path}", *overrides]).task)


def rows_of(workload: OdlWorkload) -> Rows:
    with closing(workload.open_stream()) as stream:
        return stream.read(10**9)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")


def spread(counts: Iterable[int]) -> str:
    first, *others = counts = list(counts)
    return f"{np.mean(counts):,.1f} ± {statistics.stdev(counts):.1f}" if others else f"{first:,}"


def measure_errors(folder: Path, seeds: int, models: list[str], peers: bool) -> None:
    """The peers meet the same rows as seed 0."""
    cases = [(name, name, folder, seeds, 0) for name in SHUFFLED_SETS]
    cases += [("higgs.csv", "table", folder / "higgs.csv", 1, 0)]
    cases += [(f"elec.csv, delay {d}", "table", folder / "elec.csv", 1, d) for d in (0, 48, 336)]
    rivals = {"river's forest": river_forest, "VW --nn 10": vowpal_wabbit} if peers else {}
    print_header("Errors", *models, "majority", "last label", *rivals)
    for name, preset, path, count, delay in cases:
        cells = []
        for model in models:
            settings = f"model.name={model}", f"labels.delay={delay}"
            runs = [run(preset, path, *settings, f"seed={seed}") for seed in range(count)]
            cells.append(spread(each["errors"] for each in runs))
        for baseline in "majority_errors", "last_label_errors":
            cells.append(spread(each[baseline] for each in runs))
        for peer in rivals.values():
            cells.append("" if delay else f"{peer(rows_of(workload_of(preset, path))).errors:,}")
        print_row(name, *cells)


def in_memory(workload: OdlWorkload, rows: Rows, grown: bool = False) -> float:
    """Rows a second once they are read, as for the peers. If `grown`, on a second pass, when the
    arrays have their full size."""
    learner = workload.learner_factory()(LearnerSetup(Rule(workload.default_rate), slots=1))
    learner.warm_up()
    slots, keys = np.zeros(len(rows), np.int64), [derive(0, row) for row in range(len(rows))]
    arrived = np.arange(1, len(rows) + 1)
    chain = Chain(slots, Updates.plain(slots[:, None], np.array(keys)), arrived, slots + 1)
    if grown:
        learner.follow(rows, chain)
    began = time.process_time()
    learner.follow(rows, chain)
    return len(rows) / (time.process_time() - began)


def rates(values: Iterable[float]) -> tuple[float, str]:
    """The median, and it in words with the range."""
    values = sorted(values)
    median = statistics.median(values)
    return median, f"{median:,.0f} ({values[0]:,.0f} to {values[-1]:,.0f})"


def compare_on_magic04(folder: Path) -> None:
    rows = rows_of(workload_of("magic04", folder))
    cases = {
        ("model.name=odl", "model.layers=6"): {"torch": lambda: eager_torch(rows[:TORCH_ROWS], 6)},
        ("model.name=odl", "model.layers=11"): {
            "torch": lambda: eager_torch(rows[:TORCH_ROWS], 11)
        },
        ("model.name=stack",): {
            "river's forest": lambda: river_forest(rows),
            "VW --nn 10": lambda: vowpal_wabbit(rows),
        },
    }
    print_header("Rows a second", "In memory", "From the file", "Peer", "Its rate", "Ratios")
    for settings, peers in cases.items():
        workload = workload_of("magic04", folder, *settings)
        bare, bare_text = rates(in_memory(workload, rows) for _ in range(REPEATS))
        runs = [run("magic04", folder, *settings) for _ in range(REPEATS)]
        whole, whole_text = rates(each["samples"] / each["train_seconds"] for each in runs)
        for name, peer in peers.items():
            rival, rival_text = rates(peer().rows_per_second for _ in range(3))
            ratios = f"{bare / rival:.1f}, {whole / rival:.1f}"
            print_row(" ".join(settings), bare_text, whole_text, name, rival_text, ratios)


def write_higgs_shaped(path: Path, count: int) -> None:
    """The published layout: no header, the label, then 28 features."""
    random = np.random.default_rng(0)
    features = random.standard_normal((28, count), np.float32)
    labels = features[0] + features[1] * features[2] + random.standard_normal(count) > 0
    table = pa.table([labels.astype(np.int8), *features], names=list(map(str, range(29))))
    pyarrow.csv.write_csv(table, path, pyarrow.csv.WriteOptions(include_header=False))


def sparse_rows(features: int, present: int = 30, count: int = 50_000) -> Rows:
    """Each row has one feature from each of `present` equal ranges."""
    random = np.random.default_rng(0)
    stride = features // present
    indices = random.integers(stride, size=(count, present)) + stride * np.arange(present)
    labels = random.standard_normal(features)[indices].sum(axis=1) > 0
    ones = np.ones(indices.size, np.float32)
    first_entry = np.arange(count + 1) * present
    return Rows(first_entry, indices.astype(np.int32).ravel(), ones, ones > 0, labels.astype(float))


def measure_scaling(folder: Path) -> None:
    print_header("HIGGS-shaped, 1M rows", "Seconds from the file", "Rows a second", "In memory")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "HIGGS.csv"
        write_higgs_shaped(path, 1_000_000)
        for model in "set_odl", "aux_drop", "stack":
            seconds = run("higgs", path, f"model.name={model}")["train_seconds"]
            workload = workload_of("higgs", path, f"model.name={model}", "max_samples=200000")
            bare = in_memory(workload, rows_of(workload))
            print_row(model, f"{seconds:.1f}", f"{1e6 / seconds:,.0f}", f"{bare:,.0f}")
    widths, models = (300, 10_000, 100_000), ("stack", "odl", "set_odl")
    print_header("Rows a second, 30 present of", *(f"{width:,}" for width in widths))
    for model in models:
        workload = workload_of("magic04", folder, f"model.name={model}")
        speeds = (in_memory(workload, sparse_rows(width), grown=True) for width in widths)
        print_row(model, *(f"{speed:,.0f}" for speed in speeds))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["errors", "speed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--peers", action="store_true", help="count the peers' errors too")
    arguments = parser.parse_args()
    if arguments.what == "errors":
        measure_errors(arguments.folder, arguments.seeds, arguments.models, arguments.peers)
        return
    # A run's `train_seconds` then counts CPU time like the peers' clocks, so that another process
    # on the same core cannot tilt a ratio.
    with mock.patch("time.perf_counter", time.process_time):
        compare_on_magic04(arguments.folder)
        measure_scaling(arguments.folder)


if __name__ == "__main__":
    main()
