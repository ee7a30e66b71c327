"""Time ASO's step in-process and on one and two one-thread actors, and show where it goes.

python -m benchmarks.actors FOLDER_OF_CLIPS [KEY=VALUE ...]
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import torch

import aso_ray
from aso_ray.runs.metrics import read_metrics
from aso_ray.runs.tally import PHASES
from aso_ray.workloads.ssl.config import SslConfig
from benchmarks.video_rivals import floor

SETTINGS = ["batch_size=64", "augment.size=64", "method.window=4", "cluster.threads=1"]


def bare_passes(config: SslConfig) -> float:
    torch.set_num_threads(1)
    return floor(config, window=4, steps=2)


def machines_own_speed_up(config: SslConfig) -> float:
    """What two processes that never talk gain over one: cores may share their hardware."""
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        together = max(pool.map(bare_passes, [config] * 2))
        return 2 * pool.submit(bare_passes, config).result() / together


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--actors", type=int, nargs="+", default=[1, 2, 0])
    options = parser.parse_args()

    print(f"| actors | step ms (range) | speed-up | {' ms | '.join(PHASES)} ms |")
    print("|---" * (3 + len(PHASES)) + "|")
    first = None
    for actors in options.actors:
        settings = [f"data.path={options.folder}", f"cluster.actors={actors}", *SETTINGS]
        settings += [f"max_samples={64 * options.steps}", *options.overrides]
        with tempfile.TemporaryDirectory() as out:
            config = aso_ray.load_config("ucf101", settings)
            aso_ray.run(config, out)
            lines = read_metrics(Path(out, "metrics.jsonl"))[1:]  # the first step warms up
        steps = [sum(line[f"time/{phase}_ms"] for phase in PHASES) for line in lines]
        step = statistics.mean(steps)
        first = first or step
        parts = (statistics.mean(line[f"time/{phase}_ms"] for line in lines) for phase in PHASES)
        print(
            f"| {actors} | {step:.0f} ({min(steps):.0f} to {max(steps):.0f}) | {first / step:.2f}"
            f" | {' | '.join(f'{part:.1f}' for part in parts)} |",
            flush=True,
        )
    print(f"\nTwo independent processes of bare passes: {machines_own_speed_up(config.task):.2f}")


if __name__ == "__main__":
    main()
