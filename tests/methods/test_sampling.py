import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aso_ray.methods.base import update_keys
from aso_ray.methods.fifo import draw_batches


def draw_ages(seen, kappa, size, capacity, strided=False, count=1):
    keys = update_keys(seen, 0, count, 1)
    rows = np.full(count, seen), np.full(count, kappa)
    return (seen - 1 - draw_batches(*rows, keys, size, capacity, strided)) % capacity


@given(
    st.integers(1, 20), st.integers(1, 60), st.integers(1, 30), st.integers(0, 900), st.booleans()
)
def test_a_batch_holds_distinct_samples_that_have_arrived(size, kappa, reach, extra, strided):
    seen, capacity = size + extra, size * reach
    [ages] = draw_ages(seen, kappa, size, capacity, strided)
    assert len(set(ages)) == size
    assert ages.max() < min(seen, capacity)


def test_kappa_one_is_the_newest_samples():
    assert draw_ages(100, 1, 4, 40).tolist() == [[0, 1, 2, 3]]


def test_the_strided_sampler_takes_every_kappa_th():
    assert draw_ages(100, 7, 4, 40, strided=True).tolist() == [[0, 7, 14, 21]]


@pytest.mark.parametrize("held", [12, 60])
def test_the_sampler_matches_a_coin_toss_for_each_sample(held):
    size, kappa, trials = 4, 5, 20_000
    rng, expected = np.random.default_rng(0), np.zeros(held)
    for _ in range(trials):
        kept = np.flatnonzero(rng.random(held) < 1 / kappa)[:size]
        skipped = np.setdiff1d(np.arange(held), kept)
        expected[[*kept, *rng.choice(skipped, size - len(kept), replace=False)]] += 1
    drawn = np.bincount(draw_ages(held, kappa, size, held, count=trials).ravel(), minlength=held)
    np.testing.assert_allclose(drawn / trials, expected / trials, atol=0.016)
