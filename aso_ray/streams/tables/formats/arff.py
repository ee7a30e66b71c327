"""Weka's ARFF: declared attributes above comma-separated rows."""

import re
from typing import Literal

from aso_ray.core.errors import InputError
from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.base import Cells
from aso_ray.streams.tables.formats.delimited import DelimitedSplitter
from aso_ray.streams.tables.formats.dialect import Dialect
from aso_ray.streams.tables.formats.opening import TableSource
from aso_ray.streams.tables.formats.text import Lines, TextFile

_ATTRIBUTE = re.compile(r"""\s*@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))\s*(\S.*)""", re.I)
_DATA = re.compile(rb"^[ \t]*@data\b", re.I | re.M)


class ArffSplitter(DelimitedSplitter):
    def split(self, chunk: Lines) -> Cells:
        if not any(mark in chunk.data for mark in b"%{\\"):
            return super().split(chunk)
        faults: dict[int, str] = {}
        lines = chunk.decode(faults)
        for index, line in enumerate(lines):
            opening = line.lstrip()[:1]
            if opening == "{":
                faults[chunk.lines_before + index + 1] = "sparse ARFF is not read: save as LIBSVM"
            if opening in ("%", "{"):
                lines[index] = ""
        return self._split_with_csv(lines, chunk.lines_before, faults)


@TABLE_SOURCES.register
class ArffSource(TableSource):
    name: Literal["arff"]
    """Weka's ARFF in `data.path`."""
    opening = rb"(\s|%.*\n)*+@relation"

    def read_header(self, file: TextFile, data: TableConfig, known: list[str]) -> None:
        while not (marker := _DATA.search(file.chunk.data)):
            if not file.extend_head():
                raise InputError(f"{file.name}: has no @data line")
        header = Lines(file.chunk.data[: marker.start()], 0, 0).decode({})
        types: dict[str, str] = {}
        for number, line in enumerate(header, 1):
            if line.lstrip().lower().startswith("@attribute"):
                found = _ATTRIBUTE.match(line)
                if not found or (name := found[1] or found[2] or found[3]) in types:
                    raise file.error(number, "expected a new name and a type")
                types[name] = found[4]
        first_quote = re.search(rb"""(?:^|,)\s*(['"])""", file.chunk.data[marker.end() :], re.M)
        quote = first_quote[1].decode() if first_quote else "'"
        dialect = Dialect(",", tuple(types), len(header) + 1, quote=quote, escape="\\")
        nominal = frozenset(name for name, declared in types.items() if declared.startswith("{"))
        file.layout, file.split = dialect.layout(nominal), ArffSplitter(dialect, file.live).split
        file.passed_lines = dialect.header_lines
