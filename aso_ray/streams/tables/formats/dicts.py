"""Rows that Python code yields as dicts, piped to the reader of JSON Lines."""

import json
import os
import threading
from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

import numpy as np

from aso_ray.streams.tables.cells.mappings import as_cell
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats.jsonl import JsonLinesSource
from aso_ray.streams.tables.formats.text import TextFile


class RowSource(JsonLinesSource):
    """A subclass has a `name`, its keys and `rows`, and goes into TABLE_SOURCES."""

    reads_path = False
    opening = b""

    @abstractmethod
    def rows(self) -> Iterable[Mapping[str, Any]]:
        """Unless it is `live`, each call gives the same rows from the first on, and maybe more."""

    def open(self, data: TableConfig) -> TextFile:
        file = TextFile(f"the source {self.name}", self.live, self._pipe, "utf-8")
        file.unit = "row"
        return file

    @contextmanager
    def _pipe(self) -> Iterator[BinaryIO]:
        """`rows` has a thread of its own, so that it may wait while the run saves or stops."""
        reading, writing = os.pipe()
        failures: list[BaseException] = []

        def write() -> None:
            with suppress(BrokenPipeError), os.fdopen(writing, "w", 1 if self.live else -1) as pipe:
                try:
                    pipe.writelines(_ENCODER.encode(row) + "\n" for row in self.rows())
                except BaseException as error:  # raised again, if the reader gets this far
                    failures.append(error)

        threading.Thread(target=write, daemon=True).start()
        with os.fdopen(reading, "rb") as pipe:
            yield pipe
        if failures:
            raise failures[0]


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.integer) and value.dtype.kind not in "mM":
        return value.tolist()  # A whole number may be an id, which a float would respell.
    if isinstance(value, Collection):
        return dict(value) if isinstance(value, Mapping) else str(value)
    return as_cell(value, "data.source")


_ENCODER = json.JSONEncoder(default=_as_json)
