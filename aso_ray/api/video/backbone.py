"""A backbone that is ready to use: a video run's, or a timm model as it was published."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path

import numpy as np
from torch import nn

from aso_ray.api.video.features import Embedded, Features, embedded, embedded_on
from aso_ray.api.video.preprocessing import Preprocessing
from aso_ray.cluster.layout import ClusterConfig
from aso_ray.cluster.placement import saved_run_layout
from aso_ray.config import Config, load_config
from aso_ray.config.sources import Overrides, parse_overrides
from aso_ray.core.errors import InputError
from aso_ray.core.learner import LearnerSetup
from aso_ray.core.population import Replica
from aso_ray.core.rules import Rule
from aso_ray.streams.video.clip import Clip, FrameFormat
from aso_ray.streams.video.dataset import find_dataset
from aso_ray.streams.video.listing import ClipFinder
from aso_ray.training.saved import SavedRun
from aso_ray.workloads.ssl.config import AdaptConfig, SslConfig
from aso_ray.workloads.ssl.evaluation import CALIBRATION_FRAMES, Evaluation, calibration_frames
from aso_ray.workloads.ssl.learner import BEST, FROZEN, TEACHER, SslLearner
from aso_ray.workloads.ssl.models import is_timm
from aso_ray.workloads.ssl.weights import first_weights, section

log = logging.getLogger(__name__)


def open_backbone(model: str | Path, overrides: Overrides = ()) -> "Backbone":
    """A run folder, or `timm/NAME`."""
    if is_timm(str(model)) and not Path(model).is_dir():
        return Published(str(model), overrides)
    return Trained(model, overrides)


def probe(run: str | Path, overrides: Overrides = ()) -> dict[str, float]:
    """Evaluate a backbone, on other data if `data.probe_path` or `data.heldout_path` is given."""
    backbone = open_backbone(run, overrides)
    dataset = find_dataset(backbone.data, training=False)
    has_loss = isinstance(backbone, Trained)  # a published model comes without our objective
    if not (dataset.heldout if has_loss else dataset.probe_test):
        keys = "data.probe_path=..." + (" or data.heldout_path=..." if has_loss else "")
        raise InputError(f"nothing to evaluate on: give {keys}")
    if isinstance(backbone, Trained):
        backbone.with_head = True
    else:
        dataset.heldout = []
    return Evaluation(backbone.task.evaluate, dataset).measure(Replica(backbone.learner))


class Backbone:
    def __init__(self, config: Config, overrides: Overrides) -> None:
        assert isinstance(config.task, SslConfig)
        self.cluster = _asked_cluster(config.training.cluster, overrides)
        self.task = config.task.model_copy(update={"adapt": AdaptConfig()})
        # These calls leave nothing behind, and a sweep's cache went when the sweep ended.
        self.data = self.task.data.model_copy(update={"cache": None})
        self.preprocessing = Preprocessing.at(self.task.model.name, self.task.augment.size)
        layout = saved_run_layout(config.training.cluster, uses_gpu=True)
        self._setup = LearnerSetup(Rule(0), 0, layout.device, layout.threads)

    @cached_property
    def learner(self) -> SslLearner:
        """Calibrated."""
        raise NotImplementedError

    @property
    def network(self) -> nn.Module:
        return self.learner.calibrated.backbone

    @property
    def finder(self) -> ClipFinder:
        """Its clips give the frames that `features` takes."""
        return ClipFinder(self._frame_format())

    @property
    def features(self) -> Features:
        """It can be sent to an actor."""
        return self.preprocessing.features

    def embedded(self, clips: Sequence[Clip]) -> Iterator[Embedded]:
        through = partial(embedded_on, self.cluster) if self.cluster and clips[1:] else embedded
        empty = True
        for block in through(self.learner, self.features, clips):
            empty = False
            yield block
        if empty:
            raise InputError(f"no frame is readable, not even of {clips[0].name}")

    def _frame_format(self) -> FrameFormat:
        return self.preprocessing.frame_format(self.data.frame_format)


def _asked_cluster(merged: ClusterConfig, overrides: Overrides) -> ClusterConfig | None:
    """Only the call can ask for actors. Where the run was trained says nothing of now."""
    given = {key.removeprefix("cluster.") for key in parse_overrides(overrides)}
    cluster = ClusterConfig(**merged.model_dump(include=given))
    if merged.gpus_per_actor == 0:
        cluster = cluster.model_copy(update={"gpus_per_actor": 0})
    return cluster if given & {"actors", "address"} and cluster.actors != 0 else None


class Published(Backbone):
    """It samples as the preset `video` does. Without `augment.size`, pictures are prepared as its
    makers did."""

    def __init__(self, name: str, overrides: Overrides) -> None:
        given, own = parse_overrides(overrides), Preprocessing.own(name)
        settings = {"model.name": name, "augment.size": own.size, "data.path": "."}
        super().__init__(load_config("video", settings | given), given)
        if "augment.size" not in given:
            self.preprocessing = own

    @cached_property
    def learner(self) -> SslLearner:
        learner = SslLearner(self.task, self._setup, first_weights(self.task))
        learner.calibrate(np.empty(0))
        return learner


class Trained(Backbone):
    """The model that the run kept, or its newest if it has not finished."""

    with_head = False
    """The objective's loss will be asked for."""

    def __init__(self, run: str | Path, overrides: Overrides) -> None:
        overrides = parse_overrides(overrides)
        self._run = saved = SavedRun(run, "ssl", overrides)
        saved.require_same(saved.config, ("model.",))
        super().__init__(saved.config, overrides)
        self._state = saved.checkpoint.parts["learner"]
        # Version 0.1 embedded frames at their stored size. Its checkpoints still do, so that new
        # embeddings can be compared with those that are kept.
        self._as_stored = FROZEN not in self._state

    @cached_property
    def learner(self) -> SslLearner:
        folder, state = self._run.folder, self._state
        earlier = folder.finished and folder.read_summary().get("kept_model", "last") != "last"
        learner = SslLearner(self.task, self._setup)
        learner.continue_from(state | section(state, BEST) if earlier else state)
        learner.load_teachers(state, TEACHER)
        needed = not earlier and (self.with_head or learner.needs_calibration())
        learner.calibrate(self._training_frames() if needed else np.empty(0))
        return learner

    @property
    def features(self) -> Features:
        return SslLearner.features if self._as_stored else super().features

    def _frame_format(self) -> FrameFormat:
        return self.data.frame_format if self._as_stored else super()._frame_format()

    def _training_frames(self) -> np.ndarray:
        """Overrides of how other footage is sampled must not change the model."""
        trained = load_config(self._run.folder.config).task
        assert isinstance(trained, SslConfig)
        own = trained.data.model_dump(include={"fps", "stride"})
        data = self.data.model_copy(update=own | {"heldout_path": None, "probe_path": None})
        try:
            if clips := find_dataset(data, missing_ok=True).stream:
                return calibration_frames(clips)
        except InputError as error:
            log.warning("Taking BatchNorm's statistics from the run's buffer, since %s", error)
        parts = [contents["frames"] for _, contents in self._run.reader.buffer()]
        frames = np.concatenate(parts) if parts else np.empty(0)
        return frames[np.random.default_rng(0).permutation(len(frames))[:CALIBRATION_FRAMES]]
