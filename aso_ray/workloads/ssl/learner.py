"""A replica of the self-supervised model, with its copy of the buffer on its device."""

import copy
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import NO_SLOT, Arrays, Ints
from aso_ray.core.population import ALONE
from aso_ray.workloads.ssl.augment import Renderer, centre_square, transposed_product
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.cpu.banded import banded_product
from aso_ray.workloads.ssl.cpu.layers import use_compiled_layers
from aso_ray.workloads.ssl.models import build_backbone, colours, feature_count, own_size
from aso_ray.workloads.ssl.objectives.base import Objective
from aso_ray.workloads.ssl.teacher import Teacher
from aso_ray.workloads.ssl.weights import arrays_of, load_backbone, section
from aso_ray.workloads.torch_learner import TorchLearner
from aso_ray.workloads.torch_state import seeded

FROZEN = "frozen_statistics"
# Prefixes in the state: the objective's teacher, the first backbone, and the best one evaluated.
TEACHER, ANCHOR, BEST = "teacher.", "anchor.", "best."
# A pretrained network sees more in a larger picture, so that it has something to teach even itself.
TEACHERS_ZOOM = 1.5
# Teachers take so many frames at a time, whatever the number of replicas, to give the same bits.
LOOK_FRAMES = {"cpu": 24, "cuda": 128}


class Batch(NamedTuple):
    views: Tensor
    targets: dict[str, Tensor]
    """Each teacher's features of the frames."""


