"""Backbones: networks from images to features."""

import itertools
from typing import Any

import torch
from torch import nn

from aso_ray.core.errors import InputError, suggestion
from aso_ray.workloads.ssl import timm_models
from aso_ray.workloads.ssl.augment import IMAGENET, Colours

SMALL_CNN_WIDTHS = (3, 24, 48, 96, 192)
TORCHVISION_SIZE = 224


def build_backbone(name: str, view_size: int) -> tuple[nn.Module, int]:
    """A network from images to features, and the number of features."""
    if name == "small_cnn":
        return small_cnn(), SMALL_CNN_WIDTHS[-1]
    if is_timm(name):
        network = timm_models.network(name, view_size, num_classes=0)
    else:
        network = torchvision_model(name, view_size)
        *_, classifier = (
            place
            for place, layer in network.named_modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
        )
        network.set_submodule(classifier, nn.Identity())
    if type(network).__name__ == "ResNet":
        _pool_first(network, "act1" if is_timm(name) else "relu")
    try:
        features = feature_count(network, view_size)
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(f"augment.size: {name} cannot take {view_size} pixels: {error}") from None
    return network.train(), features


@torch.no_grad()
def feature_count(network: nn.Module, size: int) -> int:
    device = next(network.parameters()).device
    return network.eval()(torch.zeros(1, 3, size, size, device=device)).shape[1]


def with_classifier(name: str, view_size: int) -> nn.Module:
    """The whole model, as its library builds it."""
    if name == "small_cnn":
        return small_cnn()
    return (timm_models.network if is_timm(name) else torchvision_model)(name, view_size)


def is_timm(name: str) -> bool:
    return name.startswith(timm_models.PREFIX)


def colours(name: str) -> Colours:
    record = is_timm(name) and timm_models.described(name)
    return (record.mean, record.std) if record else IMAGENET


def own_size(name: str) -> int:
    """The side of the pictures that its pretrained weights were made for, or 0."""
    if is_timm(name):
        return timm_models.described(name).input_size[-1]
    return 0 if name == "small_cnn" else TORCHVISION_SIZE


def _pool_first(network: nn.Module, activation: str) -> None:
    """The two commute, and this order leaves the ReLU a quarter of the pixels."""
    relu, pool = network.get_submodule(activation), network.maxpool
    if isinstance(relu, nn.ReLU) and isinstance(pool, nn.MaxPool2d):
        network.set_submodule(activation, pool)
        network.maxpool = relu


def small_cnn() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(SMALL_CNN_WIDTHS):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def torchvision_model(name: str, view_size: int) -> nn.Module:
    from torchvision import models  # slow to import, and `small_cnn` does without

    known = ["small_cnn", *models.list_models(models)]
    if name not in known:
        hint = suggestion(name, known) or ". Give timm/NAME, small_cnn or a torchvision model"
        raise InputError(f"model.name: no backbone is called {name!r}{hint}")
    options: dict[str, Any] = {}
    if name.startswith("vit_"):
        options = {"image_size": view_size}
    elif name in ("googlenet", "inception_v3"):
        options = {"aux_logits": False, "init_weights": True}
    try:
        return models.get_model(name, **options)
    except AssertionError as error:
        raise InputError(f"augment.size: {name} cannot take {view_size} pixels: {error}") from None
