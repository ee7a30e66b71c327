"""The `model:`, `labels:` and `outputs:` sections of a run on a table."""

import re
from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.registry import Registry
from aso_ray.core.settings import Settings
from aso_ray.streams.tables.config import TableConfig, as_list, is_live
from aso_ray.workloads.base import WorkloadConfig

if TYPE_CHECKING:
    from aso_ray.workloads.tabular.learner import Problem, TableLearner

ADAMW_RATE = 0.001
DAY = 86_400
SECONDS = {"s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY, "mo": 365.2425 / 12 * DAY}
DURATION = re.compile(rf"(\d+(?:\.\d+)?) ?({'|'.join(SECONDS)})")
Level = Annotated[float, Field(gt=0, lt=1)]


class TableModelConfig(Settings):
    """The section `model`. A subclass has a `name` and its keys, and goes into MODELS."""

    sgd_rate: ClassVar[float] = 0.01
    """The default of `optim.rate` under `sgd`."""
    uses_gpu: ClassVar[bool] = False

    forecast: bool = False
    """In a regression, go on from the model's prediction with each series' own recent and seasonal
    labels and with boosted trees, and give an interval."""

    @abstractmethod
    def learner(self, problem: "Problem", setup: LearnerSetup) -> "TableLearner": ...


MODELS: Registry[TableModelConfig] = Registry("aso_ray.workloads.tabular.models")


class LabelsConfig(Settings):
    delay: int | str = 0
    """Each label is withheld until this many more records have been read, or for a duration on
    the table's clock, such as 24h: the forecast's horizon. Units: s, min, h, d, w, mo."""
    max_waiting: int = Field(10_000, ge=1, le=1_000_000)
    """With `data.id`, how many rows may wait for their label before the oldest expires."""
    correctable: int = Field(1000, ge=0, le=1_000_000)
    """With `data.id`, how many of the latest labelled rows can still have their label corrected."""

    @field_validator("delay", mode="before")
    @classmethod
    def _rows_or_duration(cls, delay: Any) -> int | str:
        text = str(delay).strip().lower().removesuffix(".0")
        if text.isdecimal() and int(text) <= 1_000_000:
            return int(text)
        if not DURATION.fullmatch(text):
            raise ValueError(
                f"expected 0 to 1000000 rows, or a duration such as 24h, not {delay!r}"
            )
        return text

    @property
    def horizon(self) -> float | None:
        """In seconds, if the delay is a duration."""
        if not (found := DURATION.fullmatch(str(self.delay))):
            return None
        # So that a month has passed from the first of February to the first of March.
        return float(found[1]) * SECONDS[found[2]] - 3 * DAY * (found[2] == "mo")


class OutputsConfig(Settings):
    quantiles: Annotated[tuple[Level, ...], BeforeValidator(as_list)] = ()
    """A regressor's quantiles to write beside `lower` and `upper`, such as 0.1,0.9."""
    positive: Annotated[str | None, BeforeValidator(lambda it: it if it is None else str(it))] = (
        None
    )
    """The class that is looked for. Unset: the rarer of two."""
    threshold: Level | None = None
    """Predict `positive` from this probability on, and not where it is the likeliest."""

    @model_validator(mode="after")
    def _threshold_has_a_class(self) -> Self:
        if self.threshold and self.positive is None:
            raise ValueError("a threshold needs outputs.positive, the class that it is for")
        return self


class OdlWorkloadConfig(WorkloadConfig):
    workload: str = "odl"
    """What to learn: `odl` predicts each row of a table, then learns from it."""
    data: TableConfig = TableConfig()
    """The table."""
    file_names: tuple[str, ...] = ()
    """If `data.path` is a folder, the table is the first of these files that it holds."""
    labels: LabelsConfig = LabelsConfig()
    """When labels arrive."""
    predictions: bool = False
    """Write each row's prediction to `predictions.csv`. Piped rows always get theirs."""
    outputs: OutputsConfig = OutputsConfig()
    """What is said of each row."""
    model: Annotated[TableModelConfig, MODELS] = Field({"name": "stack"}, validate_default=True)
    """What learns."""

    def left_to(self, saved: Self) -> tuple[str, ...]:
        """A run that began without a forecaster goes on without one."""
        alike = type(self.model) is type(saved.model)
        return ("model.forecast",) if alike and not saved.model.forecast else ()

    @property
    def default_rate(self) -> float:
        return ADAMW_RATE if self.optim.name == "adamw" else self.model.sgd_rate

    @property
    def writes_stdout(self) -> bool:
        return self.data.path is not None and is_live(self.data.path)
