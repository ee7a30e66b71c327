"""Single samples out of whatever the user has: an iterable, a Dataset or a DataLoader."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from operator import itemgetter
from typing import Any

from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from aso_ray.core.errors import InputError
from aso_ray.workloads.custom.ragged import Collate, storable
from aso_ray.workloads.custom.samples import USE_COLLATE, as_array, leaves_of, map_leaves

Source = Iterable[Any] | Dataset[Any]


def open_source(source: Source, collate: Collate | None) -> tuple[Iterator[Any], Collate | None]:
    """The samples, and the function that makes batches of them, if they are not just stacked."""
    own = own_collate(source)
    if not is_loader(source) or not (collate or own):
        return single_samples(source), collate
    first, groups = peek(uncollated(source))
    if own and not collate and not (isinstance(first, list) and storable(first[0])):
        # A checkpoint could not hold these, such as PIL images, but it can hold what they become.
        return _taken_apart(map(own, groups)), None
    return itertools.chain.from_iterable(groups), collate or own


def single_samples(source: Any) -> Iterator[Any]:
    if _gives_batches(source):
        return _taken_apart(source)
    indexed = hasattr(source, "__getitem__")
    if isinstance(source, str | Mapping) or not (indexed or isinstance(source, Iterable)):
        raise InputError(
            f"expected an iterable, a Dataset or a DataLoader, not {type(source).__name__}"
        )
    if isinstance(source, Sized) and not isinstance(source, Iterable):
        # Python's own loop would go on until an IndexError, which a Dataset need never raise.
        return (source[index] for index in range(len(source)))  # type: ignore[index]
    return iter(source)


def is_loader(source: Any) -> bool:
    return isinstance(source, DataLoader) and _gives_batches(source)


def own_collate(source: Any) -> Collate | None:
    own = is_loader(source) and source.collate_fn is not default_collate
    return source.collate_fn if own else None


def uncollated(loader: Any) -> Iterable[Any]:
    """The lists that the loader's `collate_fn` would get, by its own sampler and workers."""
    twin = copy.copy(loader)
    twin.collate_fn, twin.pin_memory, twin._iterator = _unchanged, False, None
    return twin


def count_samples(source: Source) -> int | None:
    with suppress(TypeError):  # a loader has `len` even where its dataset has none
        if isinstance(source, DataLoader) and source.batch_size is not None:
            unindexed = isinstance(source.dataset, IterableDataset)
            count = len(source.dataset if unindexed else source.sampler)  # type: ignore[arg-type]
            return count - count % source.batch_size if source.drop_last else count
        if isinstance(source, Sized) and not _gives_batches(source):
            return len(source)
    return None


def peek(samples: Iterable[Any]) -> tuple[Any, Iterator[Any]]:
    """The first sample, and all of them."""
    iterator = iter(samples)
    for first in iterator:
        return first, itertools.chain([first], iterator)
    raise InputError("there are no samples")


def _gives_batches(source: Any) -> bool:
    # The flag of a loader and of its iterator alike, which is off under batch_size=None.
    return getattr(source, "_auto_collation", False)


def _taken_apart(batches: Iterable[Any]) -> Iterator[Any]:
    """The method draws batches of its own."""
    try:
        for batch in batches:
            arrays = map_leaves(as_array, batch)
            sizes = {leaf.shape[:1] for leaf in leaves_of(arrays)}
            if len(sizes) != 1 or sizes == {()}:
                raise InputError(
                    "the DataLoader's batches must have their samples along the first axis of "
                    "every tensor. Otherwise pass its dataset"
                )
            for index in range(sizes.pop()[0]):
                yield map_leaves(itemgetter(index), arrays)
    except RuntimeError as error:
        if "equal size" not in str(error):
            raise
        raise InputError(f"the DataLoader's samples differ in shape. {USE_COLLATE}") from error


def _unchanged(samples: Any) -> Any:
    return samples
