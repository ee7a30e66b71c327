import numpy as np
import pytest
import torch
from numba import njit

from aso_ray.core.rules import TOTALS, Rule, descend

GRADIENTS = np.random.default_rng(0).normal(size=(20, 7))
BACKENDS = {
    "numpy": (np.array, descend),
    "numba": (np.array, njit(lambda *arguments: descend(*arguments))),
    "torch": (torch.tensor, descend),
}


@pytest.fixture(params=BACKENDS)
def follow(request):
    array, step = BACKENDS[request.param]

    def weights_after(rule):
        weights, moments = array(np.ones(7)), array(np.zeros((rule.moment_count, 7)))
        totals = array(np.zeros(TOTALS))
        for gradient in GRADIENTS:
            step(rule, weights, array(gradient), moments, totals)
        return weights.tolist()

    return weights_after


@pytest.mark.parametrize(
    ("rule", "optimiser", "options"),
    [
        (Rule(0.1), torch.optim.SGD, {}),
        (Rule(0.1, momentum=0.9), torch.optim.SGD, {"momentum": 0.9}),
        (Rule(0.1, 0.9, weight_decay=0.2, adam=True), torch.optim.AdamW, {"weight_decay": 0.2}),
    ],
)
def test_rules_match_torchs_optimisers(follow, rule, optimiser, options):
    weights = torch.ones(7, dtype=torch.float64, requires_grad=True)
    reference = optimiser([weights], lr=0.1, **options)
    for gradient in GRADIENTS:
        weights.grad = torch.tensor(gradient)
        reference.step()
    np.testing.assert_allclose(follow(rule), weights.tolist())


def test_adagrad_has_one_step_size_for_all_weights(follow):
    rates = np.cumsum(np.square(GRADIENTS).sum(axis=1)) ** -0.5
    np.testing.assert_allclose(follow(Rule(1.0, adagrad=True)), 1 - rates @ GRADIENTS)


def test_orthogonal_gradients_leave_out_the_trend(follow):
    expected, trend = np.ones(7), np.zeros(7)
    for gradient in GRADIENTS:
        direction = trend / (np.linalg.norm(trend) or 1)
        expected -= 0.1 * (gradient - gradient @ direction * direction)
        trend = 0.9 * trend + 0.1 * gradient
    np.testing.assert_allclose(follow(Rule(0.1, orthogonal=True)), expected)


def test_projection_acts_only_outside_the_ball(follow):
    expected = np.ones(7)
    for gradient in GRADIENTS:
        expected -= 0.3 * gradient
        expected *= min(1, 2 / np.linalg.norm(expected))
    np.testing.assert_allclose(follow(Rule(0.3, radius=2.0)), expected)
    np.testing.assert_allclose(follow(Rule(0.3, radius=99.0)), follow(Rule(0.3)))
