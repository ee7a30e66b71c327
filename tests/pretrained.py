"""Tiny timm models with made-up weights, in a Hugging Face cache of the tests' own."""

import os
from functools import cache
from pathlib import Path

import safetensors.torch
import timm
import torch

from tests.support import IN_PROCESS

CNN, VIT = "timm/test_resnet.r160_in1k", "timm/test_vit.r160_in1k"
SMALL = ["data.width=40", "data.height=32", "augment.size=32", "batch_size=8", *IN_PROCESS]


@cache
def published(name):
    """The whole model, whose weights timm then finds without a network."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        options = {"zero_init_last": False} if "resnet" in name else {}
        model = timm.create_model(name.removeprefix("timm/"), **options)
        model(0.5 + 2 * torch.randn(4, *model.pretrained_cfg["input_size"]))
    folder = Path(os.environ["HF_HUB_CACHE"], "models--" + name.replace("/", "--"))
    (snapshot := folder / "snapshots" / ("0" * 40)).mkdir(parents=True)
    safetensors.torch.save_file(model.state_dict(), snapshot / "model.safetensors")
    (folder / "refs").mkdir()
    (folder / "refs" / "main").write_text(snapshot.name)
    return model.eval()


def adapting(name=CNN, *overrides):
    """The preset `video` in miniature."""
    published(name)
    return [f"model.name={name}", *SMALL, *overrides]
