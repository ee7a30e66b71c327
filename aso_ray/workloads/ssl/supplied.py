"""A learner that keeps the BatchNorm statistics which came with supplied weights."""

import copy

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm
from torch.optim.swa_utils import update_bn

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Arrays
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.learner import SslLearner

FROZEN = "frozen_statistics"


class BackboneLearner(SslLearner):
    """Statistics taken from narrow footage cost a pretrained backbone much of its accuracy, so
    those that it came with serve in training too. Its state says so to whoever takes it over."""

    def __init__(
        self, config: SslConfig, setup: LearnerSetup, backbone: Arrays | None = None
    ) -> None:
        super().__init__(config, setup, backbone)
        self._freeze(backbone is not None)

    def state(self) -> Arrays:
        return super().state() | {FROZEN: np.array([self._frozen])}

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self._freeze(bool(state.get(FROZEN, False)))

    def continue_from(self, state: Arrays) -> None:
        super().continue_from(state)
        self._freeze(bool(state.get(FROZEN, False)))

    def calibrate(self, frames: np.ndarray) -> None:
        if len(frames) and not self._frozen:
            super().calibrate(frames)
            return
        model = self.calibrated = copy.deepcopy(self.model).eval()
        if len(frames):  # the projection head is the run's own
            batches = np.array_split(frames, max(len(frames) // self.config.batch_size, 1))
            views = (self._two_views(self.to_device(b), key) for key, b in enumerate(batches))
            with torch.no_grad():
                update_bn(map(model.backbone, views), model.head)

    def _freeze(self, frozen: bool) -> None:
        self._frozen = frozen
        for layer in self.model.backbone.modules():
            if isinstance(layer, _BatchNorm):
                layer.train(not frozen)
