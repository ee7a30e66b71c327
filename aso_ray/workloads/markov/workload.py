"""The synthetic experiment of Patel et al., section 5.1."""

from collections.abc import Callable
from functools import partial
from typing import Any

from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.markov import MarkovConfig, MarkovStream, mixing_time
from aso_ray.workloads.base import Reported, Workload, WorkloadConfig
from aso_ray.workloads.markov.learner import MarkovLearner

RECORDS = 500


class MarkovWorkloadConfig(WorkloadConfig):
    data: MarkovConfig = MarkovConfig()


class MarkovWorkload(Workload):
    config_type = MarkovWorkloadConfig
    config: MarkovWorkloadConfig
    reported = Reported(
        measures=("excess_risk", "last_mse", "incoming_mse", "stream_mse"),
        headlines=("excess_risk",),
        curves={
            "risk/stationary_mse": "MSE under the stationary distribution",
            "risk/incoming_mse": "MSE on incoming samples",
        },
    )
    tiny = True
    state_sections = ("data.dimension",)

    def __init__(self, config: MarkovWorkloadConfig, earlier: Position | None = None) -> None:
        super().__init__(config)
        self.length = min(config.data.length, config.max_samples or config.data.length)
        self.default_rate = self.length**-0.5
        self.sample_bytes = 4 * config.data.sample_size

    def open_stream(self) -> Stream:
        return MarkovStream(self.config.data, self.config.seed)

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        return partial(MarkovLearner, self.config.data, self.config.seed, self.length)

    def samples_per_record(self, length: int | None) -> int:
        # A record's samples are read as one block, which must stay small.
        return max(1, min(self.length // RECORDS, 2**24 // self.sample_bytes))

    def summarize(
        self, learner: MarkovLearner, evaluations: list[dict[str, float]]
    ) -> dict[str, Any]:
        return learner.results() | {"mixing_time": mixing_time(self.config.data.switch_probability)}
