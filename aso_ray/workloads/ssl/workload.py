"""Self-supervised learning on video, seen from the driver."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, cast

from aso_ray.core.errors import InputError
from aso_ray.core.learner import Learner, LearnerSetup
from aso_ray.core.population import Population
from aso_ray.streams.base import Position, Stream
from aso_ray.streams.video.dataset import find_dataset, open_footage
from aso_ray.workloads.base import Reported, Workload
from aso_ray.workloads.ssl import verdict
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.evaluation import Evaluation
from aso_ray.workloads.ssl.learner import SslLearner, teacher_of
from aso_ray.workloads.ssl.models import is_timm
from aso_ray.workloads.ssl.timm_models import pretrained_weights
from aso_ray.workloads.ssl.weights import first_weights

BACKLOG_BATCHES = 2
NO_TEACHER = "To learn without a teacher, give loss.name=simclr"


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
        self.sample_bytes *= 2 if config.data.neighbours else 1
        self.evaluations = config.evaluate.times if self.dataset.heldout else 0
        self.could_forget = is_timm(config.model.name) or config.model.weights_path is not None
        # With an earlier position comes a checkpoint, which has the weights.
        self._weights = first_weights(config) if earlier is None else None
        self._teachers_weights = None
        if (taught := teacher_of(config)) and (earlier is None or config.from_path):
            self._teachers_weights = pretrained_weights(*taught, "loss.teacher", NO_TEACHER)

    def open_stream(self) -> Stream:
        backlog = BACKLOG_BATCHES * self.config.batch_size
        return open_footage(self.config.data, self.dataset, backlog)

    def open_shuffled(self) -> Stream:
        endless = self.config.data.watch or not self.dataset.stream
        if endless and self.config.max_samples is None:
            raise InputError("method.name: a feed may never end, so shuffling needs max_samples")
        return super().open_shuffled()

    def learner_factory(self) -> Callable[[LearnerSetup], Learner]:
        return partial(
            SslLearner, self.config, weights=self._weights, taught=self._teachers_weights
        )

    def samples_per_record(self, length: int | None) -> int:
        return self.config.batch_size

    def evaluate(self, population: Population) -> dict[str, float]:
        results, learner = self._evaluation.measure(population), cast(SslLearner, population.first)
        if len(hits := self._evaluation.hits):
            first = learner.remember(hits, results.get(verdict.SCORE))
            results |= verdict.paired_gain(first, hits) if len(first) == len(hits) else {}
        return results

    def summarize(self, learner: SslLearner, evaluations: list[dict[str, float]]) -> dict[str, Any]:
        return verdict.summary_of(evaluations, self.config.evaluate.keep_best)

    @cached_property
    def _evaluation(self) -> Evaluation:
        dataset = self.dataset
        # A live feed has no fixed frames to calibrate on, so those of the evaluation stand in.
        clips = dataset.stream or dataset.probe_train or dataset.heldout
        return Evaluation(self.config.evaluate, dataset, clips)
