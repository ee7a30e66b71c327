import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightly.loss import BarlowTwinsLoss, NTXentLoss
from torchvision.transforms.v2 import functional as reference

from aso_ray.core.errors import InputError
from aso_ray.workloads.ssl import probes
from aso_ray.workloads.ssl.augment import IMAGENET, Renderer, centre_square, draw
from aso_ray.workloads.ssl.config import AugmentConfig
from aso_ray.workloads.ssl.cpu.banded import banded_product
from tests.ssl.progress import objective

FRAMES = torch.randint(60, 160, (3, 32, 32, 3), generator=torch.Generator().manual_seed(0)).byte()
SMALL = "model.name=small_cnn"
IMAGES = FRAMES.permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize(
    ("ours", "lightlys"),
    [
        (objective(SMALL).loss, NTXentLoss(temperature=0.2)),
        (
            objective(SMALL, "loss.name=barlow_twins", "loss.redundancy_weight=0.01").loss,
            BarlowTwinsLoss(lambda_param=0.01),
        ),
    ],
    ids=["simclr", "barlow_twins"],
)
@given(frames=st.integers(2, 12), width=st.integers(2, 12), seed=st.integers(0, 999))
def test_losses_and_their_gradients_match_lightlys(ours, lightlys, frames, width, seed):
    z = torch.tensor(
        np.random.default_rng(seed).normal(size=(2 * frames, width)), requires_grad=True
    )
    losses = ours(z), lightlys(z[0::2], z[1::2])
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, z) for loss in losses))


def render(size=32, **changes):
    draws = centre_square(3, 32, 32)._replace(**{k: np.full(3, v) for k, v in changes.items()})
    views = Renderer(size, torch.from_numpy, banded_product).render(FRAMES, draws)
    mean, std = torch.tensor(IMAGENET)[..., None, None]
    return views * std + mean


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, IMAGES),
        ({"size": 12}, reference.resize(IMAGES, [12, 12], antialias=True)),
        ({"size": 8, "top": 3, "height": 8, "left": 9, "width": 8}, IMAGES[..., 3:11, 9:17]),
        ({"left": 32, "width": -32}, IMAGES.flip(3)),
        ({"brightness": 1.3}, reference.adjust_brightness(IMAGES, 1.3)),
        ({"brightness": 3}, reference.adjust_brightness(IMAGES, 3)),
        ({"contrast": 0.6}, reference.adjust_contrast(IMAGES, 0.6)),
        ({"saturation": 1.4}, reference.adjust_saturation(IMAGES, 1.4)),
        ({"saturation": 0}, reference.rgb_to_grayscale(IMAGES, 3)),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_each_change_matches_torchvisions(changes, expected):
    torch.testing.assert_close(render(**changes), expected, atol=1e-3, rtol=0)


def test_blur_matches_torchvisions_away_from_the_edges():
    inner = (..., slice(6, -6), slice(6, -6))
    expected = reference.gaussian_blur(IMAGES, 13, 1.5)
    torch.testing.assert_close(render(blur=1.5)[inner], expected[inner], atol=1e-3, rtol=0)


@given(st.integers(8, 200), st.integers(8, 200), st.integers(0, 2**62))
def test_every_view_has_its_own_crop_inside_the_frame(height, width, key):
    draws = draw(AugmentConfig(), 40, height, width, key)
    edges = np.array([draws.left, draws.left + draws.width]) / width
    assert (edges > -1e-9).all() and (edges < 1 + 1e-9).all()
    assert (draws.top >= 0).all() and (draws.top + draws.height <= height + 1e-9).all()
    assert len(set(zip(draws.top, draws.left, strict=True))) > 20
    assert np.array_equal(np.array(draws)[:, :6], draw(AugmentConfig(), 6, height, width, key))


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "squeezenet1_1"])
def test_torchvision_backbones_give_projections(name):
    assert objective(f"model.name={name}", "model.head_output=5")(IMAGES).shape == (3, 5)


def test_a_mistyped_backbone_gets_a_suggestion():
    with pytest.raises(InputError, match="Did you mean resnet18"):
        objective("model.name=resnet_18")


def test_the_collapse_gauge_is_zero_when_all_projections_agree():
    model = objective(SMALL)
    model(IMAGES)
    healthy = model.spread.item()
    model(IMAGES[:1].expand(3, -1, -1, -1))
    assert model.spread.item() < 1e-2 < 0.3 < healthy


@pytest.mark.parametrize(
    "probe",
    [
        lambda *s: probes.logistic_hits(*s).mean(),
        probes.knn_accuracy,
        lambda *s: probes.sgd_hits(*s, 50)[-1].mean(),
    ],
)
def test_probes_find_a_signal_and_only_a_signal(probe):
    rng = np.random.default_rng(0)

    def side(signal):
        labels = rng.integers(3, size=300)
        return probes.Examples(rng.normal(size=(300, 8)) + signal * np.eye(8)[labels], labels)

    assert probe(side(6), side(6)) > 0.97
    assert probe(side(0), side(0)) < 0.45
