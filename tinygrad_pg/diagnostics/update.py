"""Compute one policy-gradient update from an episode: θ ← θ + α Σ_t w_t ∇log π(A_t|S_t).

It is the step that `reinforce` takes with SGD on a batch of one episode, for four estimators.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..autodiff.grad import grad
from ..autodiff.tensor import Tensor
from ..nn.optimizers import SGD, flatten, unflatten
from ..rl import weights as W
from ..rl.batch import Batch
from ..rl.gradients import policy_gradient

MAX_SCORE_ELEMENTS = 30_000_000  # time steps × parameters


@dataclass
class ParameterUpdate:
    """The update that one estimator computes from the episode."""

    weights: Array  # w_t, (T,)
    lr: float  # α
    delta_theta: Array  # Δθ, flattened over all parameters


def build_weight_functions(gamma_t: bool, bootstrap: bool) -> dict[str, W.WeightFunction]:
    """Set `bootstrap` if the critic counts rewards after truncation: G_t must then do so too."""
    G = W.bootstrapped(W.reward_to_go) if bootstrap else W.reward_to_go
    causal = {
        "reward-to-go": W.reward_to_go,
        "baseline": W.minus_baseline(G),
        "TD error": W.td_error,
    }
    discounted = {name: W.with_gamma_t(f) if gamma_t else f for name, f in causal.items()}
    return {"total return": W.total_return} | discounted


def compute_scores(policy: Any, theta: list[Tensor], episode: Batch) -> Array:
    """Return the score function ∇log π(A_t|S_t) for each t, of shape (T, parameter count)."""
    T, parameter_count = len(episode.t), sum(p.size for p in theta)
    if T * parameter_count > MAX_SCORE_ELEMENTS:
        raise ValueError(
            f"{T:,} steps × {parameter_count:,} parameters exceeds the limit of "
            f"{MAX_SCORE_ELEMENTS:,}. Explain a smaller network"
        )
    log_pis = (policy(episode.states[[t]]).log_prob(episode.actions[[t]]) for t in range(T))
    return np.array([flatten(grad(log_pi, theta)) for log_pi in log_pis])


def compute_update(
    policy: Any, theta: list[Tensor], episode: Batch, w: Array, scores: Array, lr: float | None
) -> ParameterUpdate:
    """Return the SGD step along the gradient that the trainer computes for the weights w."""
    g = flatten(policy_gradient(policy, theta, episode.states, episode.actions, w)[0])
    lr = _choose_learning_rate(scores @ g) if lr is None else lr
    theta_before = flatten(p.data for p in theta)
    with apply_temporary_step(theta, g, lr):
        return ParameterUpdate(w, lr, flatten(p.data for p in theta) - theta_before)


@contextmanager
def apply_temporary_step(theta: list[Tensor], g: Array, lr: float = 1.0) -> Iterator[None]:
    """Apply θ ← θ + α g inside a `with` block, and restore θ on exit."""
    original_data = [p.data for p in theta]
    try:
        SGD(theta, lr).ascend(unflatten(g, theta))
        yield
    finally:
        for p, data in zip(theta, original_data, strict=True):
            p.data = data


def _choose_learning_rate(derivatives: Array) -> float:
    """Return an α that changes log π(A_t|S_t) by about 0.25, given ∂log π/∂α for each t."""
    scale = max(4 * np.sqrt(np.mean(derivatives**2)), np.abs(derivatives).max())
    return round_to_1_2_5_series(1 / scale) if scale else 1.0


def round_to_1_2_5_series(x: float) -> float:
    """Return the nearest of …, 0.5, 1, 2, 5, 10, 20, … on a logarithmic scale."""
    exponent = int(np.floor(np.log10(x)))
    return min((float(f"{k}e{exponent}") for k in (1, 2, 5, 10)), key=lambda c: abs(np.log(c / x)))
