"""Hold optim.rate=auto against fixed rates chosen in hindsight, and against tuning-free optimisers.

python -m benchmarks.rates DATA [PROBLEM ...] [--seeds 3] [--search-seeds 3] [--contenders auto ...]

Each fixed rate runs with the search's seeds, and the best of them with all.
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
from aso_ray.core.errors import RunStopped
from aso_ray.workloads.torch_learner import TorchLearner
from benchmarks import series
from benchmarks.bench import print_header

# The grid has steps of 3, and is walked from here until the loss rises on both sides.
FIRST_RATES = {"adamw": 0.003, "sgd": 0.03}
TUNING_FREE = "Prodigy", "schedule-free"
# A fixed rate gets the same average.
FIXED = {"optim.average": True}


class Contender(NamedTuple):
    name: str
    rate: float | None = None
    unit: float = 1
    """Multiplies the loss."""

    def __str__(self) -> str:
        rate = f" at {self.rate:.1g}" if self.rate else ""
        return self.name + rate + (f", loss × {self.unit:g}" if self.unit != 1 else "")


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


class Problem:
    def __init__(self, name: str, preset: str, settings: dict[str, Any]) -> None:
        self.name, self.preset = name, preset
        self.settings = {"method.name": "aso_long", "evaluate.times": 1} | settings
        self.settings |= {"cluster.actors": 0, "cluster.threads": 1}
        self.results: dict[Contender, list[Result]] = {}

    def loss(self, contender: Contender, seeds: int) -> float:
        """The mean, which is printed too."""
        results = self.results.setdefault(contender, [])
        if len(results) < seeds:
            results += [self._run(contender, seed) for seed in range(len(results), seeds)]
            each = ", ".join(f"{result.loss:.4g}" for result in results)
            loss, seconds = (statistics.mean(column) for column in zip(*results, strict=True))
            print(
                f"| {self.name} | {contender} | {loss:.4g} ({each}) | {seconds:.1f} |", flush=True
            )
        return statistics.mean(result.loss for result in results)

    def best_rate(self, rule: str, seeds: int) -> Contender:
        def at(rung: int) -> Contender:
            return Contender(rule, FIRST_RATES[rule] * 10 ** (rung / 2))

        rung, best = None, 0
        while rung != best:
            rung = best
            best = min(rung, rung - 1, rung + 1, key=lambda it: self.loss(at(it), seeds))
        return at(best)

    def _run(self, contender: Contender, seed: int) -> Result:
        name, rate, unit = contender
        own: dict[str, Any] = {"seed": seed, "optim.rate": "auto"}
        if name != "auto":
            own |= FIXED | ({"optim.name": name, "optim.rate": rate} if rate else {"optim.rate": 1})
        if unit != 1:
            own["code.options"] = self.settings["code.options"] | {"unit": unit}
        config = aso_ray.load_config(self.preset, self.settings | own)
        stepping = stepped_by(name) if name in TUNING_FREE else nullcontext()
        with tempfile.TemporaryDirectory() as out, stepping:
            try:
                summary = aso_ray.run(config, out)
            except RunStopped:
                raise
            except aso_ray.RunError:
                return Result(float("inf"), 0)
        return Result(summary["heldout_loss"] / unit, summary["train_seconds"])


def compare(problem: Problem, names: list[str], seeds: int, search_seeds: int) -> None:
    if "auto" in names:
        for unit in (1, 0.001, 1000) if problem.preset == "custom" else (1,):
            problem.loss(Contender("auto", unit=unit), seeds)
    if fixed := [problem.best_rate(name, search_seeds) for name in names if name in FIRST_RATES]:
        problem.loss(min(fixed, key=lambda rival: problem.loss(rival, search_seeds)), seeds)
    for name in filter(names.__contains__, TUNING_FREE):
        problem.loss(Contender(name), seeds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("problems", nargs="*")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--search-seeds", type=int, default=3)
    parser.add_argument("--contenders", nargs="*", default=["auto", *FIRST_RATES, *TUNING_FREE])
    options = parser.parse_args()
    print_header("Problem", "Contender", "Held-out loss (each seed's)", "Seconds")
    with tempfile.TemporaryDirectory() as frames:
        for name, (preset, settings) in problems(options.data).items():
            if name in (options.problems or [name]):
                cached = {"data.cache": frames} if preset != "custom" else {}
                problem = Problem(name, preset, settings | cached)
                compare(problem, options.contenders, options.seeds, options.search_seeds)


if __name__ == "__main__":
    main()
