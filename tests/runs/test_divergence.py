import math

import numpy as np
import pytest

from aso_ray import RunError
from aso_ray.divergence import PATIENCE, DivergenceCheck
from aso_ray.runs.checkpoints import saved_states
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
