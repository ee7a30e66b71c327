"""A sheet of an xlsx workbook, which is then read as CSV is."""

import csv
import io
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import IO, Literal

from aso_ray.core.errors import InputError
from aso_ray.core.objects import AnyPath
from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.delimited import DelimitedSource
from aso_ray.streams.tables.formats.text import TextFile, open_bytes


@TABLE_SOURCES.register
class WorkbookSource(DelimitedSource):
    name: Literal["xlsx"]  # type: ignore[assignment]
    """An Excel workbook in `data.path`."""
    magic = (b"PK\x03\x04",)

    def open(self, data: TableConfig) -> TextFile:
        if data.path is None or data.live:
            raise InputError("data.format: a workbook cannot be read from a pipe")
        file = TextFile(str(data.path), False, partial(_as_csv, data.path, data.sheet), "utf-8")
        file.unit = "row"
        return file

    def read_header(self, file: TextFile, data: TableConfig, known: list[str]) -> None:
        super().read_header(file, data.model_copy(update={"separator": ",", "quotes": True}), known)


@contextmanager
def _as_csv(path: AnyPath, sheet: str | None) -> Iterator[IO[bytes]]:
    """A formula gives the value that was saved with it, and one that failed gives none."""
    import openpyxl  # slow to import

    with open_bytes(path) as source, tempfile.TemporaryFile() as file:
        try:
            book = openpyxl.load_workbook(source, read_only=True, data_only=True)
        except Exception:  # of zip, of XML or of its own
            raise InputError(
                f"{path}: is an archive, but no xlsx workbook: save it as CSV"
            ) from None
        with closing(book):
            if sheet is not None and sheet not in book.sheetnames:
                raise InputError(f"data.sheet: {path} has only {', '.join(book.sheetnames)}")
            rows = book.worksheets[0] if sheet is None else book[sheet]
            text = io.TextIOWrapper(file, "utf-8", newline="")
            csv.writer(text).writerows(
                [None if cell.data_type == "e" else cell.value for cell in row] for row in rows
            )
            text.detach().seek(0)
        yield file
