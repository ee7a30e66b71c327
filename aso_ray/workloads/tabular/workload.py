"""Online deep learning on a table: each row is predicted before its label is seen."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import Ints
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.tables.config import TableConfig
from aso_ray.streams.tables.stream import TableStream, open_table
from aso_ray.workloads.base import PredictionLines, Reported, Workload
from aso_ray.workloads.tabular.config import OdlWorkloadConfig
from aso_ray.workloads.tabular.learner import Problem, TableLearner
from aso_ray.workloads.tabular.pipeline.ranking import ranking
from aso_ray.workloads.tabular.predictions import PredictionTable, Scored, require_positive

log = logging.getLogger(__name__)

# A line of metrics costs as much as a hundred rows, so a short run writes few.
FEWEST_RECORDS = 20
MOST_SAMPLES_PER_RECORD = 10_000
LIVE_SAMPLES_PER_RECORD = 1000
# A row's width is not known ahead. This is one of some hundred inputs.
SAMPLE_BYTES = 1024
# A longer table may have classes that its first block lacks.
FIRST_BLOCK_ROWS = 10_000
# The other keys of `data` say how a table is read, which is part of the model.
PER_RUN_KEYS = ("path", "sheet", "shuffle", "missingness")
MENDABLE_KEYS = "bad_rows missing_markers keep_labels quotes encoding task feature_budget"


class OdlWorkload(Workload):
    config_type = OdlWorkloadConfig
    config: OdlWorkloadConfig
    reported = Reported(
        measures=(
            *("errors", "mae", "rmse", "coverage", "balanced_accuracy", "log_loss", "auc"),
            *("majority_errors", "last_label_errors"),
        ),
        headlines=("errors", "mae"),
        curves={
            "error/cumulative": "cumulative error",
            "error/recent": "recent error",
            "quality/balanced_accuracy": "balanced accuracy",
            "quality/log_loss": "log loss",
            "quality/coverage": "coverage of the 90% interval",
        },
        baselines={"error/cumulative": "baseline/"},
        shares={"hedge": "hedge weight"},
    )
    sample_bytes = SAMPLE_BYTES
    state_sections = ("model.", "optim.", "labels.", "data.id", "data.key", "method.name")
    inherited_keys = (
        *(f"data.{key}" for key in TableConfig.model_fields if key not in PER_RUN_KEYS),
        *("labels.", "outputs."),
    )
    mendable_keys = (*(f"data.{key}" for key in MENDABLE_KEYS.split()), "outputs.threshold")

    def __init__(self, config: OdlWorkloadConfig, earlier: Position | None = None) -> None:
        self.config, self._earlier = config, earlier
        # Standard input can be opened only once, so the stream that tells the task is kept.
        stream = self._open(shuffled=False)
        self._unread: TableStream | None = stream
        try:
            _require_fitting(config, stream)
        except InputError:
            stream.close()
            raise
        self._describe(config, stream.task == "regression", stream.absent_is_zero)

    def _describe(self, config: OdlWorkloadConfig, regression: bool, absent_is_zero: bool) -> None:
        self.config, self.default_rate = config, config.default_rate
        self.uses_gpu = config.model.uses_gpu
        self.tiny = not self.uses_gpu
        self.problem = Problem(
            regression=regression,
            absent_is_zero=absent_is_zero,
            has_ids=config.data.id is not None,
            labels=config.labels,
            seed=config.seed,
            forecast=config.model.forecast,
            quantiles=config.outputs.quantiles,
        )

    def open_stream(self) -> TableStream:
        stream, self._unread = self._unread or self._open(shuffled=False), None
        return stream

    def open_shuffled(self) -> Stream:
        if self.config.labels.horizon is not None:
            raise InputError("method.name: shuffling would undo the horizon (labels.delay)")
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

    def prediction_lines(
        self, stream: Stream, learner: TableLearner, header: Sequence[str]
    ) -> PredictionLines | None:
        if not (self.config.predictions or stream.live):
            return None
        assert isinstance(stream, TableStream)
        table = PredictionTable(
            stream.vocabulary,
            self.config.outputs,
            [] if stream.live else stream.first_classes,
            header,
        )
        return lambda rows, before: table.lines(
            Scored(before, stream.origins, rows.labels, learner.predictions())
        )

    def summarize(
        self, learner: TableLearner, evaluations: list[dict[str, float]]
    ) -> dict[str, Any]:
        summary, config = learner.summary(), self.config
        timed = "series" in summary or config.data.time or config.labels.horizon is not None
        if timed and not config.data.shuffle and (late := summary.get("out_of_order_rows")):
            log.warning(
                f"{late:,} rows came after a later one, and were predicted with what it had "
                "taught. For errors that hold in use, sort the table by its time"
            )
        return summary | self._ranking(learner.chances())

    def _ranking(self, chances: Ints) -> dict[str, Any]:
        outputs, positive = self.config.outputs, None
        if outputs.positive is not None:
            if (positive := self.vocabulary.known_class(outputs.positive)) is None:
                log.warning("outputs.positive: no label has been %r", outputs.positive)
        elif len(chances) == 2:
            positive = int(chances[:, 1].sum(axis=1).argmin())
        figures = ranking(chances, positive, outputs.threshold)
        if figures and positive is not None:
            return {"positive_class": self.vocabulary.classes[positive]} | figures
        return figures

    def _open(self, shuffled: bool) -> TableStream:
        config, data = self.config, self.config.data
        if data.path and data.path.is_dir() and config.file_names:
            found = [path for name in config.file_names if (path := data.path / name).is_file()]
            if not found:
                raise InputError(f"data.path: {data.path} has no {' or '.join(config.file_names)}")
            data = data.model_copy(update={"path": found[0]})
        stream = open_table(data, config.seed, config.max_samples, shuffled, self._earlier)
        self.vocabulary = stream.vocabulary
        return stream


def _require_fitting(config: OdlWorkloadConfig, stream: TableStream) -> None:
    regression, outputs = stream.task == "regression", config.outputs
    if config.labels.horizon is not None and not stream.has_clock:
        raise InputError("labels.delay: a duration needs a clock. Name its column in data.time")
    if config.labels.horizon is not None and config.data.shuffle:
        raise InputError("data.shuffle: shuffling would undo the horizon (labels.delay)")
    if outputs.quantiles and not (regression and config.model.forecast):
        raise InputError("outputs.quantiles: are for a regression under model.forecast=true")
    if outputs.positive is not None and regression:
        raise InputError("outputs.positive: is for classes, and the label is an amount")
    if (stream.length or 0) < FIRST_BLOCK_ROWS or stream.vocabulary.classes:
        require_positive(outputs, [*stream.vocabulary.classes, *stream.first_classes])
