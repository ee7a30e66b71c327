"""The kernels against autograd, on a plain torch version of each network."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from aso_ray.core.plan import Updates
from aso_ray.core.rules import Rule
from aso_ray.workloads.tabular.models import compiled
from tests.tabular.tables import as_rows, haphazard, learner_of, teach

RATE = 0.05
NETWORKS = [
    compiled.OgdConfig(layers=3),
    compiled.OdlConfig(),
    compiled.OdlConfig(layers=2, width=130),
    compiled.AuxDropConfig(),
    compiled.SetOdlConfig(layers=3),
    compiled.SetOdlConfig(layers=1, width=70, embedding=5),
]
networks = pytest.mark.parametrize(
    "model", NETWORKS, ids=lambda model: f"{model.name}-{model.width}"
)


def trained(model, regression=False, rule=None):
    learner = learner_of(model, rule or Rule(RATE), regression=regression)
    teach(learner, as_rows(*haphazard(80, regression)))
    return learner


def one(slot, key=5):
    return Updates.plain(np.array([[slot]]), np.array([key]))


def head_losses(learner, weights, slot):
    """Each layer's loss, or zero for one without a head. Aux-Drop's mask is the kernel's latest."""
    net, table, slots = learner.net, learner.pipeline.table, learner.pipeline.slots
    design, size = net.design, slots.sizes[slot]
    inputs = torch.tensor(slots.inputs[slot, :size].astype(int))
    values, label = torch.tensor(slots.values[slot, :size]).double(), slots.labels[slot]
    input_rows = weights[design.inputs_start :].reshape(learner.capacity.inputs, -1)[inputs]
    classes = weights[design.classes_start : design.inputs_start].unflatten(
        0, (-1, design.class_size)
    )
    hidden, losses = torch.zeros(0).double(), []
    if design.pooled:
        hidden = torch.cat(
            [values[:, None], input_rows[:, 1 : 1 + learner.architecture.embedding]], dim=1
        )
    for depth, layer in enumerate(net.layers):
        rows = 1 + hidden.shape[-1]
        matrix = weights[layer.bias :][: rows * layer.tiles].reshape(rows, -1)[:, : layer.units]
        total = matrix[0] + hidden @ matrix[1:]
        if layer.end_input:
            here = (inputs >= layer.first_input) & (inputs < layer.end_input)
            total = total + values[here] @ input_rows[here, : layer.units]
        hidden = total.relu()
        if design.pooled and depth == 0:
            hidden = hidden.sum(0) / size**0.5
            hidden = hidden - hidden.mean()
        if depth == design.aux_layer:
            hidden = hidden * torch.tensor(net.gates.ravel()[: layer.units])
        heads = classes[: table.outputs, layer.head :][:, : layer.tiles].flatten(1)
        if layer.head < 0:
            losses.append(torch.zeros(()))
            continue
        outputs = heads[:, : layer.units] @ hidden + classes[: table.outputs, 0, depth]
        if table.regression:
            target = (label - table.label_mean) / table.label_variance**0.5
            losses.append(functional.huber_loss(outputs[0], torch.tensor(target)))
        else:
            losses.append(functional.cross_entropy(outputs, torch.tensor(int(label))))
    return torch.stack(losses)


def start_of(learner):
    weights = torch.tensor(learner.net.weights).double().requires_grad_()
    return weights, torch.tensor(learner.net.alphas)


def assert_moved_by(learner, weights, expected):
    assert expected.abs().max() > 1e-4
    np.testing.assert_allclose(
        learner.net.weights - weights.detach().numpy(), expected, rtol=1e-3, atol=3e-7
    )


@networks
@pytest.mark.parametrize("regression", [False, True])
def test_a_step_is_autograds_and_hedge_follows(model, regression):
    learner = trained(model, regression)
    for slot in 0, 1, 2:
        weights, alphas = start_of(learner)
        loss = learner.step(one(slot), 0)
        losses = head_losses(learner, weights, slot)
        assert loss == pytest.approx((alphas @ losses).item(), rel=1e-4, abs=1e-7)
        assert_moved_by(learner, weights, -RATE * torch.autograd.grad(alphas @ losses, weights)[0])
        heads = alphas > 0
        hedged = (alphas * 0.99 ** losses.detach()).clamp(min=0.2 / heads.sum()) * heads
        np.testing.assert_allclose(learner.net.alphas, hedged / hedged.sum(), rtol=1e-6)


@networks
def test_one_backward_pass_equals_a_pass_for_each_head(model):
    learner = trained(model)
    weights, alphas = start_of(learner)
    learner.step(one(0), 0)
    passes = [
        alpha * torch.autograd.grad(loss, weights, retain_graph=True)[0]
        for alpha, loss in zip(alphas, head_losses(learner, weights, 0), strict=True)
        if alpha
    ]
    assert_moved_by(learner, weights, -RATE * sum(passes))


