"""Timing contenders side by side, and printing each as a row of one Markdown table."""

import statistics
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

T = TypeVar("T")
Contenders = Mapping[str, Callable[[], float]]
NOBODY: Contenders = {}


@dataclass
class Bench:
    data: Path
    scratch: Path
    rounds: int

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def compare(self, work: str, unit: str, ours: Contenders, others: Contenders = NOBODY) -> None:
        """Each contender returns a figure in `unit`. They take turns, and a ratio is formed
        within each round, so that a machine whose speed drifts favours nobody."""
        contenders = {**ours, **others}
        rounds = [{name: each() for name, each in contenders.items()} for _ in range(self.rounds)]
        for place, name in enumerate(contenders):
            ratios = (
                f"{other}: {spread([each[name] / each[other] for each in rounds])}"
                for other in (others if name in ours else ())
            )
            figure = f"{spread([each[name] for each in rounds])} {unit}"
            print_row("" if place else work, name, figure, "; ".join(ratios))


def isolated(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a fresh process, which no other contender has warmed or cluttered."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def spread(values: list[float]) -> str:
    """The median, and the range."""
    median = statistics.median(values)
    decimals = 0 if median >= 100 else 1 if median >= 10 else 2
    middle, low, high = (f"{value:,.{decimals}f}" for value in (median, min(values), max(values)))
    return f"{middle} ({low}–{high})" if len(values) > 1 else middle


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|---" * len(names) + "|")
