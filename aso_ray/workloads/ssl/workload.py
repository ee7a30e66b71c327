"""Self-supervised learning on video, seen from the driver."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from aso_ray.machine import usable_cores
from aso_ray.streams.base import Stream
from aso_ray.streams.video.dataset import find_dataset
from aso_ray.streams.video.stream import FrameStream
from aso_ray.workloads.base import Ask, Workload
from aso_ray.workloads.learner import Learner, LearnerSetup
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.evaluation import Evaluation

MOST_DECODERS = 16


class SslWorkload(Workload):
    config_type = SslConfig
    config: SslConfig
    default_rate = 1e-3
    uses_gpu = True
    smallest_batch = 2

    def __init__(self, config: SslConfig) -> None:
        super().__init__(config)
        self.dataset = find_dataset(config.data)
        self.sample_bytes = 3 * config.data.width * config.data.height
        self.evaluations = config.evaluate.times if self.dataset.heldout else 0
        self._decoders = min(usable_cores() + 1, MOST_DECODERS)

    def open_stream(self) -> Stream:
        return FrameStream(self.dataset.stream, self._decoders, self.dataset.facts)

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        return partial(_build_learner, self.config)

    def samples_per_record(self, length: int | None) -> int:
        return self.config.batch_size

    def evaluate(self, ask: Ask) -> dict[str, float]:
        return self._evaluation.measure(ask)

    def summarize(self, ask: Ask, evaluations: list[dict[str, float]]) -> dict[str, Any]:
        if not evaluations:
            return {}
        untrained = {
            f"untrained_{name}": value
            for name, value in evaluations[0].items()
            if name != "probe_accuracy_best"
        }
        return evaluations[-1] | untrained

    @cached_property
    def _evaluation(self) -> Evaluation:
        return Evaluation(self.config.evaluate, self.dataset, self._decoders)


def _build_learner(config: SslConfig, setup: LearnerSetup) -> Learner:
    from aso_ray.workloads.ssl.learner import SslLearner  # only a replica needs torch

    return SslLearner(config, setup)
