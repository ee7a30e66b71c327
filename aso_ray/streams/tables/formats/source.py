"""What every file format yields: cells, not yet understood as numbers, categories or dates."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.base import Position

# Gives the place after a line of one block, with a checksum of all before it.
Places = Callable[[int], Position]


class Column(NamedTuple):
    """Text or numbers, each with the row of the block that it belongs to."""

    values: pa.Array
    rows: np.ndarray


class Pairs(NamedTuple):
    """LIBSVM's `index:value`, which are too sparse to be kept by column."""

    indices: np.ndarray
    cells: Column


@dataclass
class Cells:
    """A block of rows as the file has them."""

    lines: np.ndarray
    """The line on which each row ends."""
    columns: dict[str, Column]
    faults: dict[int, str]
    """What is wrong, by line. A line that could not be split has a fault and no row."""
    pairs: Pairs | None = None
    as_written: Callable[[str], pa.Array] | None = None
    """Gives a column's text, where the source has made nulls of `NA` and the like for speed."""

    def reject(self, column: Column, bad: np.ndarray, where: str, why: str) -> None:
        """Record a fault for each of the column's cells where the mask `bad` is true."""
        for cell in np.flatnonzero(bad):
            value = str(column.values[cell].as_py())[:60]
            self.faults.setdefault(int(self.lines[column.rows[cell]]), f"{where}: {value!r} {why}")


@dataclass
class TableLayout:
    """What a file says about its columns before its first row."""

    names: list[str] = field(default_factory=list)
    """Empty where the rows name their own columns."""
    has_header: bool = True
    categories: frozenset[str] = frozenset()
    separator: str | None = None
    empty_last: int | None = None
    """The number of a last column that is left out, having no name and no value at first."""


class Source(ABC):
    """An open table."""

    name: str
    layout: TableLayout
    live: bool = False
    """It cannot be read twice, and may never end."""
    unit: str = "line"
    """What `Cells.lines` counts."""

    @abstractmethod
    def next_cells(self) -> Cells | None:
        """The next block, or None at the end."""

    @abstractmethod
    def estimate_rows(self, first: Cells) -> int | None:
        """How many rows to expect, given the first block."""

    @abstractmethod
    def places(self) -> Places:
        """Those of the last block. They stay good when the source reads on."""

    @abstractmethod
    def seek(self, place: Position) -> None:
        """Go on from a `place`. Raises InputError if what lies before it has changed."""

    @abstractmethod
    def close(self) -> None: ...

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}: {message}")

    def changed(self) -> InputError:
        return InputError(
            f"{self.name}: the data has changed since the run read it. To go on with another "
            "table, start a run on it with --from"
        )
