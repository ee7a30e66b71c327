import numpy as np
import pytest

from aso_ray.core.learner import LearnerSetup
from aso_ray.core.plan import Contest, Updates
from aso_ray.core.population import Replica
from aso_ray.core.rules import Rule
from aso_ray.streams.markov import MarkovConfig, MarkovStream, draw_problem, mixing_time
from aso_ray.workloads.markov.learner import MarkovLearner
from tests.support import train


@pytest.mark.parametrize("p", [0.5, 0.3, 0.02, 0.002, 0.9])
def test_the_mixing_time_is_equation_4(p):
    transition = np.array([[1 - p, p], [p, 1 - p]])
    distances = (abs(np.linalg.matrix_power(transition, t)[0, 0] - 0.5) for t in range(1, 999))
    assert mixing_time(p) == next(t for t, distance in enumerate(distances, 1) if distance <= 0.25)


def test_the_stream_has_the_stated_switches_and_noise_and_resumes():
    config = MarkovConfig(switch_probability=0.05, length=20_000)
    stream, resumed = MarkovStream(config, 1), MarkovStream(config, 1)
    head = stream.read(9000)
    resumed.seek(stream.position())
    tail = stream.read(99_999)
    assert np.array_equal(resumed.read(99_999), tail)

    samples = np.concatenate([head, tail])
    states, (designs, truths) = samples[:, 0].astype(int), draw_problem(config, 1)
    assert np.mean(np.diff(states) != 0) == pytest.approx(0.05, rel=0.1)
    noise = samples[:, 1:] - np.einsum("scd,sd->sc", designs, truths)[states]
    assert noise.var() == pytest.approx(1e-3, rel=0.01)


def filled_learner(fresh_design, rule):
    config = MarkovConfig(switch_probability=0.5, dimension=4, outputs=6, fresh_design=fresh_design)
    samples = MarkovStream(config, 0).read(20_000)
    learner = MarkovLearner(config, 0, len(samples), LearnerSetup(rule, len(samples)))
    learner.ingest(samples, np.arange(len(samples)))
    own, shared = samples[:, 7:].reshape(len(samples), 6, -1), draw_problem(config, 0)[0]
    return learner, own if fresh_design else shared[samples[:, 0].astype(int)], samples[:, 1:7]


@pytest.mark.parametrize("fresh_design", [False, True])
def test_the_step_and_the_risk_match_their_definitions(fresh_design):
    learner, designs, targets = filled_learner(fresh_design, Rule(0.1))
    weights, slots = np.zeros(4), np.arange(7)
    for _ in range(3):
        residuals = designs[slots] @ weights - targets[slots]
        loss = learner.step(Updates.plain(slots[None], slots[:1]), 0)
        assert loss == pytest.approx(np.square(residuals).mean(), rel=1e-5)
        weights -= 0.1 * 2 * np.einsum("ncd,nc->d", designs[slots], residuals) / residuals.size
    np.testing.assert_allclose(learner.state()["weights"], weights, rtol=1e-4)

    risk = np.square(designs @ weights - targets).mean()
    least = np.linalg.lstsq(designs.reshape(-1, 4), targets.ravel())[1][0] / targets.size
    assert learner.gauges()["risk/stationary_mse"] == pytest.approx(risk, rel=0.03)
    assert learner.gauges()["risk/excess"] == pytest.approx(risk - least, abs=0.02)


def test_the_last_good_state_is_kept_when_no_candidate_is_finite():
    learner, _, _ = filled_learner(False, Rule(1e200, momentum=0.9))
    before, replica, none = learner.model.stepped.copy(), Replica(learner), np.empty(0, int)
    contest = Contest(none, Updates.plain(np.arange(6).reshape(3, 2), np.arange(3)), np.arange(3))
    assert not np.isfinite(replica.attempt(learner.model.buffer[:0], contest).scores).any()
    replica.adopt(None)
    assert np.array_equal(learner.model.stepped, before)


def test_shuffling_removes_the_harm_of_dependence(tmp_path):
    slow = "data.switch_probability=0.002", "data.length=8000"
    ordered = train("markov", tmp_path / "a", "method.name=sgd", *slow)
    shuffled = train("markov", tmp_path / "b", "method.name=shuffled", *slow)
    assert shuffled["excess_risk"] < ordered["excess_risk"] / 3
    assert (shuffled["buffer_samples"], shuffled["mixing_time"]) == (8000, 173)
