"""Self-supervised learning on video, seen from the driver."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.video.dataset import find_dataset
from aso_ray.workloads.base import Reported, Workload
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.evaluation import Evaluation
from aso_ray.workloads.ssl.learner import SslLearner
from aso_ray.workloads.ssl.weights import read_weights

BACKLOG_BATCHES = 2


class SslWorkload(Workload):
    config_type = SslConfig
    config: SslConfig
    reported = Reported(
        measures=("heldout_loss", "probe_accuracy", "knn_accuracy"),
        headlines=("probe_accuracy", "heldout_loss"),
        curves={
            "eval/probe_accuracy": "probe accuracy",
            "eval/knn_accuracy": "kNN accuracy",
            "eval/heldout_loss": "held-out loss",
        },
    )
    default_rate = 1e-3
    uses_gpu = raceable = True
    smallest_batch = 2
    mendable_keys = ("compiled_layers",)

    def __init__(self, config: SslConfig, earlier: Position | None = None) -> None:
        super().__init__(config)
        self.dataset = find_dataset(config.data, missing_ok=earlier is not None)
        self.sample_bytes = 3 * config.data.width * config.data.height
        self.evaluations = config.evaluate.times if self.dataset.heldout else 0
        self._weights = None
        # With an earlier position comes a checkpoint, which has the weights.
        if config.model.weights_path is not None and earlier is None:
            self._weights = read_weights(config.model.weights_path)

    def open_stream(self) -> Stream:
        data = self.config.data
        backlog = BACKLOG_BATCHES * self.config.batch_size
        return data.find_source().open(data, self.dataset, backlog)

    def open_shuffled(self) -> Stream:
        if not self.dataset.stream and self.config.max_samples is None:
            raise InputError("method.name: a URL may never end, so shuffling needs max_samples")
        return super().open_shuffled()

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        return partial(SslLearner, self.config, weights=self._weights)

    def samples_per_record(self, length: int | None) -> int:
        return self.config.batch_size

    def evaluate(self, learner: SslLearner) -> dict[str, float]:
        return self._evaluation.measure(learner)

    def summarize(self, learner: SslLearner, evaluations: list[dict[str, float]]) -> dict[str, Any]:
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
        dataset = self.dataset
        # A live feed has no fixed frames to calibrate on, so those of the evaluation stand in.
        clips = dataset.stream or dataset.probe_train or dataset.heldout
        return Evaluation(self.config.evaluate, dataset, clips)
