"""Opening a table with the source that is named, or that its content calls for."""

import re
from abc import abstractmethod
from functools import partial
from typing import Any, ClassVar

from aso_ray.core.errors import InputError
from aso_ray.streams.base import SourceConfig
from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.base import TableFile
from aso_ray.streams.tables.formats.several import SeveralFiles, files_of
from aso_ray.streams.tables.formats.text import TextFile, name_of, open_bytes

ARCHIVE_MAGICS = (b"\xd0\xcf\x11\xe0", b"\xfd7zXZ", b"BZh91AY", b"\x28\xb5\x2f\xfd")


class TableSource(SourceConfig):
    """A format of `data.path`. It is told by content, since .txt and .data may hold anything."""

    reads_path = True
    magic: ClassVar[tuple[bytes, ...]] = ()
    """What the files of a binary format start with."""
    opening: ClassVar[bytes] = b""
    """The pattern that those of a text format start with."""

    def open(self, data: TableConfig) -> TableFile:
        return _open_text(data)

    @abstractmethod
    def read_header(self, file: Any, data: TableConfig, known: list[str]) -> None:
        """Set the file's `layout` and `split`. `known` are the columns of an earlier table."""


def open_file(data: TableConfig, known: list[str]) -> TableFile:
    if data.source is None and data.path is None:
        raise InputError("data.path: name a table's file, or - for standard input")
    if data.source is None and data.path and (paths := files_of(data.path)):
        return SeveralFiles(
            data.path, paths, lambda it: open_file(data.model_copy(update={"path": it}), known)
        )
    sources, magic = TABLE_SOURCES.choices(), b"" if data.source else _magic(data)
    name = data.format or next((n for n, it in sources.items() if magic.startswith(it.magic)), None)
    if source := data.source or (name and sources[name](name=name)):
        file = source.open(data)
    else:  # A pipe cannot be opened again once its format is told.
        file = _open_text(data)
        name = _tell_text_format(file)
        source = sources[name](name=name)
    source.read_header(file, data, known)
    return file


def _open_text(data: TableConfig) -> TextFile:
    assert data.path is not None
    if _magic(data).startswith(ARCHIVE_MAGICS):
        raise InputError(f"{data.path}: is an old workbook or an archive: save it as CSV or xlsx")
    return TextFile(name_of(data.path), data.live, partial(open_bytes, data.path), data.encoding)


def _magic(data: TableConfig) -> bytes:
    if data.path is None or data.live:
        return b""
    with open_bytes(data.path) as file:
        return file.read(8)


def _tell_text_format(text: TextFile) -> str:
    while re.fullmatch(rb"(\s|[#%].*\n)*+", text.chunk.data) and text.extend_head():
        pass
    openings = {name: it.opening for name, it in TABLE_SOURCES.choices().items() if it.opening}
    return next((n for n in openings if re.match(openings[n], text.chunk.data, re.I)), "delimited")
