"""Time aso_long against its rivals on one core, and on two actors against one.

python -m benchmarks.long UCF101_FOLDER [PART ...] [--seeds 3] [--loss 2.4]
"""

import argparse
import itertools
import statistics
import tempfile
from pathlib import Path

import aso_ray
from aso_ray.store.metrics import read_metrics
from benchmarks.bench import print_header, print_row

AUTO = "method.name=aso_long optim.rate=auto evaluate.times=1"
RESNET = "model.name=resnet18 max_samples=16000"
PARTS = {
    "methods": [
        "method.name=sgd evaluate.times=1",
        "method.name=aso_long",
        "method.name=aso_long optim.rate=auto",
        "method.name=reservoir optim.average=true",
        "method.name=shuffled optim.average=true",
    ],
    "actors": [f"{AUTO} cluster.actors={count}" for count in (1, 2)],
    "resnet": [f"{AUTO} {RESNET} cluster.actors={count}" for count in (1, 2)],
    "replicas": [f"{AUTO} method.replicas={count}" for count in (4, 8)],
}


def seconds_to_reach(lines: list[dict], loss: float) -> float:
    """The training time up to the first evaluation whose held-out loss is that low."""
    seconds = 0.0
    for before, line in itertools.pairwise([{"samples": 0}, *lines]):
        if "time/samples_per_second" in line:
            seconds += (line["samples"] - before["samples"]) / line["time/samples_per_second"]
        elif line["eval/heldout_loss"] <= loss:
            return seconds
    return float("inf")


def measure(settings: list[str], loss: float) -> tuple[float, float, float]:
    with tempfile.TemporaryDirectory() as out:
        summary = aso_ray.run(aso_ray.load_config("ucf101-small", settings), out)
        reached = seconds_to_reach(read_metrics(Path(out, "metrics.jsonl")), loss)
    return summary["heldout_loss"], summary["train_seconds"], reached


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--loss", type=float, default=2.4)
    options = parser.parse_args()

    print_header("", "Held-out loss", "Seconds", f"Seconds to {options.loss}")
    with tempfile.TemporaryDirectory() as frames:
        common = [f"data.path={options.folder}", f"data.cache={frames}", "evaluate.clip_frames=1"]
        common += ["cluster.threads=1", "cluster.actors=0"]
        measure([*common, "method.name=sgd", "evaluate.times=1"], 0)  # decodes and compiles
        for part in options.parts or PARTS:
            # They take turns, so that a machine whose speed drifts favours nobody.
            results = [
                [measure([*common, *it.split(), f"seed={n}"], options.loss) for it in PARTS[part]]
                for n in range(options.seeds)
            ]
            for contender, runs in zip(PARTS[part], zip(*results, strict=True), strict=True):
                print_row(f"`{contender}`", *map(_each, zip(*runs, strict=True)))


def _each(values: tuple[float, ...]) -> str:
    return f"{statistics.mean(values):.4g} ({', '.join(f'{value:.4g}' for value in values)})"


if __name__ == "__main__":
    main()
