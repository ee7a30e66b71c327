"""Holding a config against that of a saved run.

Both have been through today's schema, so a key that was added since counts as its default.
"""

from collections.abc import Callable, Container
from typing import Any

from aso_ray.config.schema import Config
from aso_ray.config.sources import resolve
from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.core.settings import PLACEMENT_KEYS, flatten, shown
from aso_ray.workloads import find_workload


def inherit(config: Config, earlier: Config) -> Config:
    """A run that starts from another reads its data in the same way, but for the keys given."""
    if config.task.from_path is None or config.task.workload != earlier.task.workload:
        return config
    workload = find_workload(config.task.workload)
    given, old = config.to_dict(given_only=True), flatten(earlier.to_dict())
    taken = {k: v for k, v in old.items() if k.startswith(workload.inherited_keys)}
    model = {k: v for k, v in _left(config, earlier).items() if k.startswith("model.")}
    return resolve(given, {k: v for k, v in taken.items() if k not in flatten(given)} | model)


def settle(config: Config, saved: Config, chosen: Container[str] = ()) -> Config:
    """Where a config leaves its rate or its replicas to the run, a saved run keeps its own. Keys
    that were `chosen` among others stay as they are."""
    given, old = config.to_dict(), saved.to_dict()
    settled = {key: value for key, value in _left(config, saved).items() if key not in chosen}
    if given["optim"]["rate"] == "auto" != old["optim"]["rate"] and "optim.rate" not in chosen:
        settled |= flatten({"optim": old["optim"]})
    if given["method"].get("replicas", 0) is None:
        settled["method.replicas"] = old["method"].get("replicas")
    return resolve(given, settled)


def _left(config: Config, saved: Config) -> dict[str, Any]:
    alike = type(config.task) is type(saved.task)
    keys = config.task.left_to(saved.task) if alike else ()
    return {key: value for key, value in flatten(saved.to_dict()).items() if key.startswith(keys)}


def difference(saved: Config, given: Config, matters: Callable[[str], bool]) -> str | None:
    """The first key that matters and differs, in words. A section's name comes before its keys."""
    old, new = flatten(saved.to_dict()), flatten(given.to_dict())
    for key in sorted(old | new, key=lambda key: not key.endswith(("workload", ".name"))):
        if matters(key) and old.get(key) != new.get(key):
            was, now = (shown(side.get(key)) for side in (old, new))
            return f"its {key} is {was}, not {now}"
    return None


def require_resumable(saved: Config, given: Config, folder: AnyPath) -> None:
    """Data may have moved or grown: the stream tells what it has seen from what is new."""
    mendable = find_workload(saved.task.workload).mendable_keys
    free = *PLACEMENT_KEYS, "max_samples", "optim.average", *mendable
    old, new = flatten(saved.to_dict()), flatten(given.to_dict())

    def matters(key: str) -> bool:
        moved = key.endswith("path") and old.get(key) and type(old[key]) is type(new.get(key))
        return not moved and not key.startswith(free)

    if found := difference(saved, given, matters):
        raise InputError(f"{folder} holds another run: {found}")
