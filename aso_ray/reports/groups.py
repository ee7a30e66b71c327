"""Finished runs, gathered into groups that differ only in their seed."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from aso_ray.config import Config
from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import flatten, identity, shown, without_any_secrets
from aso_ray.store.folder import RunFolder, find_runs
from aso_ray.store.metrics import read_metrics
from aso_ray.workloads import find_workload
from aso_ray.workloads.base import Reported

log = logging.getLogger(__name__)

# Keys that tell groups apart are looked for in this order, since presets make the later ones
# follow from the earlier.
LEADING_KEYS = ("workload", "data.path", "loss.name", "model.name", "method.name", "method.kappa")
# Groups that differ in these alone are rivals on one problem, and share a panel.
RIVAL_KEYS = ("method.", "optim.", "model.", "cluster.")


@dataclass
class Group:
    settings: dict[str, Any]
    runs: list[RunFolder] = field(default_factory=list)
    choices: dict[str, Any] = field(default_factory=dict)
    """The settings that tell it from the other groups."""

    @cached_property
    def summaries(self) -> list[dict[str, Any]]:
        return [run.read_summary() for run in self.runs]

    @cached_property
    def logs(self) -> list[list[dict[str, Any]]]:
        return [read_metrics(run.metrics) for run in self.runs]

    @property
    def reported(self) -> Reported:
        fixed = find_workload(self.settings.get("workload")).reported
        if fixed.prefix is None:
            return fixed
        own = [name for name in self.summaries[0] if name.startswith(fixed.prefix)]
        curves = {f"eval/{name}": name for name in own} | dict(fixed.curves)
        return fixed._replace(measures=(*fixed.measures, *own), curves=curves)

    @property
    def problem(self) -> str:
        return self._describe([key for key in self.choices if not key.startswith(RIVAL_KEYS)])

    @property
    def rival(self) -> str:
        keys = [key for key in self.choices if key.startswith(RIVAL_KEYS)]
        return self._describe(keys or ["method.name"])

    def values(self, name: str) -> np.ndarray:
        """One summary entry of each run that has it."""
        found = (summary.get(name) for summary in self.summaries)
        return np.array([value for value in found if isinstance(value, int | float)], float)

    def _describe(self, keys: list[str]) -> str:
        values = {key: (self.settings | self.choices).get(key) for key in keys}
        return ", ".join(
            str(value) if key.endswith((".name", "path", "workload")) else f"{_leaf(key)}={value}"
            for key, value in values.items()
            if value is not None
        )


def load_groups(roots: Iterable[AnyPath]) -> list[Group]:
    settings = {run: _settings_of(run) for run in _finished_runs(roots)}
    groups = []
    for alike in _gather(settings, identity):
        # Runs that share a seed too differ in where they ran, as in a sweep over cluster.actors.
        repeats = len({settings[run]["seed"] for run in alike.runs}) < len(alike.runs)
        groups += _gather({run: settings[run] for run in alike.runs}, dict) if repeats else [alike]

    for key in _telling_keys([group.settings for group in groups]):
        values = [group.settings.get(key) for group in groups]
        for group, value in zip(groups, _shortened(key, values), strict=True):
            group.choices[key] = value
    return sorted(groups, key=lambda group: [_order(v) for v in group.choices.values()])


def _settings_of(run: RunFolder) -> dict[str, Any]:
    """Through today's schema, so that runs of an older release have the newer keys too."""
    try:
        run.read_summary()
        tree = run.read_config()
        # A report runs no code of a run's, so one with parts of its own is taken as written.
        with suppress(InputError):
            tree |= Config.from_dict(tree | {"plugin_path": None}).to_dict()
        return flatten(tree)
    except (yaml.YAMLError, ValueError, TypeError) as error:
        cause = without_any_secrets(str(error))
        raise InputError(f"{run.path}: its config or summary is damaged ({cause})") from None


def _gather(
    runs: dict[RunFolder, dict[str, Any]], choose: Callable[[dict[str, Any]], dict[str, Any]]
) -> list[Group]:
    groups: dict[str, Group] = {}
    for run, settings in runs.items():
        shared = {key: value for key, value in choose(settings).items() if key != "seed"}
        groups.setdefault(repr(sorted(shared.items())), Group(shared)).runs.append(run)
    return list(groups.values())


def spread(values: np.ndarray) -> np.ndarray:
    """The sample standard deviation over runs; zero for one run."""
    return values.std(axis=0, ddof=min(1, len(values) - 1))


def _finished_runs(roots: Iterable[AnyPath]) -> list[RunFolder]:
    runs = {}
    for root in roots:
        if not root.is_dir():
            raise InputError(f"{root}: no such folder")
        for run in find_runs(root):
            if run.finished:
                runs[run.path.resolve()] = run
            else:
                log.warning("Leaving out %s, which has not finished", run.path)
    if not runs:
        raise InputError(f"no finished run in {', '.join(map(str, roots))}")
    return list(runs.values())


def _telling_keys(all_settings: list[dict[str, Any]]) -> list[str]:
    """Enough keys to tell every group from every other, the problem's first."""
    candidates = dict.fromkeys([*LEADING_KEYS, *(key for each in all_settings for key in each)])
    chosen: list[str] = []

    def kinds(keys: list[str]) -> int:
        return len({repr([settings.get(key) for key in keys]) for settings in all_settings})

    for key in sorted(candidates, key=lambda key: key.startswith(RIVAL_KEYS)):
        if kinds([*chosen, key]) > kinds(chosen):
            chosen.append(key)
    return chosen


def _shortened(key: str, values: list[Any]) -> list[Any]:
    """Paths go by their last part where that tells them apart."""
    if not key.endswith("path"):
        return values
    values = [value and shown(value) for value in values]
    names = [value and Path(value).name for value in values]
    return names if len(set(names)) == len(set(values)) else values


def _order(value: Any) -> tuple[int, Any]:
    return (
        (0, 0)
        if value is None
        else (1, value)
        if isinstance(value, int | float)
        else (2, str(value))
    )


def _leaf(key: str) -> str:
    return key.rpartition(".")[2]
