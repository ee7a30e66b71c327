import math

import numpy as np
import pytest
import torch
from torch import nn

import aso_ray
from aso_ray import RunError
from aso_ray.store.checkpoints import saved_states
from aso_ray.training.divergence import PATIENCE, DivergenceCheck
from tests.support import train


def follow(losses, ceilings):
    check = DivergenceCheck()
    for step, (loss, ceiling) in enumerate(zip(losses, ceilings, strict=True), start=1):
        check.count(np.array([loss]), lambda ceiling=ceiling: ceiling)
        check.require_sound(step, ending=step == len(losses))
    return check


def test_a_loss_that_explodes_and_stays_finite_is_no_success(tmp_path):
    with pytest.raises(RunError, match=r"diverged: the loss was \d.*e\+"):
        train("markov", tmp_path, "method.name=fixed", "optim.rate=3", "data.length=60")
    assert not saved_states(tmp_path / "checkpoints")
    assert not (tmp_path / "summary.json").exists()


def test_harder_data_and_a_gap_of_nan_are_not_divergence():
    stretch = 3 * PATIENCE
    assert follow([1] + [1e9] * stretch, [1e4] + [1e13] * stretch).streak == 0
    gap = [math.nan] * stretch
    assert follow([1, *gap, 1], [1e4, *gap, 1e4]).failed_steps == stretch


def test_one_outlier_does_not_hide_a_later_explosion():
    with pytest.raises(RunError, match=f"at step {2 + PATIENCE},"):
        follow([1, 1e16] + [1e12] * 99, [1e4, 1e20] + [1e4] * 99)


def test_a_spike_that_passes_is_let_go():
    assert not follow([1] + [1e9] * (PATIENCE - 1) + [1], [1e4] * (PATIENCE + 1)).exploding


def regression(targets=lambda step, y: y, count=3200):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 1), nn.Flatten(0))
    inputs = torch.randn(count, 4)
    return model, [(x, targets(step, 3 * x.sum())) for step, x in enumerate(inputs)]


def squared_error(model, batch):
    return nn.functional.mse_loss(model(batch[0]), batch[1])


def loss_on(model, samples):
    return squared_error(model, torch.utils.data.default_collate(samples)).item()


@pytest.mark.parametrize("rate", [0.3, 3])
def test_fit_fails_where_it_diverges_and_the_model_keeps_good_weights(tmp_path, rate):
    model, samples = regression()
    before = loss_on(model, samples)
    with pytest.raises(RunError, match="diverged"):
        aso_ray.fit(model, squared_error, samples, tmp_path, {"optim.rate": rate})
    assert loss_on(model, samples) == before


def test_one_wild_sample_does_not_ruin_a_users_model(tmp_path):
    model, samples = regression(lambda step, y: y + 1e7 * (step == 900))
    aso_ray.fit(model, squared_error, samples, tmp_path)
    assert loss_on(model, samples[1000:]) < 0.5


def test_targets_that_grow_for_good_are_followed_and_are_no_divergence(tmp_path):
    _, samples = regression(lambda step, y: y * (1e4 if step >= 320 else 1e-3), 6400)
    model = nn.Sequential(nn.Linear(4, 1), nn.Flatten(0))
    aso_ray.fit(model, squared_error, samples, tmp_path, {"method.name": "sgd"})
    assert model[0].weight.tolist() == [pytest.approx([3e4] * 4, rel=0.02)]
