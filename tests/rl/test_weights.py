"""The weight functions, against sums written out in full."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg import weights as W


def make_batch(*episodes, truncated=(), seed=0):
    """Return episodes with these rewards and random values. `truncated` has episode indices."""
    rng, parts = np.random.default_rng(seed), []
    for i, rewards in enumerate(episodes):
        t, v = np.arange(len(rewards)), rng.normal(size=len(rewards) + 1)
        v[-1] *= i in truncated
        ends = (t == t[-1]) & (i not in truncated), (t == t[-1]) & (i in truncated)
        parts.append((t, t, np.array(rewards), t, *ends, t, v[:-1], v[1:]))
    return tg.Batch(*map(np.concatenate, zip(*parts, strict=True)))


def test_with_gamma_t_discounts_from_episode_start():
    assert_allclose(W.with_gamma_t(W.reward_to_go)(make_batch([1, 1]), 0.5), [1.5, 0.5])
    assert_allclose(W.reward_to_go(make_batch([1, 1]), 0.5), [1.5, 1])


def test_returns_handle_integer_rewards_and_episode_boundaries():
    batch = make_batch([0, 0, 1], [8], [2, 4], truncated=[1])
    assert_allclose(W.reward_to_go(batch, 0.5), [0.25, 0.5, 1, 8, 4, 4])
    assert_allclose(W.total_return(batch, 0.5), [0.25, 0.25, 0.25, 8, 4, 4])


BATCH = make_batch([1, -2, 3, 5], [7], [2, 0, 4], truncated=[0, 1])
ENDS = [4, 4, 4, 4, 5, 8, 8, 8]  # one past the last row of each row's episode


def compute_n_step_return(i, n, gamma):
    n = min(n, ENDS[i] - i)
    rewards = sum(gamma**k * BATCH.rewards[i + k] for k in range(n))
    return rewards + gamma**n * BATCH.next_values[i + n - 1]


@pytest.mark.parametrize("n", [1, 2, 3, 100])
def test_n_step_return_matches_explicit_sum(n):
    assert_allclose(
        W.n_step_return(n)(BATCH, 0.9), [compute_n_step_return(i, n, 0.9) for i in range(8)]
    )


@pytest.mark.parametrize("lam", [0, 0.7, 1])
def test_gae_is_the_average_of_n_step_returns(lam):
    coefficients = {n: (1 - lam) * lam ** (n - 1) for n in range(1, 5)} | {5: lam**4}
    expected = [
        sum(
            coefficient * compute_n_step_return(i, n, 0.9)
            for n, coefficient in coefficients.items()
        )
        for i in range(8)
    ]
    assert_allclose(W.lambda_return(lam)(BATCH, 0.9), expected)
    assert_allclose(W.gae(lam)(BATCH, 0.9), expected - BATCH.values)


@pytest.mark.parametrize("returns", [W.reward_to_go, W.n_step_return(100)])
def test_bootstrapped_adds_final_value_once(returns):
    assert_allclose(
        W.bootstrapped(returns)(BATCH, 0.9), [compute_n_step_return(i, 100, 0.9) for i in range(8)]
    )


def test_minus_time_mean_excludes_own_episode():
    weights = W.minus_time_mean(lambda batch, gamma: batch.rewards)
    assert_allclose(weights(make_batch([1, 5, 9], [2, 7], [6]), 1), [-3, -2, 9, -1.5, 2, 4.5])


@pytest.mark.parametrize("scale", [1e-20, 1, 1e20])
def test_standardize_is_scale_invariant(scale):
    assert_allclose(W.standardize(np.array([1, 3]) * scale), [-1, 1], rtol=1e-6)
    assert_allclose(W.standardize(np.full(7, 0.1) * scale), 0, atol=1e-6)
    assert W.standardize(np.array([3])) == 3
    assert not W.standardize(np.zeros(3)).any()
