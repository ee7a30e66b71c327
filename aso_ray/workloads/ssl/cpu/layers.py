"""Putting the compiled layers into a backbone."""

from torch import nn

from aso_ray.workloads.ssl.cpu import norm, winograd


def use_compiled_layers(network: nn.Module) -> None:
    """The layers keep their names and weights, so the state dict stays what it was."""
    for layer in network.modules():
        if winograd.suits(layer):
            layer.__class__ = winograd.Conv2d
        elif norm.suits(layer):
            layer.__class__ = norm.BatchNorm2d
