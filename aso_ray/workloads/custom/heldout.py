"""Held-out samples, read once and kept as the batches that every evaluation takes."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aso_ray.workloads.custom.ragged import Collate, map_arrays
from aso_ray.workloads.custom.samples import SampleForm, leaves_of
from aso_ray.workloads.custom.sources import Source, is_loader, peek, single_samples, uncollated

# Each with the number of its samples.
Batches = list[tuple[int, Any]]


def read_heldout(
    source: Source, collate: Collate | None, size: int, floats: type[np.floating]
) -> Batches:
    if collate is None:
        first, samples = peek(single_samples(source))
        form = SampleForm(first, floats)
        groups = enumerate(_in_groups(map(form.keep, samples), size))
        blocks = (form.pack(group, place * size) for place, group in groups)
        return [(len(block), form.unpack(block, torch.from_numpy)) for block in blocks]
    if is_loader(source):
        _, lists = peek(uncollated(source))
    else:
        _, lists = peek(_in_groups(map(copied, single_samples(source)), size))
    return [(_count(group), copied(collate(group))) for group in lists]


def copied(value: Any) -> Any:
    """A deep copy of a view would take along all of the tensor that it is cut from."""
    return map_arrays(
        lambda part: part.detach().clone() if isinstance(part, Tensor) else copy.deepcopy(part),
        value,
    )


def _in_groups(samples: Iterator[Any], size: int) -> Iterator[list[Any]]:
    while group := list(itertools.islice(samples, size)):
        yield group


def _count(group: Any) -> int:
    """A dataset's `__getitems__` may give its samples already stacked, rather than as a list."""
    return len(group if isinstance(group, list) else leaves_of(group)[0])
