"""A report's figures: a panel for each problem, and a line with a band for each rival."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from aso_ray.reports.groups import Group, spread
from aso_ray.store.metrics import count_kappas

Draw = Callable[[Axes, list[Group]], None]

POINTS = 100
PANELS_ACROSS = 3
STYLE: Any = {
    "text.parse_math": False,  # a $ in a file's name is not a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


def draw_figures(groups: list[Group], folder: Path) -> list[Path]:
    """Write every figure that the runs have data for."""
    written = []
    with matplotlib.rc_context(STYLE):
        for name, draw, panels in _figures(groups):
            if panels:
                written.append(folder / f"{name}.png")
                _figure(draw, panels).savefig(written[-1], dpi=110)
    return written


def _figures(groups: list[Group]) -> Iterator[tuple[str, Draw, dict[str, list[Group]]]]:
    ladders = _ladders(groups)
    rungs = [group for ladder in ladders.values() for group in ladder]
    # A ladder of fixed rates would bury the other curves; it has its own figure.
    plain = [group for group in groups if not any(group is rung for rung in rungs)] or groups
    # The panels of a figure share its legend, so a rival has one colour in all of them.
    colours = {rival: f"C{n % 10}" for n, rival in enumerate(dict.fromkeys(g.rival for g in plain))}
    curves = {tag: label for group in groups for tag, label in group.reported.curves.items()}
    for tag, label in ({"train/loss": "training loss"} | curves).items():
        having = [group for group in plain if tag in _tags(group)]
        draw = partial(_curves, tag=tag, label=label, colours=colours)
        yield tag.replace("/", "-"), draw, _by_problem(having)

    choosing = [group for group in groups if "kappa/window_low" in _tags(group)]
    yield "kappa-histogram", partial(_kappa_histogram, colours=colours), _by_problem(choosing)
    for measure in dict.fromkeys(m for group in groups for m in group.reported.headlines):
        panels = {
            problem: ladder + [group for group in choosing if group.problem == problem]
            for problem, ladder in ladders.items()
            if len(ladder[0].values(measure))
        }
        yield f"fixed-kappa-{measure}", partial(_ablation, measure=measure, colours=colours), panels

    for name, label in dict(it for group in groups for it in group.reported.shares.items()).items():
        having = [group for group in groups if _tags(group, f"{name}/")]
        draw = partial(_shares, prefix=f"{name}/", label=label)
        yield name, draw, {f"{group.problem}  {group.rival}".strip(): [group] for group in having}


def _figure(draw: Draw, panels: dict[str, list[Group]]) -> Figure:
    across = 2 if len(panels) == 4 else min(len(panels), PANELS_ACROSS)
    down = -(-len(panels) // across)
    figure = Figure(figsize=(2 + 4.6 * across, 3.7 * down), layout="constrained")
    legend: dict[str, Any] = {}
    for place, (title, groups) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(down, across, place, title=title)
        draw(axes, groups)
        handles, labels = axes.get_legend_handles_labels()
        legend |= dict(zip(labels, handles, strict=True))
    figure.legend(legend.values(), legend.keys(), loc="outside right center", frameon=False)
    return figure


def _curves(axes: Axes, groups: list[Group], tag: str, label: str, colours: dict[str, str]) -> None:
    for group in groups:
        _band(axes, *_series(group, tag), label=group.rival, color=colours[group.rival])
    if prefix := groups[0].reported.baselines.get(tag):
        for baseline, dashes in zip(_tags(groups[0], prefix), ("--", ":", "-."), strict=False):
            samples, values = _series(groups[0], baseline)
            axes.plot(samples, values.mean(axis=0), dashes, color="grey", label=baseline)
    axes.set(xlabel="samples", ylabel=label)


def _kappa_histogram(axes: Axes, groups: list[Group], colours: dict[str, str]) -> None:
    for group in groups:
        counts = sum(map(count_kappas, group.logs), Counter[int]())
        kappas = np.array(list(counts))
        shares = np.array(list(counts.values())) / counts.total()
        axes.bar(
            kappas,
            shares,
            width=np.maximum(0.9, kappas / 60),
            alpha=0.7,
            label=group.rival,
            color=colours[group.rival],
        )
        if kappas.max() > 200:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="winning κ", ylabel="share of steps")


def _ablation(axes: Axes, groups: list[Group], measure: str, colours: dict[str, str]) -> None:
    ladder = [group for group in groups if group.settings["method.name"] == "fixed"]
    kappas = [group.settings["method.kappa"] for group in ladder]
    means = [group.values(measure).mean() for group in ladder]
    spreads = [spread(group.values(measure)) for group in ladder]
    axes.errorbar(kappas, means, spreads, marker="o", capsize=3, color="black", label="fixed κ")
    for group in groups[len(ladder) :]:
        level = np.tile(group.values(measure)[:, None], 2)
        _band(
            axes,
            np.array([min(kappas), max(kappas)]),
            level,
            label=group.rival,
            color=colours[group.rival],
        )
    if max(kappas) > 100 * min(kappas):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="κ", ylabel=measure)


def _shares(axes: Axes, groups: list[Group], prefix: str, label: str) -> None:
    tags = _tags(groups[0], prefix)
    series = [_series(groups[0], tag) for tag in tags]
    weights = [values.mean(axis=0) for _, values in series]
    axes.stackplot(series[0][0], weights, labels=[tag.removeprefix(prefix) for tag in tags])
    axes.set(xlabel="samples", ylabel=label)


def _band(axes: Axes, x: np.ndarray, values: np.ndarray, **style: Any) -> None:
    mean, deviation = values.mean(axis=0), spread(values)
    [line] = axes.plot(x, mean, marker="." if 2 < len(x) <= 21 else "", **style)
    axes.fill_between(
        x, mean - deviation, mean + deviation, color=line.get_color(), alpha=0.15, lw=0
    )


def _series(group: Group, tag: str) -> tuple[np.ndarray, np.ndarray]:
    """Sample counts, and a row of values for each run: means over at most POINTS stretches."""
    curves = []
    for lines in group.logs:
        points = np.array(
            [(line["samples"], line[tag]) for line in lines if line.get(tag) is not None]
        )
        if len(points):
            stretches = np.array_split(points, min(len(points), POINTS))
            curves.append(np.array([stretch.mean(axis=0) for stretch in stretches]).T)
    samples = curves[0][0]
    return samples, np.array([np.interp(samples, *curve) for curve in curves])


def _tags(group: Group, prefix: str = "") -> list[str]:
    found = {tag: 0 for line in group.logs[0] for tag, value in line.items() if value is not None}
    return [tag for tag in found if tag.startswith(prefix)]


def _by_problem(groups: list[Group]) -> dict[str, list[Group]]:
    panels: dict[str, list[Group]] = {}
    for group in groups:
        panels.setdefault(group.problem, []).append(group)
    return panels


def _ladders(groups: list[Group]) -> dict[str, list[Group]]:
    """For each problem with three fixed rates or more, those groups."""
    fixed = [group for group in groups if group.settings.get("method.name") == "fixed"]
    return {
        problem: ladder
        for problem, ladder in _by_problem(fixed).items()
        if len({group.settings["method.kappa"] for group in ladder}) >= 3
    }
