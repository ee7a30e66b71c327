"""timm's models by name: their networks, their preprocessing and their pretrained weights."""

import logging
from typing import Any

from torch import nn

from aso_ray.core.errors import InputError, suggestion
from aso_ray.core.plan import Arrays
from aso_ray.workloads.torch_state import seeded

log = logging.getLogger(__name__)

PREFIX = "timm/"


def described(name: str, key: str = "model.name") -> Any:
    """timm's record of how the model was trained. It needs no network."""
    import timm  # slow to import

    try:
        record = timm.get_pretrained_cfg(name.removeprefix(PREFIX))
    except RuntimeError:  # a known network with an unknown tag
        record = None
    if record is None:
        hint = suggestion(name, [PREFIX + known for known in timm.list_pretrained()])
        raise InputError(f"{key}: timm has no model called {name!r}{hint}")
    return record


def options(name: str, size: int) -> dict[str, Any]:
    """What `timm.create_model` needs to build it for pictures of that side."""
    if not described(name).fixed_input_size:
        return {}
    any_size = {"dynamic_img_size": True, "dynamic_img_pad": True}
    return {"img_size": size} | (any_size if _is_plain_vit(name) else {})


def network(name: str, size: int, **own: Any) -> nn.Module:
    import timm

    try:
        return timm.create_model(name.removeprefix(PREFIX), **options(name, size), **own)
    except (AssertionError, TypeError) as error:
        raise InputError(f"augment.size: {name} cannot take {size} pixels: {error}") from None


def pretrained_weights(name: str, size: int, key: str, otherwise: str) -> Arrays:
    """Without the classifier. Once they are in Hugging Face's cache, nothing is contacted."""
    import huggingface_hub

    record = described(name, key)
    if not record.hf_hub_id:
        raise InputError(f"{key}: timm has no pretrained weights for {name}. {otherwise}")
    cached = huggingface_hub.try_to_load_from_cache(record.hf_hub_id, "model.safetensors")
    source = {"file": cached, "custom_load": False} if isinstance(cached, str) else {}
    try:
        if not source:
            log.info("Downloading %s from Hugging Face, into its cache", name)
            # Without a network this fails at once, where the download would retry for a minute.
            huggingface_hub.file_exists(record.hf_hub_id, "model.safetensors")
        with seeded(0):
            model = network(
                name, size, num_classes=0, pretrained=True, pretrained_cfg_overlay=source
            )
    except Exception as error:  # of whichever HTTP client the hub uses
        cause = type(error).__name__ if not source else error
        raise InputError(f"{key}: {name} could not be fetched ({cause}). {otherwise}") from None
    return {part: value.numpy(force=True) for part, value in model.state_dict().items()}


def _is_plain_vit(name: str) -> bool:
    import timm

    architecture = name.removeprefix(PREFIX).partition(".")[0]
    return timm.models.is_model_in_modules(architecture, ["vision_transformer", "deit", "eva"])
