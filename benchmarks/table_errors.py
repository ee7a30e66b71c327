"""The errors of the tabular models, beside their peers'.

    python -m benchmarks.table_errors FOLDER

FOLDER holds german.data-numeric, svmguide3.txt, magic04.data, a8a.txt, elec.csv and higgs.csv.
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

import aso_ray
from benchmarks.bench import print_header, print_row
from benchmarks.table_inputs import Table
from benchmarks.table_peers import river_forest, vowpal_wabbit

MODELS = "stack", "aux_drop", "set_odl", "odl", "ogd"
SHUFFLED_SETS = "german", "svmguide3", "magic04", "a8a"


def run(preset: str, path: Path, *overrides: str) -> dict[str, Any]:
    config = aso_ray.load_config(preset, [f"data.path={path}", "cluster.actors=0", *overrides])
    with tempfile.TemporaryDirectory() as folder:
        return aso_ray.run(config, Path(folder) / "run")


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
            cells.append("" if delay else f"{peer(Table(name, preset, path).rows).errors:,}")
        print_row(name, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--peers", action="store_true", help="count the peers' errors too")
    arguments = parser.parse_args()
    measure_errors(arguments.folder, arguments.seeds, arguments.models, arguments.peers)


if __name__ == "__main__":
    main()
