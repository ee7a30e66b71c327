"""LIBSVM: a label, then `index:value` for each feature that is not zero."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aso_ray.streams.tables.numbers import matches, to_mask
from aso_ray.streams.tables.source import Cells, Column, Pairs
from aso_ray.streams.tables.text import Chunk
from aso_ray.streams.tables.text_source import TextSource

LABEL = "label"


class LibsvmSource(TextSource):
    def split(self, chunk: Chunk) -> Cells:
        faults: dict[int, str] = {}
        lines = pa.array(chunk.lines(faults), pa.string())
        if b"#" in chunk.data or b"qid:" in chunk.data:
            lines = pc.replace_substring_regex(lines, r"#.*|qid:\S+", "")
        lines = pc.ascii_trim_whitespace(lines)
        filled = to_mask(pc.not_equal(lines, ""))
        by_row = pc.ascii_split_whitespace(lines.filter(filled))
        words = Column(by_row.flatten(), pc.list_parent_indices(by_row).to_numpy())

        is_pair = to_mask(pc.match_substring(words.values, ":"))
        is_label = ~is_pair & (np.diff(words.rows, prepend=-1) > 0)
        labels = Column(words.values.filter(is_label), words.rows[is_label])
        cells = Cells(chunk.line_numbers[filled], {LABEL: labels}, faults)
        cells.reject(labels, matches(labels.values, ","), "the label", "is more than one label")
        is_pair = matches(words.values, r"^\d{1,10}:[^:]+$")
        cells.reject(words, ~is_pair & ~is_label, "a feature", "is not index:value")

        halves = pc.split_pattern(words.values.filter(is_pair), ":")
        indices = pc.cast(pc.list_element(halves, 0), pa.int64()).to_numpy()
        cells.pairs = Pairs(indices, Column(pc.list_element(halves, 1), words.rows[is_pair]))
        _reject_repeats(cells, cells.pairs)
        return cells


def _reject_repeats(cells: Cells, pairs: Pairs) -> None:
    keys = np.sort(pairs.cells.rows << 34 | pairs.indices, kind="stable")
    for key in keys[1:][keys[1:] == keys[:-1]].tolist():
        row, index = divmod(key, 1 << 34)
        cells.faults.setdefault(int(cells.lines[row]), f"has the index {index} twice")
