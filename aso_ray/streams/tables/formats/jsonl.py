"""JSON Lines: an object on each line, with any keys."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.base import Cells, Column
from aso_ray.streams.tables.formats.opening import TableSource
from aso_ray.streams.tables.formats.text import Lines, TextFile

# Numbers stay text, to be read by the same rules as in every other format.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)
LARGEST_EXACT = 2.0**53
_KEY = re.compile(rb'"[^"]*"\s*:')


@TABLE_SOURCES.register
class JsonLinesSource(TableSource):
    name: Literal["jsonl"]
    """JSON Lines in `data.path`."""
    opening = rb'(\s|(#|//|```).*\n)*+(\{\s*["}]|\[\s*\{)'

    def read_header(self, file: TextFile, data: TableConfig, known: list[str]) -> None:
        file.split = _split_with_json if file.live or data.id is not None else _split


def _split(chunk: Lines) -> Cells:
    """Arrow loses how a number was spelled and which keys a record had. That matters for ids, and
    in the first chunk, from which the label and the notation are told."""
    cells = _split_with_arrow(chunk) if chunk.lines_before else None
    return cells or _split_with_json(chunk)


def _split_with_json(chunk: Lines) -> Cells:
    faults: dict[int, str] = {}
    lines: list[int] = []
    found: defaultdict[str, tuple[list[str | None], list[int]]] = defaultdict(lambda: ([], []))
    for number, line in enumerate(chunk.decode(faults), chunk.lines_before + 1):
        if not line.strip():
            continue
        try:
            record = _parse(line)
        except (ValueError, RecursionError) as error:
            faults[number] = f"is not one JSON object ({getattr(error, 'msg', error)})"
            continue
        for name, value in record.items():
            values, rows = found[name]
            values.append(value)
            rows.append(len(lines))
        lines.append(number)
    columns = {
        name: Column(pa.array(values, pa.string()), np.array(rows))
        for name, (values, rows) in found.items()
    }
    return Cells(np.array(lines, np.int64), columns, faults)


def _split_with_arrow(chunk: Lines) -> Cells | None:
    """None unless each line holds one flat object."""
    if np.any(np.frombuffer(chunk.data, np.uint8)[chunk.line_ends - 2] != ord("}")):
        return None
    if _has_too_many_keys(chunk):
        return None
    try:
        table = _read_with_arrow(chunk.data, None)
        if dates := [it.name for it in table.schema if pa.types.is_timestamp(it.type)]:
            fields = (it.with_type(pa.string()) if it.name in dates else it for it in table.schema)
            table = _read_with_arrow(chunk.data, pa.schema(fields))  # They have rules of their own.
        rows, names = np.arange(len(table)), table.column_names
        columns = [Column(_plain(column.combine_chunks()), rows) for column in table.columns]
    except (pa.ArrowException, ValueError):
        return None
    if len(table) != len(chunk):
        return None
    return Cells(chunk.line_numbers, dict(zip(names, columns, strict=True)), {})


def _has_too_many_keys(chunk: Lines) -> bool:
    """Arrow makes a cell for every key on every line, which for ever new keys takes gigabytes."""
    ends = chunk.line_ends
    sample = b"".join(map(chunk.data.__getitem__, map(slice, ends[:-1:64], ends[1::64])))
    return len(set(_KEY.findall(sample))) * len(ends) > len(chunk.data)


def _read_with_arrow(data: bytes, schema: pa.Schema | None) -> pa.Table:
    reading = pa.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    return pa.json.read_json(pa.BufferReader(data), reading, pa.json.ParseOptions(schema))


def _plain(values: pa.Array) -> pa.Array:
    """Numbers or text. Raises for what is nested, rounded or not UTF-8."""
    floating = pa.types.is_floating(values.type)
    if floating and pc.any(pc.greater_equal(pc.abs(values), LARGEST_EXACT)).as_py():
        raise ValueError("a number may have been rounded")
    if floating or pa.types.is_integer(values.type):
        return values
    values.validate(full=True)
    return values.cast(pa.string())


def _parse(line: str) -> dict[str, str | None]:
    record = _DECODER.decode(line)
    if not isinstance(record, dict):
        raise ValueError("each line must hold {...}")
    if "\\u" in line:
        json.dumps(record, ensure_ascii=False).encode()  # Refuses half of a surrogate pair.
    return _flatten(record.items(), "", {})


def _flatten(
    items: Iterable[tuple[Any, Any]], prefix: str, flat: dict[str, str | None]
) -> dict[str, str | None]:
    """`{"a": {"b": [7]}}` has the column `a.b.0`."""
    for key, value in items:
        if value is None or isinstance(value, str):
            flat[f"{prefix}{key}"] = value
        elif isinstance(value, bool):
            flat[f"{prefix}{key}"] = "true" if value else "false"
        else:
            inner = value.items() if isinstance(value, dict) else enumerate(value)
            _flatten(inner, f"{prefix}{key}.", flat)
    return flat
