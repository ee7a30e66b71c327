"""A sweep's grid: from a file's `sweep` section and `key=a,b,c` overrides to one config a run."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from aso_ray.config.schema import Config
from aso_ray.config.sources import parse_value, read_tree, resolve, split_override
from aso_ray.core.errors import InputError
from aso_ray.core.settings import flatten, identity

Grid = dict[str, list[Any]]


class Point(NamedTuple):
    config: Config
    choices: dict[str, Any]
    """Its values on the axes that vary."""


def load_grid(source: str | Path, overrides: Iterable[str] = ()) -> list[Point]:
    """Every distinct run of the sweep, checked. An override replaces the file's axis of its key."""
    tree = read_tree(source)
    section = tree.pop("sweep", {})
    given = {key: _parse_axis(key, text) for key, text in map(split_override, overrides)}
    grids = [_grid(part, source) for part in (section if isinstance(section, list) else [section])]
    settings = [
        dict(zip(axes, values, strict=True))
        for axes in (grid | given for grid in grids)
        for values in itertools.product(*axes.values())
    ]
    if not settings:
        raise InputError(f"{source}: the sweep has no runs")
    points: dict[str, Point] = {}
    for setting in settings:
        config = resolve(tree, flatten(setting))
        choices = {k: v for k, v in setting.items() if any(s.get(k) != v for s in settings)}
        points.setdefault(repr((identity(config.to_dict()), choices)), Point(config, choices))
    return list(points.values())


def _grid(part: Any, source: str | Path) -> Grid:
    if not isinstance(part, dict):
        raise InputError(f"{source}: `sweep` holds `key: [values]`, or a list of such grids")
    return {key: axis if isinstance(axis, list) else [axis] for key, axis in flatten(part).items()}


def _parse_axis(key: str, text: str) -> list[Any]:
    """Commas part values, except inside brackets or the name of a file that exists."""
    if key.endswith("path") and Path(text).exists():
        return [text]
    return [parse_value(key, value) for value in re.split(r",(?![^\[]*\])", text)]
