"""Scoring a new table with a saved run, without learning from it."""

import sys
from collections.abc import Generator
from contextlib import closing, nullcontext
from pathlib import Path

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
from aso_ray.workloads.tabular.predictions import Scored, prediction_lines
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
    run: str | Path, table: str | Path, out: str | Path | None = None, overrides: Overrides = ()
) -> int:
    """Write a prediction for each row of `table` as CSV, to `out` or standard output.

    The table may lack the label column. Returns the number of rows.
    """
    saved = SavedRun(run, "odl", AS_IT_IS | {"data.path": str(table)} | parse_overrides(overrides))
    saved.require_same(saved.config, OdlWorkload.state_sections)
    assert isinstance(saved.config.task, OdlWorkloadConfig)
    workload = OdlWorkload(saved.config.task, saved.checkpoint.notes["position"])
    layout = saved_run_layout(saved.config.training.cluster, workload.uses_gpu)
    setup = learner_setup(saved.config, workload, build_method(saved.config, workload))
    learner = workload.learner_factory()(
        setup._replace(device=layout.device, threads=layout.threads)
    )
    assert isinstance(learner, TableLearner)
    learner.load_state(saved.checkpoint.parts["learner"])

    count = 0
    with (
        freed_memory_returned(),
        learner.in_use(),
        closing(workload.open_stream()) as stream,
        new_file(Path(out)) if out else nullcontext(sys.stdout.buffer) as file,
        closing(_score(stream, learner)) as scores,
        closing(scores if stream.live else one_ahead(scores)) as blocks,
    ):
        for scored in blocks:
            file.write(prediction_lines(scored, stream.vocabulary))
            file.flush()
            count += len(scored.labels)
    return count


def _score(stream: TableStream, learner: TableLearner) -> Generator[Scored, None, None]:
    before = 0
    while len(rows := stream.read(min(stream.ready(), BLOCK_ROWS))):
        yield Scored(before, stream.lines_read(), rows.labels, learner.predict(rows))
        before += len(rows)
