"""Rows on their way from the reader: cut short, or shuffled."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aso_ray.streams.tables.rows import Rows

BLOCK_ENTRIES = 1 << 19


@dataclass
class RowBlock:
    """Rows, and for each the line up to which the file had to be read."""

    rows: Rows
    lines: np.ndarray

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, part: slice) -> "RowBlock":
        return RowBlock(self.rows[part], self.lines[part])


def first_rows(blocks: Iterator[RowBlock], count: int) -> Iterator[RowBlock]:
    while count > 0 and (block := next(blocks, None)) is not None:
        yield block[:count]
        count -= len(block)


def shuffle(blocks: Iterator[RowBlock], key: int) -> Iterator[RowBlock]:
    held = list(filter(len, blocks))
    if not held:
        return
    last_line = held[-1].lines[-1]
    rows = Rows.concatenate([block.rows for block in held])
    del held
    order = np.random.default_rng(key).permutation(len(rows))
    most = len(rows) // (len(rows.features) // BLOCK_ENTRIES + 1) + 1
    # Small blocks come first, since nothing is learned until one is ready.
    size = most // 8 + 1
    while len(order):
        chosen, order, size = order[:size], order[size:], min(2 * size, most)
        yield RowBlock(rows.take(chosen), np.full(len(chosen), last_line))