@networks
def test_the_fused_step_equals_the_general_one(model):
    fused, general = trained(model), trained(model, rule=Rule(RATE, radius=1e3))
    np.testing.assert_allclose(fused.net.weights, general.net.weights, atol=1e-4)


@pytest.mark.parametrize("model", [NETWORKS[1], NETWORKS[4]], ids=["odl", "set_odl"])
def test_a_signed_sum_of_batches_is_autograds(model):
    learner = trained(model)
    weights, alphas = start_of(learner)
    updates = Updates(
        np.array([0, 0, 1, 2]),
        np.array([0, 1, 4]),
        np.array([-1.5, 2.5]),
        np.array([0, 2]),
        np.array([9]),
    )
    loss = learner.step(updates, 0)
    each = torch.stack([alphas @ head_losses(learner, weights, slot) for slot in range(3)])
    assert loss == pytest.approx(each.mean().item(), rel=1e-4)
    total = -1.5 * each[0] + 2.5 * each.mean()
    assert_moved_by(learner, weights, -RATE * torch.autograd.grad(total, weights)[0])


def test_stacks_step_is_rmsprop_on_autograds_gradient():
    learner = trained("stack", rule=Rule(0.005))
    # With a reach of one row, the four replayed ones are the newest, which sits in slot 7.
    learner.stack.drift.rows_since_drift = 1
    weights, alphas = start_of(learner)
    steps, power = learner.stack.rmsprop.statistics.T.copy()
    learner.step(one(0), 0)
    losses = head_losses(learner, weights, 0) + 4 * head_losses(learner, weights, 7)
    gradient = torch.autograd.grad(alphas @ losses, weights)[0]
    power += (gradient.square().mean(1).numpy() - power) / np.minimum(steps + 1, 100)
    direction = gradient / torch.tensor(power + 1e-16).sqrt()[:, None] + 0.03 * weights.detach()
    rate = 0.005 / (1 + 1 / 3000) ** 0.5
    assert_moved_by(learner, weights, -rate * direction * gradient.any(1, keepdim=True))


def test_hedge_weights_keep_their_floor():
    learner = trained(compiled.OdlConfig(layers=4, beta=0.01, smoothing=0.4))
    assert learner.net.alphas.sum() == pytest.approx(1)
    assert learner.net.alphas.min() >= 0.1 / 1.4


def test_aux_drop_drops_absent_features_units_then_others_up_to_its_share():
    learner = trained(compiled.AuxDropConfig())
    slots, dropped = learner.pipeline.slots, []
    present = set(slots.inputs[0, : slots.sizes[0]].tolist())
    assert 2 < len(present) < 6
    for key in range(300):
        learner.score(one(0, key), 0)
        gates = learner.net.gates.ravel()[:100]
        assert gates[:4].tolist() == [feature in present for feature in range(2, 6)]
        dropped.append(np.mean(gates == 0))
    assert np.mean(dropped) == pytest.approx(0.3, abs=0.01)
    assert [name for name in learner.gauges() if "hedge" in name] == [
        f"hedge/depth_{depth}" for depth in (2, 4, 5, 6)
    ]


def test_aux_drops_features_past_its_units_share_them():
    learner = learner_of(compiled.AuxDropConfig(aux_units=4))
    table = np.random.default_rng(0).standard_normal((3000, 12))
    table[:, 2:11][:, [0, 2, 3, 4, 6, 7, 8]] = np.nan
    table[::2, 3] = table[::2, 7] = np.nan
    labels = table[:, 11] > 0
    assert np.mean((teach(learner, as_rows(table, labels)) != labels)[2000:]) < 0.25
    learner.score(one(0), 0)  # Feature 11 keeps the unit that it shares with 3 and 7.
    assert learner.net.gates.ravel()[:4].tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("regression", [False, True])
def test_stacks_step_on_one_example_equals_the_general_one(regression):
    random = np.random.default_rng(0)
    table = np.where(random.random((300, 40)) < 0.7, random.standard_normal((300, 40)), np.nan)
    rows = as_rows(table, random.integers(3, size=300))
    quick, general = (learner_of("stack", regression=regression) for _ in range(2))
    teach(quick, rows), teach(general, rows)
    before = quick.net.weights.copy()
    for slot in range(4):
        # A second batch, of no weight, sends the same gradient through the buffer.
        bounds, weights = np.array([0, 0, 1]), np.array([0.0, 1.0])
        halves = Updates(np.array([slot]), bounds, weights, np.array([0, 2]), np.array([slot]))
        assert quick.step(one(slot, slot), 0) == pytest.approx(general.step(halves, 0), rel=1e-4)
    assert np.abs(quick.net.weights - before).max() > 1e-3
    for part, expected in zip(quick.stepped_state(), general.stepped_state(), strict=True):
        np.testing.assert_allclose(part, expected, rtol=1e-3, atol=1e-6)
