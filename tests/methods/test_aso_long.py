import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aso_ray.core.plan import Contest
from aso_ray.methods.ladder import LONGEST_REST, Ladder
from aso_ray.methods.memory import Memory, admit, recall
from tests.methods.test_methods import build, chained_steps
from tests.support import train


def filled(size, fresh, length, key=0):
    """A memory, and the place in the stream of each slot's sample."""
    memory, held = Memory.empty(size, fresh, key), np.full(size, -1)
    for sample in range(length):
        held[admit(memory)] = sample
    return memory, held


def recalled(memory, held, size, reach, key=0):
    batch = np.empty(size, np.int64)
    recall(memory, batch, memory.counts[1], reach, 1.0, key)
    return held[batch]


@given(st.integers(1, 12), st.integers(4, 9), st.integers(0, 2000), st.integers(1, 5000))
def test_batches_are_distinct_and_the_newest_samples_are_all_there(size, batches, extra, reach):
    length = size + extra
    memory, held = filled(size * batches, size, length)
    assert sorted(memory.slots) == list(range(size * batches))
    batch = recalled(memory, held, size, max(reach, size))
    assert len(set(batch)) == size and batch.min() >= 0
    assert recalled(memory, held, size, size).tolist() == list(range(length - size, length))[::-1]


def test_every_sample_of_the_past_is_as_likely_however_thin_the_memory():
    drawn = np.concatenate([recalled(*filled(24, 4, 240, key), 4, 240, key) for key in range(3000)])
    for classes in (drawn // 24, drawn % 10):  # by age, and by phase
        np.testing.assert_allclose(np.bincount(classes) / len(drawn), 0.1, atol=0.012)


def test_the_reservoir_is_a_uniform_sample():
    runs = (build({"name": "reservoir", "memory": 12}, seed=seed) for seed in range(1000))
    drawn = np.concatenate([chained_steps(run, 120, 999)[-1][2][0][1] for run in runs])
    np.testing.assert_allclose(np.bincount(drawn // 24) / len(drawn), 0.2, atol=0.025)


def test_the_ladder_moves_to_a_plain_winner_and_then_rests():
    ladder, rng = Ladder(home=0, shortest_rest=5), np.random.default_rng(0)
    for step in range(200):
        window = ladder.window(top=9)
        ladder.observe(window, abs(window - 6) + rng.normal(0, 0.3, len(window)), step)
    assert (ladder.rung, ladder.rest) == (6, 5 * LONGEST_REST)


def test_a_tracking_contest_is_judged_on_samples_that_no_candidate_has():
    method, contests = build({"name": "aso_long", "aim": "track", "rest": 3, "memory": 12}), 0
    while method.seen < 300:
        plan = method.propose(method.intake(50, 50))
        if isinstance(plan, Contest):
            assert set(plan.judge.slots) == set(plan.store[-3:])
            assert not set(plan.judge.slots) & set(plan.updates.slots)
            method.observe(plan, np.zeros(4), 0)
            contests += 1
    assert contests > 20


@pytest.mark.parametrize(("aim", "measure"), [("retain", "excess_risk"), ("track", "stream_mse")])
def test_each_aim_beats_sgd_at_its_own_measure(tmp_path, aim, measure):
    stream = "data.length=20000", "data.switch_probability=0.002"
    long = train("markov", tmp_path / "a", *stream, "method.name=aso_long", f"method.aim={aim}")
    plain = train("markov", tmp_path / "b", *stream, "method.name=sgd")
    assert long[measure] < 0.7 * plain[measure]
