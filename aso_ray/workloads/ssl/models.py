"""Backbones: networks from images to features."""

import itertools
from typing import Any

import torch
from torch import nn

from aso_ray.core.errors import InputError, suggestion

SMALL_CNN_WIDTHS = (3, 24, 48, 96, 192)


def build_backbone(name: str, view_size: int) -> tuple[nn.Module, int]:
    """A network from images to features, and the number of features."""
    if name == "small_cnn":
        return small_cnn(), SMALL_CNN_WIDTHS[-1]
    network = torchvision_model(name, view_size)
    *_, classifier = (
        place
        for place, layer in network.named_modules()
        if isinstance(layer, nn.Linear | nn.Conv2d)
    )
    network.set_submodule(classifier, nn.Identity())
    if type(network).__name__ == "ResNet":
        # The two commute, and this order leaves the ReLU a quarter of the pixels.
        network.relu, network.maxpool = network.maxpool, network.relu
    try:
        with torch.no_grad():
            features = network.eval()(torch.zeros(1, 3, view_size, view_size)).shape[1]
    except (RuntimeError, AssertionError, ValueError) as error:
        raise InputError(f"augment.size: {name} cannot take {view_size} pixels: {error}") from None
    return network.train(), features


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
        hint = suggestion(name, known) or ". Give small_cnn, or a torchvision classifier's name"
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
