"""The numbers that the user's functions report: the entries of a loss's dict, and metrics."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aso_ray.core.errors import InputError
from aso_ray.workloads.custom.heldout import Batches

Metrics = Mapping[str, Callable[[Any, Any], Any]]
# For each figure, its sum over some samples and their count.
Totals = dict[str, Any]
HELDOUT = "heldout_"
MOST_FIGURES = 256


def split_loss(result: Any) -> tuple[Tensor, dict[str, Any]]:
    """What is minimised, and the other entries that are single numbers."""
    entries = result if isinstance(result, Mapping) else {"loss": result}
    if "loss" not in entries:
        raise InputError(
            f'the loss\'s dict needs an entry "loss" to minimise, and has {[*entries]}'
        )
    if not isinstance(loss := entries["loss"], Tensor):
        raise InputError(
            f'the loss must return a tensor, or a dict with one under "loss", not '
            f"{type(loss).__name__}"
        )
    others = {str(name): it for name, it in entries.items() if name != "loss" and _is_scalar(it)}
    return loss.mean(), others


class Figures:
    """The last pass's other entries. They stay on the device until curves are asked for."""

    def __init__(self, values: Tensor) -> None:
        self.values = values.fill_(math.nan)
        self._places: dict[str, int] = {}

    @torch.no_grad()
    def note(self, entries: dict[str, Any]) -> None:
        if self._places:
            self.values.fill_(math.nan)
        for name, value in entries.items():
            place = self._places.setdefault(name, len(self._places))
            if place >= len(self.values):
                raise InputError(f"the loss has given more than {len(self.values)} named numbers")
            self.values[place].fill_(value if isinstance(value, Tensor) else float(value))

    def curves(self) -> dict[str, float]:
        values = self.values.tolist() if self._places else []
        named = zip(self._places, values, strict=False)
        return {f"train/{name}": value for name, value in named if not math.isnan(value)}


def measure(
    call: Callable[[Any, Any, int], Any],
    loss: Any,
    metrics: Metrics,
    batches: Batches,
    first_key: int,
) -> Totals:
    """`call` applies a function to a batch, with a key for draws."""
    sums: dict[str, Any] = defaultdict(float)
    counts: dict[str, int] = defaultdict(int)
    for key, (size, batch) in enumerate(batches, first_key):
        with torch.enable_grad():  # a loss may take gradients itself
            mean, others = split_loss(call(loss, batch, key))
        with torch.no_grad():
            own = {name: _mean(name, call(each, batch, key)) for name, each in metrics.items()}
        for name, value in ({"loss": mean} | others | own).items():
            sums[name] += size * (value.double() if isinstance(value, Tensor) else float(value))
            counts[name] += size
    return {name: np.array([float(total), counts[name]]) for name, total in sums.items()}


def heldout_means(shares: list[Totals]) -> dict[str, float]:
    names = dict.fromkeys(name for share in shares for name in share)
    totals: Totals = {name: sum(share[name] for share in shares if name in share) for name in names}
    return {HELDOUT + name: float(np.divide(*total)) for name, total in totals.items()}


def _mean(name: str, value: Any) -> Any:
    """Like the loss, a metric may give a value for each sample."""
    if isinstance(value, Tensor | np.ndarray | np.generic | Real):
        return torch.as_tensor(value, dtype=torch.float64).mean()
    raise InputError(f"metrics[{name!r}] must return a number, not {type(value).__name__}")


def _is_scalar(value: Any) -> bool:
    return value.ndim == 0 if isinstance(value, Tensor) else isinstance(value, Real)
