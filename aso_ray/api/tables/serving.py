"""A table run that goes on with requests in place of its table."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from aso_ray.api.tables.http_server import listening, served
from aso_ray.config import load_config
from aso_ray.config.sources import Overrides, parse_overrides
from aso_ray.core.errors import InputError
from aso_ray.core.settings import local_path
from aso_ray.store.folder import claim
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.tables.requests import RequestStream
from aso_ray.streams.tables.roles import known_names
from aso_ray.streams.tables.rows import Rows
from aso_ray.training.runner import run
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.base import PredictionLines
from aso_ray.workloads.tabular.config import OdlWorkloadConfig
from aso_ray.workloads.tabular.learner import TableLearner
from aso_ray.workloads.tabular.pipeline.late_labels import MatchById
from aso_ray.workloads.tabular.predictions import CLASS_PREFIX, PredictionTable, Scored
from aso_ray.workloads.tabular.workload import OdlWorkload

log = logging.getLogger(__name__)

JOURNAL = "requests.jsonl"
IN_PROCESS = {"cluster.actors": 0, "max_samples": None}


def serve(
    folder: str | Path, overrides: Overrides = (), *, host: str = "127.0.0.1", port: int = 8000
) -> dict[str, Any]:
    """Answer requests until Ctrl-C, and return the run's summary."""
    overrides = parse_overrides(overrides) | IN_PROCESS
    folder = local_path(folder, "DIR")  # each answer waits for the disk
    with listening(host, port) as socket:
        SavedRun(folder, "odl", overrides)
        with claim(folder):
            saved = SavedRun(folder, "odl")
            position = saved.checkpoint.notes["position"]
            _give_ids(saved, position)
            config = load_config(saved.folder.config, overrides)
            assert isinstance(config.task, OdlWorkloadConfig)
            workload = ServedWorkload(config.task, position, saved.folder.path / JOURNAL)
        with served(socket, workload.requests.waiting, workload.gauges, workload.started):
            try:
                return run(config, folder, resume=True, workload=workload)
            finally:
                if (answer := workload.requests.answer) and not answer.done():
                    answer.set_exception(OSError("the run has ended"))


def _give_ids(saved: SavedRun, position: Position) -> None:
    if "first_index" in position["schema"]:
        raise InputError(f"{saved.folder.path}: has learned from LIBSVM, and requests name columns")
    settings = saved.config.to_dict()
    if settings["data"]["id"] is None:
        name, taken = "id", {it.casefold() for it in known_names(position["schema"])}
        while name in taken:
            name = f"row_{name}"
        settings["data"]["id"] = name
        saved.folder.write_config(settings)


class ServedWorkload(OdlWorkload):
    def __init__(self, config: OdlWorkloadConfig, position: Position, journal: Path) -> None:
        self.requests = RequestStream(config.data, position, journal)
        self.vocabulary = self.requests.vocabulary
        self.started: Future[None] = Future()
        self._describe(config, self.requests.task == "regression", absent_is_zero=False)

    def open_stream(self) -> RequestStream:  # type: ignore[override]
        return self.requests

    def gauges(self) -> dict[str, float]:
        return self._learner.gauges() | self._learner.labels.counts()

    def prediction_lines(
        self, stream: Stream, learner: TableLearner, header: Sequence[str]
    ) -> PredictionLines:
        """Each block is also part of an answer, which goes out with its request's last row."""
        assert isinstance(learner.labels, MatchById)
        requests, outputs, self._learner = self.requests, self.config.outputs, learner
        requests.knows = learner.labels.knows
        logged = PredictionTable(self.vocabulary, outputs, header=header)
        answers: list[dict[str, Any]] = []

        def lines(rows: Rows, before: int) -> bytes:
            scored = Scored(before, requests.origins, rows.labels, learner.predictions())
            columns = logged.columns(scored)
            if requests.answer:
                answers.extend(self._as_answers(columns, scored))
                if requests.taken == len(requests.chunk):
                    requests.answer.set_result(answers.copy())
                    answers.clear()
            return logged.as_lines(columns, before)

        self.started.set_result(None)
        return lines

    def _as_answers(self, columns: dict[str, pa.Array], scored: Scored) -> list[dict[str, Any]]:
        """All classes go by name, also those that came after the file's columns were settled."""
        left_out = {"row", "line", "label"}
        left_out |= {it for it in columns if it.startswith(CLASS_PREFIX)} - set(
            scored.origins.cells
        )
        answers = pa.table({n: it for n, it in columns.items() if n not in left_out}).to_pylist()
        values, probabilities, _ = scored.predictions
        for answer, value, chances in zip(answers, values, probabilities.round(6), strict=True):
            if len(chances) and not np.isnan(value):
                names = map(str, self.vocabulary.classes)
                answer["probabilities"] = dict(zip(names, chances.tolist(), strict=False))
        return answers
