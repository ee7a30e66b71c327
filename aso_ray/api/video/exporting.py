"""A backbone as a file for other programs."""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from aso_ray.api.video.backbone import open_backbone
from aso_ray.config.sources import Overrides
from aso_ray.core.files import new_file, out_path
from aso_ray.workloads.ssl import timm_models
from aso_ray.workloads.ssl.models import is_timm, with_classifier
from aso_ray.workloads.torch_state import seeded


def export(run: str | Path, out: str | Path, overrides: Overrides = ()) -> dict[str, Any]:
    """Write the backbone as its model's state dict, or as ONNX with the preprocessing inside.
    Beside it goes a description in JSON of what it expects, which is also returned."""
    out = out_path(out, ".pt", ".pth", ".safetensors", ".onnx")
    backbone = open_backbone(run, overrides)
    name, size = backbone.task.model.name, backbone.task.augment.size
    description: dict[str, Any] = {"model": name}
    with new_file(out) as file, new_file(out.with_name(f"{out.name}.json")) as notes:
        if out.suffix == ".onnx":
            from aso_ray.api.video.onnx_model import INPUT, onnx_model  # slow to import

            description |= {"input": INPUT, "output": "features: float32 (pictures, features)"}
            file.write(onnx_model(backbone))
        else:
            classifier = "none" if name == "small_cnn" else "untrained: replace or train it"
            description |= backbone.preprocessing.describe() | {"classifier": classifier}
            if is_timm(name):
                description["timm_options"] = timm_models.options(name, size)
            with seeded(backbone.task.seed):
                tensors = with_classifier(name, size).state_dict() | backbone.network.state_dict()
            weights = {
                key: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
                for key, value in tensors.items()
            }
            if out.suffix == ".safetensors":
                file.write(safetensors.torch.save(weights))
            else:
                torch.save(weights, file)
        notes.write(json.dumps(description, indent=2).encode())
    return description
