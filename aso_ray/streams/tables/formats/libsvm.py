"""LIBSVM: a label, then `index:value` for each feature that is not zero."""

from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aso_ray.streams.tables.cells.numbers import matches, to_mask
from aso_ray.streams.tables.config import TABLE_SOURCES, TableConfig
from aso_ray.streams.tables.formats.base import Cells, Column, TableLayout
from aso_ray.streams.tables.formats.opening import TableSource
from aso_ray.streams.tables.formats.text import Lines, TextFile

LABEL = "label"
INDEX_DIGITS = 10
_NO_PAIRS = rb"(\s|#.*\n|[-+.\d]+ *\n)*+"


@TABLE_SOURCES.register
class LibsvmSource(TableSource):
    name: Literal["libsvm"]
    """LIBSVM's sparse rows in `data.path`."""
    opening = _NO_PAIRS + rb"([-+.\w]+[ \t]+)?(qid:\d+ )?(\d+:[-+.\de]+[ \t]*)++(#.*)?\n"

    def read_header(self, file: TextFile, data: TableConfig, known: list[str]) -> None:
        file.layout, file.split = TableLayout([LABEL]), _split


def _split(chunk: Lines) -> Cells:
    faults: dict[int, str] = {}
    lines = chunk.line_array() if chunk.data.isascii() else pa.array(chunk.decode(faults))
    if b"#" in chunk.data or b"qid:" in chunk.data:
        lines = pc.replace_substring_regex(lines, r"#.*|qid:\S+", "")
    lines = pc.ascii_trim_whitespace(lines)
    filled = to_mask(pc.not_equal(lines, ""))
    by_row = pc.ascii_split_whitespace(lines.filter(filled))
    words = Column(by_row.flatten(), pc.list_parent_indices(by_row).to_numpy())

    halves = pc.split_pattern(words.values, ":")
    parts, starts = halves.values, halves.offsets.to_numpy()
    counts, starts = np.diff(starts), starts[:-1]
    is_label = (counts == 1) & (np.diff(words.rows, prepend=-1) > 0)
    labels = Column(words.values.filter(is_label), words.rows[is_label])
    cells = Cells(chunk.line_numbers[filled], {LABEL: labels}, faults)
    cells.reject(labels, matches(labels.values, ","), "the label", "is more than one label")
    lengths = pc.binary_length(parts).to_numpy()
    is_index = to_mask(pc.ascii_is_decimal(parts)) & (lengths <= INDEX_DIGITS)
    is_pair = (counts == 2) & is_index[starts] & (lengths[starts + counts - 1] > 0)
    cells.reject(words, ~is_pair & ~is_label, "a feature", "is not index:value")

    starts, rows = starts[is_pair], words.rows[is_pair]
    indices = pc.cast(parts.take(starts), pa.int64()).to_numpy()
    cells.pairs = indices, Column(parts.take(starts + 1), rows)
    keys = np.sort(rows << 34 | indices, kind="stable")
    for key in keys[1:][keys[1:] == keys[:-1]].tolist():
        row, index = divmod(key, 1 << 34)
        cells.faults.setdefault(int(cells.lines[row]), f"has the index {index} twice")
    return cells
