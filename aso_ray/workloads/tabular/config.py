"""The `model:` and `labels:` sections of a run on a table."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.registry import Registry
from aso_ray.core.settings import Settings
from aso_ray.streams.tables.config import TableConfig, is_live
from aso_ray.workloads.base import WorkloadConfig

if TYPE_CHECKING:
    from aso_ray.workloads.tabular.learner import Problem, TableLearner

ADAMW_RATE = 0.001


class TableModelConfig(Settings):
    """The section `model`. A subclass has a `name` and its keys, and goes into MODELS."""

    sgd_rate: ClassVar[float] = 0.01
    """The default of `optim.rate` under `sgd`."""
    uses_gpu: ClassVar[bool] = False

    @abstractmethod
    def learner(self, problem: "Problem", setup: LearnerSetup) -> "TableLearner": ...


MODELS: Registry[TableModelConfig] = Registry("aso_ray.workloads.tabular.models")


class LabelsConfig(Settings):
    delay: int = Field(0, ge=0, le=1_000_000)
    """Simulate late labels: each is withheld until this many more records have been read."""
    max_waiting: int = Field(10_000, ge=1, le=1_000_000)
    """With `data.id`, how many rows may wait for their label before the oldest expires."""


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
    model: Annotated[TableModelConfig, MODELS] = Field({"name": "stack"}, validate_default=True)
    """What learns."""

    @property
    def default_rate(self) -> float:
        return ADAMW_RATE if self.optim.name == "adamw" else self.model.sgd_rate

    @property
    def writes_stdout(self) -> bool:
        return self.data.path is not None and is_live(self.data.path)
