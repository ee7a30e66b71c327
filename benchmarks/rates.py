"""Hold optim.rate=auto against fixed rates chosen in hindsight, and against tuning-free optimisers.

python -m benchmarks.rates DATA [PROBLEM ...] [--seeds 3] [--rivals adamw sgd Prodigy schedule-free]
"""

import argparse
import statistics
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import aso_ray
from aso_ray.workloads.torch_learner import TorchLearner
from benchmarks import series
from benchmarks.bench import print_header

# The grid has steps of 3, and is walked from here until the loss rises on both sides.
FIRST_RATES = {"adamw": 0.003, "sgd": 0.03}
# A fixed rate gets the same average.
FIXED = {"optim.average": True}


class Result(NamedTuple):
    loss: float
    seconds: float


def problems(data: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    small = {"data.path": str(data / "ucf101-9"), "evaluate.clip_frames": 1}
    car = {"data.path": str(data / "model-car/day-1.mp4"), "data.stride": 1}
    car["data.heldout_path"] = str(data / "model-car/day-2.mp4")
    found = {
        "simclr": ("ucf101-small", small),
        "barlow_twins": ("ucf101-small", small | {"loss.name": "barlow_twins"}),
        "model-car": ("ucf101-small", car),
    }
    for model in series.FORECASTERS:
        options = {"model": model, "tables": str(data / "tables")}
        found[model] = "custom", {"code.path": series.__file__, "code.options": options}
    return found


@contextmanager
def stepped_by(rival: str) -> Iterator[None]:
    """That optimiser at its defaults, on the same batches."""
    from prodigyopt import Prodigy
    from schedulefree import AdamWScheduleFree

    @cache
    def optimiser(learner: TorchLearner) -> Any:
        learner.weights.grad = learner.gradient
        if rival == "Prodigy":
            return Prodigy([learner.weights])
        free = AdamWScheduleFree([learner.weights])
        free.train()
        return free

    def descend(learner: TorchLearner) -> None:
        assert learner._average
        learner._average.add(learner.weights)
        optimiser(learner).step()

    @contextmanager
    def its_own_average(learner: TorchLearner) -> Iterator[None]:
        optimiser(learner).eval()
        yield
        optimiser(learner).train()

    own = patch.object(TorchLearner, "result", its_own_average)
    with (
        patch.object(TorchLearner, "_descend", descend),
        nullcontext() if rival == "Prodigy" else own,
    ):
        yield


def compare(name: str, preset: str, settings: dict[str, Any], seeds: int, rules: list[str]) -> None:
    common = {"method.name": "aso_long", "evaluate.times": 1} | settings
    common |= {"cluster.actors": 0, "cluster.threads": 1}

    def run(seed: int, **own: Any) -> Result:
        config = aso_ray.load_config(preset, common | own | {"seed": seed})
        with tempfile.TemporaryDirectory() as out:
            try:
                summary = aso_ray.run(config, out)
            except aso_ray.RunError:
                return Result(float("inf"), 0)
        return Result(summary["heldout_loss"], summary["train_seconds"])

    def show(contender: str, results: list[Result], unit: float = 1) -> None:
        losses = [result.loss / unit for result in results]
        seconds = statistics.median(result.seconds for result in results)
        each = ", ".join(f"{loss:.4g}" for loss in losses)
        row = f"{statistics.mean(losses):.4g} ({each}) | {seconds:.1f}"
        print(f"| {name} | {contender} | {row} |", flush=True)

    show("auto", [run(seed, **{"optim.rate": "auto"}) for seed in range(seeds)])
    for unit in (0.001, 1000) if preset == "custom" else ():
        own = {"optim.rate": "auto", "code.options": settings["code.options"] | {"unit": unit}}
        show(f"auto, loss × {unit:g}", [run(seed, **own) for seed in range(seeds)], unit)
    for rule in rules:
        if rule not in FIRST_RATES:
            with stepped_by(rule):
                show(rule, [run(seed, **FIXED, **{"optim.rate": 1}) for seed in range(seeds)])
            continue
        losses: dict[int, float] = {}
        while untried := {min(losses, key=losses.get, default=0) + d for d in (-1, 0, 1)} - {
            *losses
        }:
            for rung in sorted(untried):
                own = {"optim.name": rule, "optim.rate": FIRST_RATES[rule] * 10 ** (rung / 2)}
                results = [run(seed, **FIXED, **own) for seed in range(seeds)]
                losses[rung] = statistics.mean(result.loss for result in results)
                show(f"{rule} at {own['optim.rate']:.1g}", results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rivals", nargs="*", default=[*FIRST_RATES, "Prodigy", "schedule-free"])
    options = parser.parse_args()
    print_header("Problem", "Contender", "Held-out loss (each seed's)", "Seconds")
    with tempfile.TemporaryDirectory() as frames:
        for name, (preset, settings) in problems(options.data).items():
            if name in (options.problems or [name]):
                cached = {"data.cache": frames} if preset != "custom" else {}
                compare(name, preset, settings | cached, options.seeds, options.rivals)


if __name__ == "__main__":
    main()