class SslLearner(TorchLearner):
    """Statistics taken from narrow footage cost a pretrained backbone much of its accuracy, so
    those that came with `weights` serve in training too."""

    model: Objective

    def __init__(
        self,
        config: SslConfig,
        setup: LearnerSetup,
        weights: Arrays | None = None,
        taught: Arrays | None = None,
    ) -> None:
        """`weights` are the backbone's first, and `taught` those of the objective's teacher."""
        self.config, self._compiled = config, config.compiled_layers and setup.device == "cpu"
        with seeded(config.seed):
            backbone, features = self._build(config.model.name, config.augment.size, weights)
            model = config.loss.build(backbone, features, config.model)
            teaching = teacher_of(config)
            teacher = teaching and self._build(*teaching, taught)[0]
        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        usual = "float32" if setup.device == "cpu" else "bf16"
        super().__init__(model, setup._replace(bf16=(config.precision or usual) == "bf16"))
        self._renderer = self._renderer_for(config.model.name, config.augment.size)
        self._frame_size = config.data.height, config.data.width
        shape = setup.slots, 2 if config.data.neighbours else 1, *self._frame_size, 3
        self._buffer = torch.empty(shape, dtype=torch.uint8, device=self.device)
        self._unseen = np.zeros(setup.slots, bool)
        """The slots that the teachers have yet to look at."""
        self._teachers: dict[str, Teacher] = {}
        if teaching and teacher:
            self._add_teacher(TEACHER, teacher, *teaching)
        self._heldout_targets: dict[int, Tensor] = {}
        self._remembered: Arrays = {}
        self._set_pretrained(weights is not None)
        self.calibrated = self.model

    def ingest(self, samples: np.ndarray, store: Ints) -> None:
        if not (kept := store != NO_SLOT).all():
            samples, store = samples[kept], store[kept]
        moments = samples.reshape(len(store), *self._buffer.shape[1:])
        self._buffer.index_copy_(0, self.to_device(store), self.to_device(moments))
        self._unseen[store] = bool(self._teachers)

    def catch_up(self) -> None:
        """Each frame is looked at by one replica, which tells the others."""
        slots, team = np.flatnonzero(self._unseen), self.peers or ALONE
        size = LOOK_FRAMES.get(self.device.type, 1)
        parts = [
            self.to_device(slots[start : start + size]) for start in range(0, len(slots), size)
        ]
        for teacher in self._teachers.values():
            own = range(team.rank, len(parts), team.size)
            seen = {n: teacher.look(self._buffer[parts[n], 0], self.autocast) for n in own}
            for place, part in enumerate(parts):
                features = seen[place].contiguous() if place in seen else teacher.targets[part]
                team.broadcast([features], place % team.size)
                teacher.targets[part] = features
        self._unseen[slots] = False

    def batch(self, slots: Ints, key: int) -> Batch:
        places = self.to_device(slots)
        targets = {name: teacher.targets[places] for name, teacher in self._teachers.items()}
        return Batch(self._views(self._buffer.index_select(0, places), key), targets)

    def loss(self, batch: Batch) -> Tensor:
        return self._loss_of(self.model, batch)

    def warm_up(self) -> None:
        """One pass at full size picks the kernels and claims the memory, or fails before any
        training if there is too little."""
        frames = self._buffer.new_zeros(self.config.batch_size, 1, *self._frame_size, 3)
        targets = {
            name: teacher.look(frames[:2, 0], self.autocast)[:1].expand(len(frames), -1)
            for name, teacher in self._teachers.items()
        }
        batch = Batch(self._views(frames, 0), targets)
        with self._statistics_kept(), self._pass(0), torch.enable_grad():
            with self.autocast():
                loss = self.loss(batch)
            loss.backward()
        self._collect_gradient()
        self._score(batch, 0)

    def read_slots(self, slots: Ints) -> Arrays:
        places = self.to_device(slots)
        contents = dict(zip(("frames", "neighbours"), self._buffer[places].unbind(1), strict=False))
        contents |= {f"{name}targets": it.targets[places] for name, it in self._teachers.items()}
        unseen = {"unseen": self._unseen[slots]} if self._teachers else {}
        return {name: part.contiguous().cpu().numpy() for name, part in contents.items()} | unseen

    def write_slots(self, slots: Ints, contents: Arrays) -> None:
        moments = [contents[name] for name in ("frames", "neighbours") if name in contents]
        self.ingest(np.stack(moments, axis=1), slots)
        for name, teacher in self._teachers.items():
            teacher.targets[self.to_device(slots)] = self.to_device(contents[f"{name}targets"])
            self._unseen[slots] = contents["unseen"]

    def gauges(self) -> dict[str, float]:
        return super().gauges() | {"train/embedding_spread": self.model.spread.item()}

    def state(self) -> Arrays:
        state = super().state() | {FROZEN: np.array([self._frozen])} | self._remembered
        for name, teacher in self._teachers.items():
            state |= arrays_of(teacher.network, name)
        return state

    def load_state(self, state: Arrays) -> None:
        super().load_state(state)
        self._set_pretrained(bool(state.get(FROZEN, False)))
        self.load_teachers(state, TEACHER, ANCHOR)
        self._remembered = {name: part for name, part in state.items() if name.startswith(BEST)}

    def continue_from(self, state: Arrays) -> None:
        """Under an objective with other heads, those start afresh."""
        own = arrays_of(self.model, "weights.")
        if own.keys() != {name for name in state if name.startswith("weights.")}:
            heads = {n: it for n, it in own.items() if not n.startswith("weights.backbone.")}
            kept = ("weights.backbone.", ANCHOR, FROZEN)
            state = heads | {name: it for name, it in state.items() if name.startswith(kept)}
        super().continue_from(state)
        self._set_pretrained(bool(state.get(FROZEN, False)))
        self.load_teachers(state, ANCHOR)

    def load_teachers(self, state: Arrays, *names: str) -> None:
        for name in self._teachers.keys() & names:
            if weights := section(state, name):
                load_backbone(self._teachers[name].network, weights)

    def needs_calibration(self) -> bool:
        """For the backbone's features. A head may need it even so."""
        return any(layer.training for layer in _norms(self.model.backbone))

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
                    model(self._views(self.to_device(batch)[:, None], key))
        model.eval()

    def remember(self, hits: np.ndarray, score: float | None) -> np.ndarray:
        """Keep the calibrated model if its score is the best so far. Returns the first `hits`."""
        kept = self._remembered
        if score is not None and score >= kept.get(f"{BEST}score", [score])[0]:
            kept[f"{BEST}score"] = np.array([score])
            kept |= arrays_of(self.calibrated, f"{BEST}weights.")
        return kept.setdefault(f"{BEST}first_hits", hits)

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
        """The objective's alone. A key must always come with the same frames."""
        with self.in_use():
            pixels, known = self.to_device(frames), self._heldout_targets
            if TEACHER in self._teachers and key not in known:
                known[key] = self._teachers[TEACHER].look(pixels, self.autocast)
            targets = {TEACHER: known[key]} if key in known else {}
            batch = Batch(self._views(pixels[:, None], key), targets)
            with self.autocast():
                return self._loss_of(self.calibrated, batch).item()

    def _descend(self) -> None:
        super()._descend()
        with torch.no_grad():
            self.model.after_step()

    def _views(self, moments: Tensor, key: int) -> Tensor:
        """A sample's views are of its frame and of its neighbour in turn, where it has one."""
        count, held = moments.shape[:2]
        draws = self.model.views(self.config.augment, count, self._frame_size, key)
        each = len(draws.top) // count
        if held not in (1, each):
            moments = moments.repeat(1, each, 1, 1, 1)[:, :each]
        return self._renderer.render(moments.flatten(0, 1), draws)

    def _loss_of(self, model: Objective, batch: Batch) -> Tensor:
        """The anchor is part of the loss, so a race cannot be won by forgetting."""
        passes: list[Tensor] = []
        with model.backbone.register_forward_hook(lambda *call: passes.append(call[-1])):
            outputs = model(batch.views)
        with torch.autocast(self.device.type, enabled=False):
            taught = TEACHER in batch.targets
            loss = model.loss((outputs, batch.targets[TEACHER]) if taught else outputs)
            if (anchor := batch.targets.get(ANCHOR)) is None:
                return loss
            features = passes[0].float().unflatten(0, (len(anchor), -1))
            drift = 1 - functional.cosine_similarity(features, anchor[:, None], dim=2).mean()
            return loss + self.config.adapt.anchor * drift

    def _build(self, name: str, size: int, weights: Arrays | None) -> tuple[nn.Module, int]:
        network, features = build_backbone(name, size)
        if weights is not None:
            load_backbone(network, weights)
        if self._compiled:
            use_compiled_layers(network)
        return network, features

    def _renderer_for(self, name: str, size: int) -> Renderer:
        product = banded_product if self._compiled else transposed_product
        return Renderer(size, self.to_device, product, colours(name))

    def _add_teacher(self, role: str, network: nn.Module, name: str, size: int) -> None:
        network.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        targets = self.weights.new_zeros(len(self._buffer), feature_count(network, size))
        self._teachers[role] = Teacher(network, self._renderer_for(name, size), targets)

    def _set_pretrained(self, pretrained: bool) -> None:
        self._frozen, backbone = pretrained, self.model.backbone
        for layer in _norms(backbone):
            layer.train(not pretrained)
        if pretrained and self.config.adapt.anchor:
            name, size = self.config.model.name, self.config.augment.size
            # Built anew, since a copy would bring all of our flat tensors with it.
            with seeded(0):
                first, _ = self._build(name, size, arrays_of(backbone))
            with suppress(RuntimeError, AssertionError):  # it takes one size alone
                feature_count(first, _zoomed(name, size))
                size = _zoomed(name, size)
            self._add_teacher(ANCHOR, first, name, size)


def teacher_of(config: SslConfig) -> tuple[str, int] | None:
    """Its name, and the side at which it sees a frame."""
    if (taught := config.loss.taught_by()) is None:
        return None
    name, size = taught
    return name, size or _zoomed(name, config.augment.size)


def _zoomed(name: str, size: int) -> int:
    return min(round(TEACHERS_ZOOM * size), max(own_size(name), size))


def _norms(model: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
