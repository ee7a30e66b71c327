"""JSON Lines: an object on each line, with any keys."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.streams.tables.source import Cells, Column
from aso_ray.streams.tables.text import Chunk
from aso_ray.streams.tables.text_source import TextSource

# Numbers stay text, to be read by the same rules as in every other format.
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)


class JsonLinesSource(TextSource):
    def split(self, chunk: Chunk) -> Cells:
        faults: dict[int, str] = {}
        lines: list[int] = []
        found: defaultdict[str, tuple[list[str | None], list[int]]] = defaultdict(lambda: ([], []))
        for number, line in enumerate(chunk.lines(faults), chunk.lines_before + 1):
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
