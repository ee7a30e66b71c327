"""Time aso_long against SGD on one core, and on two actors against one.

python -m benchmarks.long UCF101_FOLDER [PART ...] [--seeds 3]
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import aso_ray
from aso_ray.store.metrics import read_metrics
from benchmarks.bench import print_header, print_row

LONG = "method.name=aso_long"
RESNET = "model.name=resnet18 max_samples=16000"
PARTS = {
    "rate": ["method.name=sgd", f"{LONG} optim.rate=0.03", LONG],
    "actors": [f"{LONG} cluster.actors={count}" for count in (1, 2)],
    "resnet": [f"{LONG} {RESNET} cluster.actors={count}" for count in (1, 2)],
    "replicas": [f"{LONG} method.replicas={count}" for count in (4, 8)],
}


def measure(settings: list[str]) -> tuple[float, float, float]:
    """The held-out loss, the seconds, and the share of them in which actors were not computing."""
    with tempfile.TemporaryDirectory() as out:
        summary = aso_ray.run(aso_ray.load_config("ucf101-small", settings), out)
        lines = [it for it in read_metrics(Path(out, "metrics.jsonl")) if "time/compute_ms" in it]
    steps = np.diff([0, *(line["step"] for line in lines)])
    computing = steps @ [line["time/compute_ms"] / 1000 for line in lines]
    seconds = summary["train_seconds"]
    print(*settings[6:], f"{summary['heldout_loss']:.3f}", f"{seconds:.1f} s", file=sys.stderr)
    return summary["heldout_loss"], seconds, 1 - computing / seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()

    print_header("", "Held-out loss", "Seconds", "Share not computing")
    with tempfile.TemporaryDirectory() as frames:
        common = [f"data.path={options.folder}", f"data.cache={frames}", "evaluate.clip_frames=1"]
        common += ["cluster.threads=1", "cluster.actors=0", "evaluate.times=1"]
        measure([*common, "method.name=sgd"])  # decodes and compiles
        for part in options.parts or PARTS:
            # They take turns, so that a machine whose speed drifts favours nobody.
            results = [
                [measure([*common, *it.split(), f"seed={n}"]) for it in PARTS[part]]
                for n in range(options.seeds)
            ]
            for contender, runs in zip(PARTS[part], zip(*results, strict=True), strict=True):
                print_row(f"`{contender}`", *map(_each, zip(*runs, strict=True)))


def _each(values: tuple[float, ...]) -> str:
    return f"{statistics.mean(values):.4g} ({', '.join(f'{value:.4g}' for value in values)})"


if __name__ == "__main__":
    main()
