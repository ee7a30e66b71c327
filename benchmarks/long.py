"""Time aso_long against SGD on one core, and on two actors against one.

python -m benchmarks.long UCF101_FOLDER [KEY=VALUE ...]
"""

import argparse
import itertools
import tempfile
from pathlib import Path

import aso_ray
from aso_ray.store.metrics import read_metrics

CONTENDERS = [
    "method.name=sgd cluster.actors=0",
    "method.name=aso_long cluster.actors=0",
    "method.name=aso_long cluster.actors=1",
    "method.name=aso_long cluster.actors=2",
    "method.name=aso_long cluster.actors=2 method.batches=2",
]


def seconds_to_reach(lines: list[dict], loss: float) -> str:
    """The training time up to the first evaluation whose held-out loss is that low."""
    seconds = 0.0
    for before, line in itertools.pairwise([{"samples": 0}, *lines]):
        if "time/samples_per_second" in line:
            seconds += (line["samples"] - before["samples"]) / line["time/samples_per_second"]
        elif line["eval/heldout_loss"] <= loss:
            return f"{seconds:.1f}"
    return "never"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("overrides", nargs="*")
    parser.add_argument("--loss", type=float, default=2.8)
    options = parser.parse_args()

    print(f"| | seconds | held-out loss | seconds to {options.loss} |\n|---|---|---|---|")
    for contender in CONTENDERS:
        settings = [f"data.path={options.folder}", "cluster.threads=1", "evaluate.clip_frames=1"]
        config = aso_ray.load_config(
            "ucf101-small", settings + contender.split() + options.overrides
        )
        with tempfile.TemporaryDirectory() as out:
            summary = aso_ray.run(config, out)
            reached = seconds_to_reach(read_metrics(Path(out, "metrics.jsonl")), options.loss)
        figures = f"{summary['train_seconds']:.1f} | {summary['heldout_loss']:.2f} | {reached}"
        print(f"| `{contender}` | {figures} |", flush=True)


if __name__ == "__main__":
    main()
