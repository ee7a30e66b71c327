"""A bounded memory of the latest labelled rows."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from aso_ray.kernels.compiled import Record, fields, inlined, record
from aso_ray.kernels.simd import CACHE_LINE, prefetch
from aso_ray.workloads.tabular.pipeline.examples import Example

MOST_ROWS = 16384
FEWEST_ENTRIES = 2**15
MOST_ENTRIES = 2**21

CURSOR = fields(
    kept=np.int64,
    oldest=np.int64,  # the first row that has not been overwritten
    end=np.int64,  # how many entries have been used, over all turns of the circle
)
ROW = fields(start=np.int64, length=np.int64, label=np.float64, weight=np.float64)


class Replay(NamedTuple):
    """Rows lie end to end in a circle of entries, so wide rows are remembered for less long."""

    cursor: Record
    rows: np.ndarray
    inputs: NDArray[np.uint32]
    values: NDArray[np.float32]


def empty_replay(entries: int) -> Replay:
    inputs, values = np.zeros(entries, np.uint32), np.zeros(entries, np.float32)
    rows = np.zeros(MOST_ROWS, ROW)
    rows["weight"] = 1
    return Replay(record(CURSOR), rows, inputs, values)


def enlarged(replay: Replay, entries: int) -> Replay:
    inputs, values = np.zeros(entries, np.uint32), np.zeros(entries, np.float32)
    inputs[: len(replay.inputs)], values[: len(replay.values)] = replay.inputs, replay.values
    return replay._replace(inputs=inputs, values=values)


@inlined
def entries_needed(cursor: Record, width: int) -> int:
    """A short stream gets a small circle, which reaches its full size before it would wrap."""
    entries = FEWEST_ENTRIES
    while entries < min(cursor.end + width, MOST_ENTRIES) or entries < width:
        entries *= 4
    return entries


@inlined
def keep(replay: Replay, example: Example) -> None:
    cursor, entries, size = replay.cursor, len(replay.inputs), len(example.inputs)
    if cursor.end % entries + size > entries:
        cursor.end += -cursor.end % entries
    row = replay.rows[cursor.kept % MOST_ROWS]
    row.start, row.length, row.label, row.weight = cursor.end, size, example.label, example.weight
    kept = example_in(replay, cursor.kept % MOST_ROWS)
    for entry in range(size):
        kept.inputs[entry], kept.values[entry] = example.inputs[entry], example.values[entry]
    cursor.end += size
    cursor.kept += 1
    cursor.oldest = max(cursor.oldest, cursor.kept - MOST_ROWS)
    while replay.rows[cursor.oldest % MOST_ROWS].start < cursor.end - entries:
        cursor.oldest += 1


@inlined
def choose(replay: Replay, reach: int, draw: float) -> int:
    """The place of one of the last `reach` rows. Squaring the uniform `draw` favours the recent
    ones."""
    cursor = replay.cursor
    age = int(min(reach, cursor.kept - cursor.oldest) * draw**2)
    return (cursor.kept - 1 - age) % MOST_ROWS


@inlined
def example_in(replay: Replay, place: int) -> Example:
    row = replay.rows[place]
    start = row.start & (len(replay.inputs) - 1)  # The length is a power of two.
    end = start + row.length
    return Example(replay.inputs[start:end], replay.values[start:end], row.label, row.weight)


@inlined
def prefetch_row(replay: Replay, place: int) -> None:
    """And the next one, to which a choice moves when one more row is kept."""
    for offset in 0, 2 * replay.rows.itemsize - 1:
        prefetch(replay.rows.ctypes.data + np.uintp(place * replay.rows.itemsize + offset))


@inlined
def prefetch_example(example: Example) -> None:
    for offset in range(0, example.inputs.itemsize * len(example.inputs) + CACHE_LINE, CACHE_LINE):
        prefetch(example.inputs.ctypes.data + np.uintp(offset))
        prefetch(example.values.ctypes.data + np.uintp(offset))
