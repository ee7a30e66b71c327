"""A memory that thins with age, so that a fixed number of slots reaches back over a whole stream.

The past is cut into cells, each a run of consecutive samples that keeps one of them, drawn
uniformly. A new sample is a cell of its own. When the slots run out, the neighbours that are
narrowest for their age merge. Drawing a moment of the past and taking its cell's sample therefore
gives every sample its true weight, with no importance weights and no bunching by chance.
"""

from typing import NamedTuple

import numpy as np

from aso_ray.core.plan import Ints
from aso_ray.kernels.jit import jit
from aso_ray.kernels.randomness import derive, uniform

# Cells widen as this power of their age. 0 would be a reservoir, with no recent detail.
THINNING = 0.5
# One round of merging frees this share of the slots.
FREED_SHARE = 1 / 16
# Positions in `Memory.counts`.
CELLS, SEEN = 0, 1


class Memory(NamedTuple):
    starts: Ints
    """Where each cell starts in the stream, oldest first."""
    slots: Ints
    """Each cell's slot, and after them the free ones."""
    counts: Ints
    fresh: int
    """The newest this many samples are never merged."""
    key: int

    @classmethod
    def empty(cls, size: int, fresh: int, key: int) -> "Memory":
        return cls(np.zeros(size, np.int64), np.arange(size), np.zeros(2, np.int64), fresh, key)


@jit()
def admit(memory: Memory) -> int:
    """The slot for the stream's next sample."""
    if memory.counts[CELLS] == len(memory.slots):
        _thin(memory)
    cell = memory.counts[CELLS]
    memory.starts[cell] = memory.counts[SEEN]
    memory.counts[CELLS] += 1
    memory.counts[SEEN] += 1
    return int(memory.slots[cell])


@jit()
def recall(memory: Memory, batch: Ints, now: int, reach: int, tilt: float, key: int) -> None:
    """Fill `batch` with distinct slots, spread over the `reach` samples before `now`.

    There is one draw in each of `len(batch)` equal strata. A `tilt` above 1 leans to the recent.
    """
    size, starts = len(batch), memory.starts[: memory.counts[CELLS]]
    cell = int(np.searchsorted(starts, now))
    for index in range(size):
        age = int(min(reach, now) * ((index + uniform(key, index)) / size) ** tilt)
        wanted = int(np.searchsorted(starts, now - age)) - 1
        # Older than the last one taken, and leaving a cell for each that is still to come.
        cell = max(min(wanted, cell - 1), size - 1 - index)
        batch[index] = memory.slots[cell]


@jit()
def _thin(memory: Memory) -> None:
    starts, slots, seen = memory.starts, memory.slots, memory.counts[SEEN]
    cells, key = len(slots), derive(memory.key, seen)
    firsts = np.arange(cells - memory.fresh - 1)
    costs = (starts[firsts + 2] - starts[firsts]) / (seen - starts[firsts + 1]) ** THINNING

    merged, gone = np.zeros(cells, np.bool_), np.zeros(cells, np.bool_)
    wanted = max(1, int(cells * FREED_SHARE))
    for first in np.argsort(costs):
        if wanted and not merged[first] and not merged[first + 1]:
            start, middle, end = starts[first : first + 3]
            if uniform(key, first) * (end - start) > middle - start:
                slots[first], slots[first + 1] = slots[first + 1], slots[first]
            merged[first] = merged[first + 1] = gone[first + 1] = True
            wanted -= 1

    kept = 0
    for cell in range(cells):
        if not gone[cell]:
            starts[kept] = starts[cell]
            slots[kept], slots[cell] = slots[cell], slots[kept]
            kept += 1
    memory.counts[CELLS] = kept
