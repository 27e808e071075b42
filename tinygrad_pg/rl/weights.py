"""Advantage estimators: the weights Ψ_t in g = (1/N) Σ_episodes Σ_t Ψ_t ∇log π(A_t|S_t).

The policy gradient estimators differ only in Ψ_t. A weight function takes a Batch of complete
episodes and γ, and returns Ψ_t for each transition, as (M,). It is plain NumPy. A custom one is
accepted wherever these are, including `tg.audit`.
"""

from collections.abc import Callable

import numpy as np

from ..autodiff.core import Array
from .batch import Batch

WeightFunction = Callable[[Batch, float], Array]


def discounted_sums(x: Array, discount: float, last: Array) -> Array:
    """Return y_t = x_t + discount · y_{t+1}, or y_t = x_t where `last` ends an episode."""
    sums, total = [], 0.0
    # Python floats, because a loop over NumPy scalars is four times slower.
    for x_t, is_last in zip(x[::-1].tolist(), last[::-1].tolist(), strict=True):
        total = x_t if is_last else x_t + discount * total
        sums.append(total)
    return np.array(sums, dtype=np.float64)[::-1]


# Estimates of the return that follows an action.


def reward_to_go(batch: Batch, gamma: float) -> Array:
    """Return G_t = Σ_{k≥t} γ^(k−t) R_{k+1}: by causality, only the rewards after A_t."""
    return discounted_sums(batch.rewards, gamma, batch.last)


def total_return(batch: Batch, gamma: float) -> Array:
    """Return G_0 at every step. Its rewards are discounted from t = 0, so it needs no γᵗ."""
    G_0: Array = reward_to_go(batch, gamma)[batch.t == 0][batch.episode]
    return G_0


def td_error(batch: Batch, gamma: float) -> Array:
    """Return the temporal-difference (TD) error δ_t = R_{t+1} + γ v̂(S_{t+1}) − v̂(S_t)."""
    delta: Array = batch.rewards + gamma * batch.next_values - batch.values
    return delta


def n_step_return(n: int) -> WeightFunction:
    """Return the estimator Σ_{k<n} γᵏ R_{t+k+1} + γⁿ v̂(S_{t+n}), shortened at an episode's end."""
    if n < 1:
        raise ValueError(f"n must be at least 1, but is {n}")

    def n_step_return(batch: Batch, gamma: float) -> Array:
        # The (k+1)-step return is R + γ times the next transition's k-step return.
        G_next = batch.next_values
        for _ in range(min(n, batch.t.max() + 1)):
            G: Array = batch.rewards + gamma * G_next
            G_next = np.where(batch.last, batch.next_values, np.roll(G, -1))
        return G

    return n_step_return


def gae(lam: float) -> WeightFunction:
    """Return the generalized advantage estimator (GAE), Σ_k (γλ)ᵏ δ_{t+k}.

    At λ = 0 it is δ_t. At λ = 1 it is the `bootstrapped` G_t minus v̂(S_t).
    """
    if not 0 <= lam <= 1:
        raise ValueError(f"lam must be from 0 to 1, but is {lam}")
    return lambda batch, gamma: discounted_sums(td_error(batch, gamma), gamma * lam, batch.last)


def lambda_return(lam: float) -> WeightFunction:
    """Return the estimator v̂(S_t) + GAE(λ), which is the critic's target under GAE."""
    advantage = gae(lam)
    return lambda batch, gamma: batch.values + advantage(batch, gamma)


# The discount that G_t lacks, and two baselines, which add no bias.


def with_gamma_t(weights: WeightFunction) -> WeightFunction:
    """Return the estimator γᵗ Ψ_t. The objective J discounts from t = 0, and G_t only from t."""
    return lambda batch, gamma: gamma**batch.t * weights(batch, gamma)


def minus_baseline(weights: WeightFunction) -> WeightFunction:
    """Return the estimator Ψ_t − v̂(S_t). Since Σ_a ∇π(a|s) = 0, only the variance changes."""
    return lambda batch, gamma: weights(batch, gamma) - batch.values


def minus_time_mean(weights: WeightFunction) -> WeightFunction:
    """Return the estimator Ψ_t minus the other episodes' mean Ψ_t: a leave-one-out baseline."""

    # Saved comparisons hash the names of the nested functions in this file, so keep them.
    def centred(batch: Batch, gamma: float) -> Array:
        psi = weights(batch, gamma)
        # An episode's own weight depends on its action, so including it would add bias.
        others_sum = np.bincount(batch.t, psi)[batch.t] - psi
        others_count = np.bincount(batch.t)[batch.t] - 1
        return np.subtract(psi, others_sum / np.maximum(others_count, 1))

    return centred


# Changes that trade some bias for faster learning.


def bootstrapped(weights: WeightFunction) -> WeightFunction:
    """Return `weights`, with γ v̂(S_T) added to the last reward of each truncated episode."""

    def bootstrapped(batch: Batch, gamma: float) -> Array:
        final_values = np.where(batch.last, batch.next_values, 0)
        rewards, next_values = (
            batch.rewards + gamma * final_values,
            batch.next_values - final_values,
        )
        return weights(batch._replace(rewards=rewards, next_values=next_values), gamma)

    return bootstrapped


def standardized(weights: WeightFunction) -> WeightFunction:
    """Return `weights`, normalized to mean 0 and standard deviation 1 over the batch."""

    def standardized(batch: Batch, gamma: float) -> Array:
        psi = weights(batch, gamma)
        # One episode's total return is a single value, however many steps repeat it.
        return psi if batch.n_episodes == 1 and np.ptp(psi) == 0 else standardize(psi)

    return standardized


def standardize(psi: Array) -> Array:
    """Return (Ψ − mean) / std. A single value is unchanged, because centering would zero it."""
    psi = np.asarray(psi, np.float64)
    if psi.size == 1:
        return psi
    # ε scales with Ψ, so rewards of any magnitude work, and equal values give about 0.
    z: Array = (psi - psi.mean()) / (psi.std() + 1e-8 * abs(psi.mean()) + 1e-300)
    return z


# γᵗ (G_t − v̂(S_t)): REINFORCE as the textbook has it. Without a critic, v̂ is 0.
textbook = with_gamma_t(minus_baseline(reward_to_go))
