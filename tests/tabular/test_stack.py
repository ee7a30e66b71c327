"""Each part of `stack` against its formula, and on a table that needs it."""

import numpy as np
import pytest
import torch

from aso_ray.kernels.compiled import record
from aso_ray.workloads.tabular.networks.architecture import MOST_DRAWN
from aso_ray.workloads.tabular.pipeline.pipeline import Capacity
from aso_ray.workloads.tabular.stack import kalman, mixer, replay
from aso_ray.workloads.tabular.stack.drift import DRIFT, PageHinkley, detect_drift
from aso_ray.workloads.tabular.stack.inputs import KNOT
from aso_ray.workloads.tabular.stack.network import stack_network
from tests.tabular.tables import as_rows, haphazard, learner_of, teach

EXPERTS = 7


@pytest.fixture
def random():
    return np.random.default_rng(0)


def late_error(table, labels, share=0.25, **problem):
    """The mean miss over the last part of a table, and the learner."""
    learner = learner_of("stack", **problem)
    misses = np.abs(teach(learner, as_rows(table, labels)) - labels)
    return misses[-int(share * len(labels)) :].mean(), learner


def cross_entropy_gradient(outputs_of, weights, label):
    weights = torch.tensor(weights, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(outputs_of(weights), torch.tensor(int(label)))
    return torch.autograd.grad(loss, weights)[0].numpy()


def test_the_filter_and_the_mixer_take_newton_steps_on_autograds_gradient():
    learner, rows = learner_of("stack"), as_rows(*haphazard(400))
    teach(learner, rows[:399])
    stack, waiting = learner.stack, learner.pipeline.pending
    steady, inputs = stack.steady, learner.capacity.inputs
    weights, mixing = steady.weights[:3].copy(), stack.mixer.weights[:EXPERTS].copy()
    mixing_covariance = stack.mixer.covariance[:, :EXPERTS] + mixer.PROCESS_NOISE * np.eye(EXPERTS)
    covariance, members = np.diag(steady.variances), steady.members[: steady.state.coupled]
    covariance[np.ix_(members, members)] = steady.covariance[: len(members), : len(members)]

    teach(learner, rows[399:], 399)
    x, label = np.zeros(inputs), rows.labels[399]
    x[waiting.inputs[0, : waiting.sizes[0]]] = waiting.values[0, : waiting.sizes[0]]
    gradient = cross_entropy_gradient(lambda w: w @ torch.tensor(x), weights, label)
    p = torch.tensor(weights @ x).softmax(0).numpy()
    curvature = (1 - p @ p + np.sum((p - np.eye(3)[int(label)]) ** 2)) / 4
    posterior = covariance - np.outer(covariance @ x, covariance @ x) / (
        1 / curvature + x @ covariance @ x
    )
    np.testing.assert_allclose(steady.weights[:3], weights - gradient @ posterior, atol=1e-9)
    np.testing.assert_allclose(
        steady.covariance[: len(members), : len(members)],
        posterior[np.ix_(members, members)],
        atol=1e-12,
    )
    np.testing.assert_allclose(
        steady.variances, np.diag(posterior) * (steady.variances > 0), atol=1e-12
    )
    assert not steady.weights[:, stack.encoder.kinds == KNOT].any()

    logits = torch.tensor(stack.logits[0, :, :3])
    gradient = cross_entropy_gradient(lambda w: w @ logits, mixing, label)
    hessian = np.linalg.inv(mixing_covariance) + np.outer(gradient, gradient)
    np.testing.assert_allclose(
        stack.mixer.weights[:EXPERTS], mixing - np.linalg.solve(hessian, gradient)
    )


def test_it_learns_a_checkerboard_that_no_line_can(random):
    table = random.uniform(0, 3, (4000, 2))
    error, learner = late_error(table, np.floor(table).sum(1) % 2)
    assert error < 0.06
    assert not learner.stack.encoder.history.evidence.dependent
    assert learner.stack.drift.alarms == 0


def test_long_tails_and_outliers_do_not_blind_it(random):
    normal = random.standard_normal((4000, 2))
    table = np.column_stack([np.exp(3 * normal[:, 0]), normal[:, 1]])
    table[100::400, 1] = 1e6
    assert late_error(table, (normal[:, 0] > -0.5) & (normal[:, 1] < 0.5))[0] < 0.04


def test_it_recovers_from_a_change_of_concept(random):
    table = random.standard_normal((6000, 3))
    labels = (table[:, 0] * table[:, 1] > 0) ^ (np.arange(6000) >= 5000)
    error, learner = late_error(table, labels, share=0.1)
    assert error < 0.1
    assert 900 < learner.stack.drift.rows_since_drift < 1100


def test_the_drift_test_is_later_under_a_higher_threshold_and_blind_below_delta(random):
    misses = random.standard_normal(3000) + (np.arange(3000) >= 2000)

    def alarms(**settings):
        test, drift = PageHinkley(**settings), record(DRIFT)
        return [row for row, miss in enumerate(misses) if detect_drift(test, drift, miss)]

    assert 2000 < alarms()[0] < alarms(threshold=60)[0] < 2200
    assert alarms(delta=1.5) == []


def test_it_reads_the_latest_labels_where_they_help(random):
    labels = np.cumsum(random.random(3000) < 0.9) % 2
    assert late_error(random.standard_normal((3000, 3)), labels)[0] < 0.13


def test_it_reads_a_smooth_features_change(random):
    level = np.cumsum(random.standard_normal(3000))
    labels = np.cumsum(random.standard_normal(3000)) * 0.1 + np.diff(level, prepend=0) + level
    assert late_error(level[:, None], labels, regression=True)[0] < 0.4


@pytest.mark.parametrize("binary", [False, True])
def test_absence_is_an_input(random, binary):
    table = random.standard_normal((2000, 4))
    table = (table > 1.8).astype(float) if binary else table
    labels = random.random(2000) < 0.25
    table[labels, 3] = np.nan
    assert late_error(table, labels)[0] < 0.02


def test_a_wide_table_is_learned_past_the_full_covariance(random):
    width = 4 * kalman.MOST_COUPLED
    table = np.where(random.random((6000, width)) < 0.02, 1.0, np.nan)
    assert late_error(table, np.nan_to_num(table) @ random.standard_normal(width) > 0)[0] < 0.13


def test_memory_stops_growing_and_the_replay_holds_the_latest_rows(random):
    learner, sizes = learner_of("stack", regression=True), []
    for block in range(3):
        labels = np.arange(9000 * block, 9000 * (block + 1))
        teach(learner, as_rows(random.standard_normal((9000, 50)), labels), labels[0])
        sizes.append(sum(array.nbytes for array in learner.state().values()))
    assert sizes[1] == sizes[2]
    memory = learner.stack.replay
    assert 0 < memory.cursor.kept - memory.cursor.oldest < replay.MOST_ROWS
    for draw, label in (0.0, 26_999), (1 - 1e-9, memory.cursor.oldest):
        labelled_row = replay.example_in(memory, replay.choose(memory, 10**9, draw))
        assert (labelled_row.label, labelled_row.inputs[0], labelled_row.values[0]) == (label, 0, 1)


def test_inputs_past_those_drawn_one_by_one_start_as_random():
    net = stack_network(Capacity(inputs=MOST_DRAWN + 2000), seed=0)
    rows = net.weights[-2000:]
    assert rows.std() == pytest.approx(0.1, rel=0.1)
    assert np.abs(np.corrcoef(rows)[np.triu_indices(2000, 1)]).mean() < 0.11


def test_the_echo_does_not_swell_on_a_steady_trend(random):
    steps, noise = np.arange(60_000), random.standard_normal((60_000, 3))
    labels = steps + noise[:, 0]
    said = teach(
        learner_of("stack", regression=True), as_rows(np.column_stack([noise, steps]), labels)
    )
    assert np.abs(said - labels).max() < 100
