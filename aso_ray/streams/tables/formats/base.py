"""What every format yields: cells, not yet understood as numbers, categories or dates."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from aso_ray.core.errors import InputError
from aso_ray.streams.base import Position


class Column(NamedTuple):
    """Text or numbers, each with the row of the block that it belongs to."""

    values: pa.Array
    rows: np.ndarray


@dataclass
class Cells:
    """A block of rows as the file has them."""

    lines: np.ndarray
    """The line on which each row ends."""
    columns: dict[str, Column]
    faults: dict[int, str]
    """What is wrong, by line. A line that could not be split has a fault and no row."""
    pairs: tuple[np.ndarray, Column] | None = None
    """LIBSVM's indices and their values, which are too sparse to be kept by column."""
    as_written: Callable[[str], pa.Array] | None = None
    """Gives a column's text, where the format has made nulls of `NA` and the like for speed."""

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


class Chunk(Protocol):
    """Some lines of a file, not yet split into cells."""

    @property
    def lines_before(self) -> int: ...

    def __len__(self) -> int: ...

    def after(self, line: int) -> Self:
        """What is left once the file's lines up to `line` are dropped."""

    def place(self, line: int) -> Position:
        """The place after `line`, with a checksum of all before it."""


AnyChunk = TypeVar("AnyChunk", bound=Chunk)


class TableFile(ABC, Generic[AnyChunk]):
    """An open table. Its source looks at the first chunk, and sets `layout` and `split`."""

    chunk: AnyChunk
    """The last that was split and, until one is, the first."""
    _handed_out: bool
    split: Callable[[AnyChunk], Cells]
    unit = "line"
    """What `Cells.lines` counts."""
    share_read: float | None = None
    """How much of the file, as stored, has been read."""

    def __init__(self, name: str, live: bool) -> None:
        self.name, self.live, self.layout = name, live, TableLayout()
        self.passed_lines = 0
        """Those of the header, or up to the place that was sought."""
        self._start()

    @abstractmethod
    def _read_chunks(self) -> Generator[AnyChunk, None, None]:
        """From the start, and at least one."""

    def chunks(self) -> Iterator[AnyChunk]:
        """From the present one on."""
        yield self.chunk
        while self._advance():
            yield self.chunk

    def next_cells(self) -> Cells | None:
        if self._handed_out and not self._advance():
            return None
        self._handed_out = True
        return self.split(self.chunk.after(self.passed_lines))

    def seek(self, place: Position) -> None:
        """Raises InputError if what lies before the `place` has changed."""
        line, checksum = place["line"], place["checksum"]
        self.passed_lines = max(self.passed_lines, line)
        # A last line that was still being written is passed over, however it came to end.
        if "before_last" in place:
            line, checksum = line - 1, place["before_last"]
        self.close()
        self._start()
        while self.chunk.lines_before + len(self.chunk) < line and self._advance():
            pass
        self.chunk = self.chunk.after(line)
        found = self.chunk.place(line)
        if (found["line"], found["checksum"]) != (line, checksum):
            raise self.changed()

    def close(self) -> None:
        self._chunks.close()

    def error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}: {message}")

    def changed(self) -> InputError:
        return InputError(
            f"{self.name}: the data has changed since the run read it. To go on with another "
            "table, start a run on it with --from"
        )

    def _start(self) -> None:
        self._chunks = self._read_chunks()
        self.chunk, self._handed_out = next(self._chunks), False

    def _advance(self) -> bool:
        if (following := next(self._chunks, None)) is not None:
            self.chunk = following
        return following is not None
