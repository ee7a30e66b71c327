"""Online deep learning on a table: each row is predicted before its label is seen."""

from collections.abc import Callable
from functools import partial
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.stream import TableStream, open_table
from aso_ray.workloads.base import PredictionLines, Reported, Workload
from aso_ray.workloads.tabular.config import OdlWorkloadConfig
from aso_ray.workloads.tabular.learner import Problem, TableLearner
from aso_ray.workloads.tabular.predictions import Scored, prediction_lines

# A line of metrics costs as much as a hundred rows, so a short run writes few.
FEWEST_RECORDS = 20
MOST_SAMPLES_PER_RECORD = 10_000
LIVE_SAMPLES_PER_RECORD = 1000
# A row's width is not known ahead. This is one of some hundred inputs.
SAMPLE_BYTES = 1024
# The other keys of `data` say how a table is read, which is part of the model.
PER_RUN_KEYS = ("path", "shuffle", "missingness")
MENDABLE_KEYS = "bad_rows missing_markers keep_labels quotes encoding task feature_budget"


class OdlWorkload(Workload):
    config_type = OdlWorkloadConfig
    config: OdlWorkloadConfig
    reported = Reported(
        measures=(
            *("errors", "mae", "balanced_accuracy", "log_loss"),
            *("majority_errors", "last_label_errors"),
        ),
        headlines=("errors", "mae"),
        curves={
            "error/cumulative": "cumulative error",
            "error/recent": "recent error",
            "quality/balanced_accuracy": "balanced accuracy",
            "quality/log_loss": "log loss",
        },
        baselines={"error/cumulative": "baseline/"},
        shares={"hedge": "hedge weight"},
    )
    sample_bytes = SAMPLE_BYTES
    state_sections = ("model.", "optim.", "labels.", "data.id", "method.name")
    inherited_keys = (
        *(f"data.{key}" for key in TableConfig.model_fields if key not in PER_RUN_KEYS),
        "labels.",
    )
    mendable_keys = tuple(f"data.{key}" for key in MENDABLE_KEYS.split())

    def __init__(self, config: OdlWorkloadConfig, earlier: Position | None = None) -> None:
        super().__init__(config)
        self._earlier = earlier
        self.uses_gpu = config.model.uses_gpu
        self.tiny = not self.uses_gpu
        self.default_rate = config.default_rate
        # Standard input can be opened only once, so the stream that tells the task is kept.
        stream = self._open(shuffled=False)
        self._unread: TableStream | None = stream
        self.problem = Problem(
            regression=stream.task == "regression",
            absent_is_zero=stream.absent_is_zero,
            has_ids=config.data.id is not None,
            labels=config.labels,
            seed=config.seed,
        )

    def open_stream(self) -> TableStream:
        stream, self._unread = self._unread or self._open(shuffled=False), None
        return stream

    def open_shuffled(self) -> Stream:
        if self.problem.has_ids:
            raise InputError(
                "method.name: shuffling would put labels ahead of their rows (data.id)"
            )
        if self._unread and self._unread.live:
            raise InputError("method.name: standard input cannot be shuffled")
        if self._unread:
            self.open_stream().close()
        return self._open(shuffled=True)

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        return partial(self.config.model.learner, self.problem)

    def samples_per_record(self, length: int | None) -> int:
        if length is None:
            return LIVE_SAMPLES_PER_RECORD
        return min(max(length // FEWEST_RECORDS, 1), MOST_SAMPLES_PER_RECORD)

    def prediction_lines(self, stream: Stream, learner: TableLearner) -> PredictionLines | None:
        if not (self.config.predictions or stream.live):
            return None
        assert isinstance(stream, TableStream)
        return lambda rows, before: prediction_lines(
            Scored(before, stream.lines_read(), rows.labels, learner.predictions()),
            stream.vocabulary,
        )

    def summarize(
        self, learner: TableLearner, evaluations: list[dict[str, float]]
    ) -> dict[str, Any]:
        return learner.summary()

    def _open(self, shuffled: bool) -> TableStream:
        config, data = self.config, self.config.data
        if data.path and data.path.is_dir() and config.file_names:
            found = [path for name in config.file_names if (path := data.path / name).is_file()]
            if not found:
                raise InputError(f"data.path: {data.path} has no {' or '.join(config.file_names)}")
            data = data.model_copy(update={"path": found[0]})
        return open_table(data, config.seed, config.max_samples, shuffled, self._earlier)
