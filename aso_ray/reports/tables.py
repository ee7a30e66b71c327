"""A report's table, for the terminal, Markdown and CSV. Users' text stays text in each."""

import math
import re
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aso_ray.core.files import csv_lines
from aso_ray.reports.groups import Group, spread

# After a workload's own measures, these keep a method's cost in view.
COSTS = "train_seconds", "buffer_samples"


class ResultTable:
    def __init__(self, groups: list[Group]) -> None:
        self.groups = groups
        self.keys = list(groups[0].choices) or ["method.name"]
        measures = dict.fromkeys(
            [*(m for group in groups for m in group.reported.measures), *COSTS]
        )
        self.measures = [m for m in measures if any(len(group.values(m)) for group in groups)]
        self.header = [*self.keys, "runs", *self.measures]

    def rows(self) -> list[list[str]]:
        return [
            [
                *map(str, self._choices(group)),
                str(len(group.runs)),
                *(_mean_and_spread(group.values(measure)) for measure in self.measures),
            ]
            for group in self.groups
        ]

    def print(self) -> None:
        table = Table(*self.header, box=box.SIMPLE_HEAD, pad_edge=False)
        for row in self.rows():
            table.add_row(*(Text(_printable(cell)) for cell in row))
        # Wide enough for every figure: a narrow terminal wraps lines rather than cutting cells.
        Console(width=10_000).print(table)

    def markdown(self) -> str:
        lines = [[f"`{name}`" for name in self.header], ["---"] * len(self.header)]
        lines += [[_escape_markdown(cell) for cell in row] for row in self.rows()]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)

    def csv(self) -> bytes:
        statistics = [f"{name}_{kind}" for name in self.measures for kind in ("mean", "std")]
        lines: list[list[Any]] = [[*self.keys, "runs", *statistics]]
        for group in self.groups:
            cells = [*self._choices(group), len(group.runs)]
            for values in map(group.values, self.measures):
                cells += [values.mean() if len(values) else ""]
                cells += [spread(values) if len(values) > 1 else ""]
            lines.append(cells)
        return csv_lines(lines)

    def _choices(self, group: Group) -> list[Any]:
        values = map((group.settings | group.choices).get, self.keys)
        return ["" if value is None else value for value in values]


def _mean_and_spread(values: np.ndarray) -> str:
    """Three significant digits, and whole numbers in full."""
    if not len(values):
        return ""
    mean = values.mean()
    decimals = max(2 - math.floor(math.log10(abs(mean))), 0) if mean else 0
    if np.ptp(values) == 0:
        return f"{mean:,.{0 if mean.is_integer() else decimals}f}"
    return f"{mean:,.{decimals}f} ± {spread(values):,.{decimals}f}"


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is already plain text.
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))
