"""A replica of the self-supervised model, with its copy of the buffer on its device."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Ints
from aso_ray.workloads.ssl.augment import Renderer, centre_square, draw
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.cpu.layers import use_compiled_layers
from aso_ray.workloads.ssl.losses import build_loss
from aso_ray.workloads.ssl.models import Encoder
from aso_ray.workloads.ssl.weights import load_backbone
from aso_ray.workloads.torch_learner import TorchLearner
from aso_ray.workloads.torch_state import seeded


class SslLearner(TorchLearner):
    model: Encoder

    def __init__(
        self, config: SslConfig, setup: LearnerSetup, backbone: Arrays | None = None
    ) -> None:
        with seeded(config.seed):
            model = Encoder(config.model, config.augment.size)
        if backbone is not None:
            load_backbone(model.backbone, backbone)
        if setup.device == "cpu":
            use_compiled_layers(model.backbone)
        super().__init__(model, setup._replace(bf16=config.precision != "float32"))
        self.config = config
        self._criterion = build_loss(config.loss)
        self._renderer = Renderer(config.augment.size, self.to_device)
        self._frame_size = config.data.height, config.data.width
        shape = setup.slots, *self._frame_size, 3
        self._buffer = torch.empty(shape, dtype=torch.uint8, device=self.device)
        self.calibrated = self.model

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        if not (kept := store != NO_SLOT).all():
            samples, store = samples[kept], store[kept]
        self._buffer.index_copy_(0, self.to_device(store), self.to_device(samples))

    def batch(self, slots: Ints, key: int) -> Tensor:
        return self._two_views(self._buffer.index_select(0, self.to_device(slots)), key)

    def loss(self, batch: Tensor) -> Tensor:
        return self._loss_of(self.model, batch)

    def warm_up(self) -> None:
        """One pass at full size picks the kernels and claims the memory, or fails before any
        training if there is too little."""
        shape = self.config.batch_size, *self._frame_size, 3
        views = self._two_views(torch.zeros(shape, dtype=torch.uint8, device=self.device), 0)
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
        return {"train/embedding_spread": self.model.spread.item()}

    def calibrate(self, frames: np.ndarray) -> None:
        """Set a copy aside for evaluation, with BatchNorm's statistics taken from `frames`: its
        running ones describe only the end of an ordered stream."""
        self.calibrated = copy.deepcopy(self.model)
        batches = np.array_split(frames, max(len(frames) // self.config.batch_size, 1))
        views = (self._two_views(self.to_device(batch), key) for key, batch in enumerate(batches))
        with self.in_use(), self._pass(0):
            update_bn(views, self.calibrated)
        self.calibrated.eval()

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
            views = self._two_views(self.to_device(frames), key)
            with self.autocast():
                return self._loss_of(self.calibrated, views).item()

    def _two_views(self, frames: Tensor, key: int) -> Tensor:
        draws = draw(self.config.augment, 2 * len(frames), *self._frame_size, key)
        return self._renderer.render(frames, draws)

    def _loss_of(self, model: Encoder, views: Tensor) -> Tensor:
        projections = model(views)
        # bf16 is too coarse to tell candidates apart.
        with torch.autocast(self.device.type, enabled=False):
            return self._criterion(projections)
