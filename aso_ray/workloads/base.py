"""The half of a workload that stays on the driver: its data and its evaluation."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import NonNegativeInt, PositiveInt

from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.plan import Samples
from aso_ray.core.population import Population
from aso_ray.core.rules import OptimConfig
from aso_ray.core.settings import DataPath, Settings, UserPath
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.shuffled import ShuffledStream


class WorkloadConfig(Settings):
    """The keys that every workload has. Each adds its own sections."""

    workload: str
    """What to learn: `ssl`, `odl`, `markov` or `custom`."""
    seed: NonNegativeInt = 0
    """Seeds the weights, the sampling and the augmentation."""
    batch_size: PositiveInt = 1
    """New samples taken in at each step, and the size of a batch."""
    max_samples: PositiveInt | None = None
    """End the stream early."""
    from_path: DataPath | None = None
    """A run whose model this one starts from. `--from` sets it."""
    plugin_path: UserPath | None = None
    """A Python file that registers parts of your own. Reading the config runs it."""
    precision: Literal["bf16", "float32"] | None = None
    """Of the passes: `float32`, or `bf16` where there is any. Unset: bf16 for `ssl` on a GPU."""
    optim: OptimConfig = OptimConfig()

    @property
    def writes_stdout(self) -> bool:
        """The run needs standard output for its results."""
        return False

    def left_to(self, saved: Self) -> tuple[str, ...]:
        """The keys that it takes from a saved run, if it goes on with that run or its model."""
        return ()

    def in_sweep(self, shared: Path) -> Self:
        """The config for one of many runs, which may keep what they have in common in `shared`."""
        return self


class Reported(NamedTuple):
    """What a report shows of a workload's runs."""

    measures: tuple[str, ...] = ()
    """Entries of the summary, in the order of the table's columns."""
    headlines: tuple[str, ...] = ()
    """Those that are plotted against a fixed κ."""
    curves: Mapping[str, str] = {}
    """Tags of the metrics, and the label of each one's axis."""
    baselines: Mapping[str, str] = {}
    """For a curve, the prefix of the tags to draw beside it."""
    shares: Mapping[str, str] = {}
    """Groups of tags that add up to one, and the label of each one's axis."""
    prefix: str | None = None
    """Entries of the summary that start so are measures too, and their `eval/` tags curves."""


# Given the samples that were just ingested and the count before them, their lines of CSV.
PredictionLines = Callable[[Samples, int], bytes]


class Workload(ABC):
    """Building one checks the user's input, and raises InputError for what is wrong with it.

    The `learner` that some methods get is the workload's own, or a stand-in for one on an actor.
    """

    config_type: ClassVar[type[WorkloadConfig]]
    reported: ClassVar[Reported] = Reported()

    default_rate: float
    """The learning rate where `optim.rate` is unset."""
    sample_bytes: int
    """What one slot of the buffer takes, roughly."""
    tiny: bool = False
    """A step costs less than a call to an actor, so `cluster.actors: auto` stays in-process."""
    uses_gpu: bool = False
    raceable: bool = False
    """Its learner can find its rate, average its weights, and take a lane in a round."""
    could_forget: bool = False
    """Its model comes with knowledge that no loss on the stream measures."""
    smallest_batch: int = 1
    evaluations: int = 0
    """`evaluate` is called before training and at this many even marks along the stream."""

    state_sections: ClassVar[tuple[str, ...]] = ("model.",)
    """The keys on which two learners must agree for one to take over the other's state."""
    inherited_keys: ClassVar[tuple[str, ...]] = ()
    """Those that `--from` takes over, unless they are given."""
    mendable_keys: ClassVar[tuple[str, ...]] = ()
    """Those that a resumed run may change, since the model means the same under either value."""

    def __init__(self, config: WorkloadConfig, earlier: Position | None = None) -> None:
        """`earlier` is the position in the checkpoint that the model comes from, if any: the run's
        own, or that of the run which it starts from."""
        self.config = config

    @abstractmethod
    def open_stream(self) -> Stream:
        """A fresh stream, at its start. The trainer applies `max_samples`."""

    def open_shuffled(self) -> Stream:
        """The first `max_samples` samples of the stream, in random order."""
        return ShuffledStream(self.open_stream(), self.config.max_samples, self.config.seed)

    @abstractmethod
    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        """It is pickled and called on nodes that may not see the data."""

    @abstractmethod
    def samples_per_record(self, length: int | None) -> int:
        """How many samples one line of metrics covers, on a stream of that length."""

    def prediction_lines(
        self, stream: Stream, learner: Any, header: Sequence[str]
    ) -> PredictionLines | None:
        """What writes the run's predictions, if it keeps any, under the `header` that they have."""
        return None

    def evaluate(self, population: Population) -> dict[str, float]:
        """Costly measurements of the present weights, which leave training as it was."""
        return {}

    def summarize(self, learner: Any, evaluations: list[dict[str, float]]) -> dict[str, Any]:
        """The workload's entries of `summary.json`, given all that `evaluate` returned."""
        return {}
