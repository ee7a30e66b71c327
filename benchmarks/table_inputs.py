"""The tables that are timed: public ones, and generated ones of any size and format."""

from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas

import aso_ray
from aso_ray.streams.tables.rows import Rows
from aso_ray.workloads.tabular.workload import OdlWorkload

PRESENT = 30


@dataclass
class Table:
    name: str
    preset: str
    path: Path

    def settings(self, model: str) -> list[str]:
        return [f"data.path={self.path}", f"model.name={model}"]

    def workload(self, model: str, *settings: str) -> OdlWorkload:
        config = aso_ray.load_config(self.preset, [*self.settings(model), *settings])
        return OdlWorkload(config.task)

    @cached_property
    def rows(self) -> Rows:
        with closing(self.workload("stack").open_stream()) as stream:
            return stream.read(10**9)


def magic04(data: Path) -> Table:
    return Table("magic04, 19,020 × 10", "magic04", data / "tables" / "magic04.data")


def elec(data: Path) -> Table:
    return Table("elec.csv, 45,312 × 6", "table", data / "tables" / "elec.csv")


def dense(folder: Path, count: int, width: int, kind: str = "csv") -> Table:
    """Normal features, and a noisy label that needs a product of two."""
    random = np.random.default_rng(0)
    features = random.standard_normal((count, width)).round(4)
    signal = features[:, 0] + features[:, 1] * features[:, 2]
    frame = pandas.DataFrame(features).add_prefix("x")
    frame["label"] = (signal + random.standard_normal(count) > 0).astype(int)
    path = folder / f"dense-{count}-{width}.{kind}"
    if kind == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{kind}")(path, index=False)
    return Table(f"{kind}, {count:,} × {width}", "table", path)


def sparse(folder: Path, count: int, width: int) -> Table:
    """LIBSVM. Each row has one feature from each of PRESENT equal ranges."""
    random = np.random.default_rng(0)
    stride = width // PRESENT
    indices = random.integers(stride, size=(count, PRESENT)) + stride * np.arange(PRESENT)
    labels = random.standard_normal(width)[indices].sum(axis=1) > 0
    path = folder / f"sparse-{count}-{width}.txt"
    np.savetxt(path, np.column_stack([labels, indices + 1]), "%d" + " %d:1" * PRESENT)
    return Table(f"LIBSVM, {count:,} × {PRESENT} of {width:,}", "table", path)
