import gzip
import json
import math
from itertools import count

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.formats import parquet, text
from aso_ray.streams.tables.stream import open_table


class Tables:
    """Writes small tables, and reads them back as plain data."""

    def __init__(self, folder):
        self._paths = (folder / f"table-{number}" for number in count())
        self._streams = []

    def write(self, content, path=None):
        path = path or next(self._paths)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def save(self, records, kind, path=None):
        """`records` as csv, tsv, aligned, jsonl, arff or parquet, with or without `.gz`."""
        content = _serialise(records, kind.removesuffix(".gz"))
        return self.write(gzip.compress(content) if kind.endswith(".gz") else content, path)

    def open(self, source, seed=0, limit=None, shuffled=False, earlier=None, **keys):
        path = self.write(source) if isinstance(source, str | bytes) else source
        self._streams.append(
            open_table(TableConfig(path=path, **keys), seed, limit, shuffled, earlier)
        )
        return self._streams[-1]

    def read(self, source, **keys):
        return self.named(self.open(source, **keys))

    @staticmethod
    def named(stream, count=10**6):
        """The next rows as (features by name, label)."""
        rows, vocabulary = stream.read(count), stream.vocabulary
        result = []
        for index, label in enumerate(rows.labels.tolist()):
            row = rows[index : index + 1]
            names = [str(vocabulary.features[feature]) for feature in row.features]
            if math.isnan(label):
                label = None
            elif stream.task == "classification":
                label = vocabulary.classes[int(label)]
            result.append((dict(zip(names, row.values.tolist(), strict=True)), label))
        return result

    @staticmethod
    def arrays(rows):
        labels = np.nan_to_num(rows.labels, nan=-1)
        return [it.tolist() for it in (rows.first_entry, rows.features, rows.values, labels)]

    @staticmethod
    def records(rows, seed=0):
        """Some values missing; categories and classes that keep arriving."""
        draw = np.random.default_rng(seed)
        return [
            {
                "size": None if draw.random() < 0.2 else int(draw.integers(-999, 999)) / 4,
                "colour": None if draw.random() < 0.2 else f"c{draw.integers(2 + row // 10)}",
                "count": int(draw.integers(100)),
                "kind": None if draw.random() < 0.1 else f"k{draw.integers(2 + row // 40)}",
            }
            for row in range(rows)
        ]

    def close(self):
        for stream in self._streams:
            stream.close()


def _serialise(records, kind):
    if kind == "parquet":
        sink = pa.BufferOutputStream()
        pa.parquet.write_table(pa.Table.from_pylist(records), sink, row_group_size=70)
        return sink.getvalue().to_pybytes()
    if kind == "jsonl":
        return "".join(json.dumps(record) + "\n" for record in records).encode()
    separator, missing = {"tsv": ("\t", ""), "aligned": ("   ", "NA"), "arff": (",", "?")}.get(
        kind, (",", "")
    )
    header = separator.join(records[0])
    if kind == "arff":
        attributes = "".join(f"@attribute '{name}' string\n" for name in records[0])
        header = f"% made up\n@relation test\n{attributes}@data"
    rows = [[missing if it is None else str(it) for it in record.values()] for record in records]
    return "".join(line + "\n" for line in [header, *map(separator.join, rows)]).encode()


@pytest.fixture
def tables(tmp_path):
    made = Tables(tmp_path)
    yield made
    made.close()


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a small file is read in many blocks."""
    monkeypatch.setattr(text, "CHUNK_BYTES", 400)
    monkeypatch.setattr(parquet, "BATCH_CELLS", 1)
