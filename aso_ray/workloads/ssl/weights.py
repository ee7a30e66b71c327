"""A backbone's first weights, from timm or from a user's state dict."""

import pickle
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from aso_ray.core.errors import InputError
from aso_ray.core.plan import Arrays
from aso_ray.workloads.ssl.config import SslConfig
from aso_ray.workloads.ssl.models import is_timm
from aso_ray.workloads.ssl.timm_models import pretrained_weights

FROM_SCRATCH = "To start from scratch, give model.name=resnet18"
# What DataParallel, torch.compile and most SSL code put before a backbone's own names.
WRAPPERS = re.compile(r"^((module|_orig_mod|backbone)\.)+")


def first_weights(config: SslConfig) -> Arrays | None:
    name = config.model.name
    if config.model.weights_path is not None:
        return read_weights(config.model.weights_path)
    if is_timm(name):
        return pretrained_weights(name, config.augment.size, "model.name", FROM_SCRATCH)
    return None


def read_weights(path: Path) -> Arrays:
    """Pickled code in the file is refused, not run."""
    try:
        found: Any
        if path.suffix == ".safetensors":
            found = safetensors.torch.load_file(path)
        else:
            found = torch.load(path, map_location="cpu", weights_only=True)
        return {
            WRAPPERS.sub("", name): (value.float() if value.is_floating_point() else value).numpy(
                force=True
            )
            for name, value in found.get("state_dict", found.get("model", found)).items()
        }
    except OSError as error:
        raise InputError(f"model.weights_path: {path}: {error.strerror or 'not found'}") from None
    except (
        pickle.UnpicklingError,
        SafetensorError,
        RuntimeError,
        EOFError,
        LookupError,
        AttributeError,
    ):
        raise InputError(f"model.weights_path: {path} is not a plain state dict") from None


def load_backbone(backbone: nn.Module, weights: Arrays) -> None:
    """Every tensor of the backbone must be there, and nothing else but one classifier."""
    tensors = {name: torch.tensor(value) for name, value in weights.items()}
    try:
        missing, extra = backbone.load_state_dict(tensors, strict=False)
    except RuntimeError as error:
        first = str(error).splitlines()[1].strip()
        raise InputError(f"model.weights_path: is not for this model.name: {first}") from None
    # A deeper model of the same family has every name of a shallower one.
    stages = {name.partition(".")[0] for name in backbone.state_dict()}
    deeper = [
        name
        for name in extra
        if name.partition(".")[0] in stages and not _is_classifier(backbone, name)
    ]
    if missing or deeper:
        cause = f"it lacks {missing[0]}" if missing else f"it also has {deeper[0]}"
        raise InputError(f"model.weights_path: is not for this model.name: {cause}")


def arrays_of(network: nn.Module, prefix: str = "") -> Arrays:
    parts = network.state_dict().items()
    return {prefix + name: part.numpy(force=True).copy() for name, part in parts}


def section(state: Arrays, prefix: str) -> Arrays:
    return {name.removeprefix(prefix): it for name, it in state.items() if name.startswith(prefix)}


def _is_classifier(backbone: nn.Module, name: str) -> bool:
    return isinstance(dict(backbone.named_modules()).get(name.rpartition(".")[0]), nn.Identity)
