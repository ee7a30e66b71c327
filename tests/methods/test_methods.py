import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aso_ray.core.plan import Contest, best_of
from aso_ray.methods.base import METHODS, MethodSetup

CHAINED = [
    {"name": "sgd"},
    {"name": "adagrad", "j_max": 3},
    {"name": "mag", "j_max": 4, "unit": 2},
    {"name": "fixed", "kappa": 6},
    {"name": "reservoir", "memory": 20},
    {"name": "aso_long", "memory": 30, "batches": 2, "rest": 999},
]


def build(settings, batch_size=3, seed=0):
    return METHODS.find(settings["name"])(**settings).build(MethodSetup(batch_size, seed))


def chained_steps(method, length, stretch, most=10**9):
    """Each step as (samples seen, key, its terms in stream positions)."""
    steps, buffer = [], {}
    while method.seen < length:
        first = method.seen
        chain = method.propose(min(method.intake(stretch, stretch), length - first, most))
        start = 0
        for index, end in enumerate(chain.arrived):
            buffer |= {chain.store[new]: first + new for new in range(start, end)}
            terms = [
                (w, [buffer[slot] for slot in slots]) for w, slots in chain.updates.terms(index)
            ]
            steps.append((first + end, chain.updates.keys[index], terms))
            start = end
        buffer |= {slot: first + start + n for n, slot in enumerate(chain.store[start:])}
    return steps


@pytest.mark.parametrize("settings", CHAINED, ids=str)
@given(stretch=st.integers(1, 90), seed=st.integers(0, 99))
def test_steps_do_not_depend_on_how_the_stream_is_cut(settings, stretch, seed):
    whole = chained_steps(build(settings, seed=seed), 200, 1000)
    assert len(whole) > 3
    assert chained_steps(build(settings, seed=seed), 200, stretch) == whole
    # A live feed hands over fewer samples than were asked for.
    assert chained_steps(build(settings, seed=seed), 200, 1000, most=stretch) == whole


def test_mag_is_unbiased_for_the_gradient_of_the_longest_block():
    j_max, unit = 4, 2
    gradients = np.random.default_rng(0).normal(size=unit * 2**j_max) + np.arange(unit * 2**j_max)
    estimates, by_size = [], {}
    for _, _, terms in chained_steps(build(CHAINED[2]), 400_000, 10**6):
        start = terms[0][1][0]
        estimate = sum(w * gradients[np.array(samples) - start].mean() for w, samples in terms)
        estimates.append(estimate)
        by_size[len(terms[-1][1])] = estimate
    exact = sum(by_size[unit * 2**j] * 0.5**j / (1 - 0.5**j_max) for j in range(1, j_max + 1))
    assert exact == pytest.approx(gradients.mean())
    standard_error = np.std(estimates) / len(estimates) ** 0.5
    assert np.mean(estimates) == pytest.approx(gradients.mean(), abs=4 * standard_error)


def test_the_baselines_can_step_on_mags_blocks():
    ends = [
        [seen for seen, _, _ in chained_steps(build({"name": name, "j_max": 5}), 500, 50)]
        for name in ("mag", "sgd", "adagrad")
    ]
    assert ends[0] == ends[1] == ends[2]


@given(st.integers(1, 7), st.integers(0, 9), st.lists(st.integers(0, 6), max_size=30))
def test_the_window_recentres_at_full_width_inside_its_bounds(width, spare, winners):
    top = width + spare
    method = build({"name": "aso", "window": width, "kappa_max": top})
    assert method.window.tolist() == list(range(1, width + 1))
    for winner in winners:
        contest = method.propose(3)
        assert isinstance(contest, Contest)
        method.observe(contest, np.zeros(width), winner % width)
        window = method.window.tolist()
        assert window == list(range(window[0], window[0] + width))
        assert 1 <= window[0] <= contest.kappas[winner % width] <= window[-1] <= top
        if window[0] > 1 and window[-1] < top:
            assert window[(width - 1) // 2] == contest.kappas[winner % width]


def test_only_a_finite_score_wins_and_ties_go_to_the_first():
    assert best_of([np.nan, 2.0, -np.inf, 1.0, 1.0]) == 3
    assert best_of([np.nan, np.inf]) is None
