"""The compiled layers against torch's own, in float64."""

import copy

import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st
from torch import nn

from aso_ray.workloads.ssl import augment
from aso_ray.workloads.ssl.config import AugmentConfig
from aso_ray.workloads.ssl.cpu import norm, winograd
from aso_ray.workloads.ssl.cpu.banded import banded_product
from aso_ray.workloads.ssl.cpu.layers import use_compiled_layers
from aso_ray.workloads.ssl.models import build_backbone, torchvision_model
from aso_ray.workloads.torch_state import torch_settings
from tests.ssl.progress import objective
from tests.support import train, untimed_metrics

CHANNELS = st.sampled_from([64, 128, 192])


def assert_near(ours, exact, error=1e-5):
    assert (ours - exact).norm() <= error * exact.norm()


def assert_same_passes(layer, kind, images):
    """Returns the name of the step that made the output."""
    exact, results = copy.deepcopy(layer).double(), []
    layer.__class__ = kind
    for each, inputs in (exact, images.double()), (layer, images):
        outputs = each(inputs.requires_grad_())
        errors = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(1))
        gradients = torch.autograd.grad(outputs, [inputs, *each.parameters()], errors.to(outputs))
        results.append([outputs, *gradients, *(buffer.double() for buffer in each.buffers())])
    for expected, ours in zip(*results, strict=True):
        assert_near(ours, expected)
    return outputs.grad_fn.name()


@settings(max_examples=25, deadline=None)
@given(
    shape=st.tuples(st.integers(1, 9), CHANNELS, st.integers(2, 11), st.integers(2, 11)),
    width=CHANNELS,
    threads=st.integers(1, 6),
    channels_last=st.booleans(),
)
@example(shape=(70, 128, 9, 9), width=128, threads=2, channels_last=True)  # several batches
@example(shape=(64, 256, 2, 2), width=256, threads=4, channels_last=True)  # shared channels
@example(shape=(8, 192, 10, 5), width=64, threads=1, channels_last=True)  # the widest patches
def test_winograd_is_a_convolution(shape, width, threads, channels_last):
    torch.manual_seed(0)
    layout = torch.channels_last if channels_last else torch.contiguous_format
    layer = nn.Conv2d(shape[1], width, 3, padding=1, bias=False).to(memory_format=layout)
    with torch_settings(threads), pytest.MonkeyPatch.context() as patch:
        patch.setattr(winograd, "FEWEST_PIXELS", 0)
        images = torch.randn(shape).to(memory_format=layout)
        assert assert_same_passes(layer, winograd.Conv2d, images) == "_ConvolutionBackward"


def test_winograd_adds_a_bias():
    torch.manual_seed(0)
    assert_same_passes(nn.Conv2d(64, 64, 3, padding=1), winograd.Conv2d, torch.randn(4, 64, 8, 8))


@settings(max_examples=25, deadline=None)
@given(
    shape=st.tuples(st.integers(2, 8), st.integers(1, 700), st.integers(2, 6), st.integers(2, 6)),
    threads=st.integers(1, 3),
)
def test_batch_norm_has_torchs_gradients_and_statistics(shape, threads):
    torch.manual_seed(0)
    layer = nn.BatchNorm2d(shape[1])
    nn.init.normal_(layer.weight)
    images = (3 + torch.randn(shape)).to(memory_format=torch.channels_last)
    with torch_settings(threads), pytest.MonkeyPatch.context() as patch:
        patch.setattr(norm, "SMALLEST", 0)
        assert assert_same_passes(layer, norm.BatchNorm2d, images) == "_NormaliseBackward"


@settings(deadline=None)
@given(sizes=st.tuples(*[st.integers(1, 40)] * 3), count=st.integers(1, 3), views=st.integers(1, 2))
def test_a_banded_product_is_the_dense_one(sizes, count, views):
    torch.manual_seed(0)
    left = torch.randn(count * views, *sizes[:2]).triu(-2).tril(2)
    right = torch.randint(256, (count, *sizes[1:]), dtype=torch.uint8)
    assert_near(banded_product(left, right), augment.transposed_product(left, right))


def test_views_are_the_same_by_the_gpus_products():
    frames = torch.randint(256, (3, 20, 30, 3), dtype=torch.uint8)
    draws = augment.draw(AugmentConfig(blur=0.5), 6, 20, 30, key=0)
    banded = augment.Renderer(16, torch.from_numpy, banded_product).render(frames, draws)
    assert_near(banded, augment.Renderer(16, torch.from_numpy).render(frames, draws))


def test_a_compiled_resnet_is_torchvisions():
    torch.manual_seed(0)
    ours, _ = build_backbone("resnet18", 48)
    use_compiled_layers(ours)
    theirs = torchvision_model("resnet18", 48)
    theirs.fc = nn.Identity()
    theirs.load_state_dict(ours.state_dict())
    images = torch.randn(32, 3, 48, 48)
    assert_near(ours(images), theirs(images), 1e-4)


def test_a_diverged_model_gives_nan_and_no_warning(recwarn):
    model = objective().to(memory_format=torch.channels_last)
    use_compiled_layers(model.backbone)
    model(torch.full((32, 3, 32, 32), torch.inf)).sum().backward()
    assert model.backbone.conv1.weight.grad.isnan().all()
    assert not recwarn.list


def test_a_key_turns_the_compiled_layers_off(tmp_path, monkeypatch):
    settings = "model.name=resnet18", "method.name=sgd", "max_samples=8"
    train("demo", tmp_path / "on", *settings)
    for name in ("use_compiled_layers", "banded_product"):
        monkeypatch.delattr(f"aso_ray.workloads.ssl.learner.{name}")
    train("demo", tmp_path / "off", *settings, "compiled_layers=false")
    [on], [off] = (untimed_metrics(tmp_path / name) for name in ("on", "off"))
    assert off["train/loss"] == pytest.approx(on["train/loss"], rel=1e-3)
