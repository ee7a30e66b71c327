"""Scoring a new table with a saved run, without learning from it."""

import os
import sys
from collections.abc import Generator
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from aso_ray.api.tables.frames import beside, saved_as_parquet
from aso_ray.cluster.placement import saved_run_layout
from aso_ray.config.sources import Overrides, parse_overrides
from aso_ray.core.files import new_file
from aso_ray.core.machine import freed_memory_returned
from aso_ray.streams.ahead import one_ahead
from aso_ray.streams.tables.stream import TableStream
from aso_ray.training.runner import build_method, learner_setup
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.tabular.config import OdlWorkloadConfig
from aso_ray.workloads.tabular.learner import TableLearner
from aso_ray.workloads.tabular.predictions import PredictionTable, Scored
from aso_ray.workloads.tabular.workload import OdlWorkload

BLOCK_ROWS = 10_000
# What the run did to its own table for an experiment's sake, and must not do to this one.
AS_IT_IS = {
    "data.shuffle": False,
    "data.missingness.pattern": "random",
    "data.missingness.p": 1,
    "max_samples": None,
}


def predict(
    run: str | Path, table: Any, out: str | Path | None = None, overrides: Overrides = ()
) -> Any:
    """Write a prediction for each row of `table` as CSV, to `out` or standard output, and return
    the number of rows. The table may lack the label column.

    It may be a pandas, polars or Arrow frame. Without `out`, the result is then one of that kind.
    """
    named = isinstance(table, str | os.PathLike)
    with ExitStack() as stack:
        path = (
            table if named else saved_as_parquet(table, stack.enter_context(TemporaryDirectory()))
        )
        workload, learner = opened(run, path, overrides)
        stack.enter_context(freed_memory_returned())
        stack.enter_context(learner.in_use())
        stream = stack.enter_context(closing(workload.open_stream()))
        predictions = PredictionTable(stream.vocabulary, workload.config.outputs)
        scores = stack.enter_context(closing(_score(stream, learner)))
        blocks = stack.enter_context(closing(scores if stream.live else one_ahead(scores)))
        if not (named or out):
            parts = [pa.table(predictions.columns(scored)) for scored in blocks]
            return beside(table, pa.concat_tables(parts))
        file, count = stack.enter_context(new_file(Path(out))) if out else sys.stdout.buffer, 0
        for scored in blocks:
            file.write(predictions.lines(scored))
            file.flush()
            count += len(scored.labels)
        return count


def opened(
    run: str | Path, table: str | Path | None, overrides: Overrides, trained: bool = True
) -> tuple[OdlWorkload, TableLearner]:
    """A run's way of reading, on `table` or else its own; and its learner, or a fresh one."""
    elsewhere = {} if table is None else {"data.path": str(table), "data.sheet": None}
    saved = SavedRun(run, "odl", AS_IT_IS | elsewhere | parse_overrides(overrides))
    saved.require_same(saved.config, OdlWorkload.state_sections)
    assert isinstance(saved.config.task, OdlWorkloadConfig)
    workload = OdlWorkload(saved.config.task, saved.checkpoint.notes["position"])
    layout = saved_run_layout(saved.config.training.cluster, workload.uses_gpu)
    setup = learner_setup(saved.config, workload, build_method(saved.config, workload))
    learner = workload.learner_factory()(
        setup._replace(device=layout.device, threads=layout.threads)
    )
    assert isinstance(learner, TableLearner)
    if trained:
        learner.load_state(saved.checkpoint.parts["learner"])
    return workload, learner


def _score(stream: TableStream, learner: TableLearner) -> Generator[Scored, None, None]:
    before, predict = 0, learner.predictor()
    while len(rows := stream.read(min(stream.ready(), BLOCK_ROWS))):
        yield Scored(before, stream.origins, rows.labels, predict(rows))
        before += len(rows)
