"""A replica of the self-supervised model, with its copy of the buffer on its device."""

import copy

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Ints
from aso_ray.workloads.ssl.augment import Renderer, centre_square, transposed_product
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.cpu.banded import banded_product
from aso_ray.workloads.ssl.cpu.layers import use_compiled_layers
from aso_ray.workloads.ssl.models import build_backbone
from aso_ray.workloads.ssl.objectives.base import Objective
from aso_ray.workloads.ssl.weights import load_backbone
from aso_ray.workloads.torch_learner import TorchLearner
from aso_ray.workloads.torch_state import seeded

FROZEN = "frozen_statistics"


class SslLearner(TorchLearner):
    """Statistics taken from narrow footage cost a pretrained backbone much of its accuracy, so
    those that came with `weights` serve in training too."""

    model: Objective

    def __init__(
        self, config: SslConfig, setup: LearnerSetup, weights: Arrays | None = None
    ) -> None:
        compiled = config.compiled_layers and setup.device == "cpu"
        with seeded(config.seed):
            backbone, features = build_backbone(config.model.name, config.augment.size)
            if weights is not None:
                load_backbone(backbone, weights)
            if compiled:
                use_compiled_layers(backbone)
            model = config.loss.build(backbone, features, config.model)
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        super().__init__(model, setup._replace(bf16=config.precision != "float32"))
        self.config = config
        self._freeze_statistics(weights is not None)
        product = banded_product if compiled else transposed_product
        self._renderer = Renderer(config.augment.size, self.to_device, product)
        self._frame_size = config.data.height, config.data.width
        shape = setup.slots, *self._frame_size, 3
        self._buffer = torch.empty(shape, dtype=torch.uint8, device=self.device)
        self.calibrated = self.model

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        if not (kept := store != NO_SLOT).all():
            samples, store = samples[kept], store[kept]
        self._buffer.index_copy_(0, self.to_device(store), self.to_device(samples))

    def batch(self, slots: Ints, key: int) -> Tensor:
        return self._views(self._buffer.index_select(0, self.to_device(slots)), key)

    def loss(self, batch: Tensor) -> Tensor:
        return self._loss_of(self.model, batch)

    def warm_up(self) -> None:
        """One pass at full size picks the kernels and claims the memory, or fails before any
        training if there is too little."""
        shape = self.config.batch_size, *self._frame_size, 3
        views = self._views(torch.zeros(shape, dtype=torch.uint8, device=self.device), 0)
        with self._statistics_kept(), self._pass(0), torch.enable_grad():
            with self.autocast():
                loss = self.loss(views)
            loss.backward()
        self._collect_gradient()
        self._score(views, 0)

    def read_slots(self, slots: Ints) -> Arrays:
        return {"frames": self._buffer.index_select(0, self.to_device(slots)).cpu().numpy()}

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        self.ingest(contents["frames"], slots)

    def gauges(self) -> dict[str, float]:
        return super().gauges() | {"train/embedding_spread": self.model.spread.item()}

    def state(self) -> Arrays:
        return super().state() | {FROZEN: np.array([self._frozen])}

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self._freeze_statistics(bool(state.get(FROZEN, False)))

    def continue_from(self, state: Arrays) -> None:
        super().continue_from(state)
        self._freeze_statistics(bool(state.get(FROZEN, False)))

    @torch.no_grad()
    def calibrate(self, frames: np.ndarray) -> None:
        """Set a copy aside for evaluation, with BatchNorm's statistics taken from `frames`: its
        running ones describe only the end of an ordered stream."""
        with self.result():
            model = self.calibrated = copy.deepcopy(self.model)
        if len(frames):
            for layer in _norms(model):
                if layer.training:
                    layer.reset_running_stats()
                    layer.momentum = None  # a plain mean over the batches
            batches = np.array_split(frames, max(len(frames) // self.config.batch_size, 1))
            with self.in_use(), self._pass(0):
                for key, batch in enumerate(batches):
                    model(self._views(self.to_device(batch), key))
        model.eval()

    @torch.inference_mode()
    def features(self, frames: np.ndarray) -> np.ndarray:
        """The calibrated backbone's output on each frame's centre square."""
        outputs = []
        with self.in_use():
            for start in range(0, len(frames), self.config.batch_size):
                part = self.to_device(frames[start : start + self.config.batch_size])
                views = self._renderer.render(part, centre_square(len(part), *self._frame_size))
                with self.autocast():
                    outputs.append(self.calibrated.backbone(views).float())
        return torch.cat(outputs).cpu().numpy()

    @torch.inference_mode()
    def heldout_loss(self, frames: np.ndarray, key: int) -> float:
        with self.in_use():
            views = self._views(self.to_device(frames), key)
            with self.autocast():
                return self._loss_of(self.calibrated, views).item()

    def _descend(self) -> None:
        super()._descend()
        with torch.no_grad():
            self.model.after_step()

    def _views(self, frames: Tensor, key: int) -> Tensor:
        draws = self.model.views(self.config.augment, len(frames), self._frame_size, key)
        return self._renderer.render(frames, draws)

    def _loss_of(self, model: Objective, views: Tensor) -> Tensor:
        outputs = model(views)
        with torch.autocast(self.device.type, enabled=False):
            return model.loss(outputs)

    def _freeze_statistics(self, frozen: bool) -> None:
        self._frozen = frozen
        for layer in _norms(self.model.backbone):
            layer.train(not frozen)


def _norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
