"""`audit`: compare gradient estimators with the exact ∇J of a small MDP."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.grad import grad
from ..autodiff.grad_mode import set_grad_enabled
from ..autodiff.operators import detach
from ..autodiff.tensor import Tensor
from ..envs.mdp import MDP, tiny_mdp
from ..nn.checks import check_constant_array
from ..nn.layers import Linear
from ..nn.optimizers import flatten
from ..nn.policies import SoftmaxPolicy
from ..rl import weights as W
from ..rl.batch import Batch
from ..rl.gradients import policy_gradient
from .audit_report import AuditReport, compute_statistics
from .episodes import (
    concatenate_episodes,
    count_episodes,
    enumerate_episodes,
    sample_episodes,
    split_episodes,
)

MAX_EXACT_BATCHES = 5000  # with more possible batches, the audit samples instead of enumerating
DEFAULT_SAMPLE_COUNT, MIN_SAMPLE_COUNT = 2000, 100
MAX_ELEMENTS = 50_000_000  # batches × parameters, the size of each estimator's array of estimates

Estimator = Callable[[Batch], Array]  # a flattened gradient, summed over the batch's transitions


def all_actions(policy: Any, parameters: Sequence[Tensor], states: Array, q: Array) -> list[Array]:
    """Return Σ_i Σ_a q(i, a) ∇π(a|S_i), for M states and q of shape (M, A). q includes any γᵗ."""
    pi = policy(states).probs()
    return grad((pi * check_constant_array("q", q, pi.shape)).sum(), parameters)


def audit(
    weights: W.WeightFunction | Mapping[str, W.WeightFunction] | None = None,
    mdp: MDP | None = None,
    *,
    policy: Any = None,
    values: Operand = None,
    episodes: int = 1,
    samples: int | None = None,
    seed: int = 0,
) -> AuditReport:
    """Return the bias, variance and angle to ∇J of g = (1/N) Σ_episodes Σ_t w_t ∇log π(A_t|S_t).

    `weights` is a weight function, or a dict of them by name. Each returns w_t with γᵗ included.
    The default is the built-in estimators. `policy` maps one-hot states to a Categorical, and
    defaults to a random tabular policy. `values` is the critic v̂, of shape (S,) or (horizon, S),
    and defaults to the true v. N is `episodes`, which affects weights that use batch statistics.

    The audit enumerates all batches if there are at most MAX_EXACT_BATCHES and `samples` is None.
    Otherwise it is a Monte Carlo estimate from `samples` batches.
    """
    mdp = mdp or tiny_mdp()
    if episodes < 1:
        raise ValueError(f"episodes must be at least 1, but is {episodes}")
    if samples is not None and samples < MIN_SAMPLE_COUNT:
        raise ValueError(f"samples must be at least {MIN_SAMPLE_COUNT}, but is {samples}")
    rng = np.random.default_rng(seed)
    if policy is None:
        policy = SoftmaxPolicy(Linear(mdp.n_states, mdp.n_actions, rng))
    with set_grad_enabled(True):
        solution = ExactSolution(mdp, policy)
        v_hat = _resolve_critic_values(solution, values)
        estimators = _build_estimators(solution, weights, v_hat, values is not None, rng)

        episode_limit = MAX_EXACT_BATCHES ** (1 / episodes)
        is_exact = samples is None and count_episodes(mdp, episode_limit) <= episode_limit
        batch_count = MAX_EXACT_BATCHES if is_exact else samples or DEFAULT_SAMPLE_COUNT
        parameter_count = solution.gradient.size
        if batch_count * parameter_count > MAX_ELEMENTS:
            raise ValueError(
                f"{batch_count:,} samples × {parameter_count:,} parameters exceeds the limit of "
                f"{MAX_ELEMENTS:,}. Pass a smaller samples= or a smaller policy"
            )

        episode_pairs = solution.sample_batches(2, 20, seed)
        failures = _find_batching_failures(estimators, episode_pairs, check_mixing=episodes == 1)
        all_estimators = list(estimators.values())
        if is_exact:
            batches = solution.enumerate_batches(episodes)
        else:
            batches = solution.sample_batches(episodes, batch_count, seed)
            all_estimators += solution.build_control_estimators(v_hat)
        probabilities, g = [], np.empty((batch_count, parameter_count, len(all_estimators)))
        for i, (probability, batch) in enumerate(batches):
            probabilities.append(probability)
            g[i] = np.stack([estimator(batch) / episodes for estimator in all_estimators], -1)

    p, g = np.array(probabilities), g[: len(probabilities)]  # (batches, parameters, estimators)
    g[..., len(estimators) :] -= solution.gradient[:, None]
    control_variates = None if is_exact else g[..., len(estimators) :]
    statistics = {
        name: compute_statistics(g[..., i], p, solution.gradient, control_variates)
        for i, name in enumerate(estimators)
    }
    for name, verdict in failures.items():
        statistics[name].verdict = verdict
    return AuditReport(
        solution.J, solution.gradient, statistics, mdp.gamma, is_exact, len(p), episodes
    )


def _find_batching_failures(
    estimators: dict[str, Estimator],
    episode_pairs: Iterator[tuple[float, Batch]],
    check_mixing: bool,
) -> dict[str, str]:
    """Return a verdict for each estimator that could pass the audit but be wrong in training.

    Training calls an estimator repeatedly, on batches of many episodes, some of them truncated.
    """

    def are_different(a: Array, b: Operand) -> bool:
        return not np.allclose(a, b, rtol=0, atol=1e-5 * np.abs(a).max() + 1e-12)

    verdicts = {}
    for _, pair in episode_pairs:
        truncated_pair = pair._replace(terminated=pair.truncated, truncated=pair.terminated)
        for name, estimator in estimators.items():
            if are_different(estimator(pair), estimator(pair)):
                verdicts[name] = "KEEPS STATE"
            for batch in (pair, truncated_pair) if check_mixing else ():
                if are_different(estimator(batch), sum(map(estimator, split_episodes(batch)))):
                    verdicts.setdefault(name, "MIXES EPISODES")
    return verdicts


class ExactSolution:
    """J, ∇J, v and q of one policy on one MDP, from dynamic programming and autodiff."""

    def __init__(self, mdp: MDP, policy: Any) -> None:
        self.mdp, self.policy, self.parameters = mdp, policy, policy.parameters()
        one_hot = np.eye(mdp.n_states)
        pi = policy(one_hot).probs()
        if pi.dtype != np.float64:
            raise ValueError(
                f"policy must be float64, but its probabilities have dtype {pi.dtype}, whose "
                "rounding error would be reported as bias"
            )
        J = mdp.J(pi)
        self.J, self.gradient = J.item(), flatten(grad(J, self.parameters))
        self.pi = detach(pi)
        self.v, self.q = map(np.array, mdp.compute_values(self.pi))

        def compute_score(s: int, a: int) -> Array:
            S, A = one_hot[[s]], np.array([a])
            return flatten(policy_gradient(policy, self.parameters, S, A, np.ones(1))[0])

        # ∇log π(a|s) for each state-action pair, (S·A, parameters). θ is fixed, so it is cached.
        self.scores = np.array([compute_score(s, a) for s, a in np.ndindex(self.pi.shape)])

    def enumerate_batches(self, episodes_per_batch: int) -> Iterator[tuple[float, Batch]]:
        """Yield each possible batch as (probability, batch)."""
        episodes = enumerate_episodes(self.mdp, self.pi)
        for group in itertools.product(episodes, repeat=episodes_per_batch):
            probabilities, batch_episodes = zip(*group, strict=True)
            yield math.prod(probabilities), concatenate_episodes(batch_episodes)

    def sample_batches(
        self, episodes_per_batch: int, batch_count: int, seed: int
    ) -> Iterator[tuple[float, Batch]]:
        """Yield each sampled batch as (1 / batch_count, batch)."""
        episodes = sample_episodes(self.mdp, self.policy, episodes_per_batch * batch_count, seed)
        for _ in range(batch_count):
            batch_episodes = list(itertools.islice(episodes, episodes_per_batch))
            yield 1 / batch_count, concatenate_episodes(batch_episodes)

    def build_estimator(self, weight_function: W.WeightFunction, v: Array) -> Estimator:
        """Return the estimator Σ_t w_t ∇log π(A_t|S_t) whose critic is v, (horizon + 1, S)."""

        def estimate_gradient(batch: Batch) -> Array:
            S, S_next, t = batch.states.argmax(1), batch.next_states.argmax(1), batch.t
            next_values = np.where(batch.terminated, 0, v[t + 1, S_next])
            batch = batch._replace(values=v[t, S], next_values=next_values).as_read_only()
            w = check_constant_array("weights", weight_function(batch, self.mdp.gamma), t.shape)
            w_by_pair = np.bincount(S * self.mdp.n_actions + batch.actions, w)
            (nonzero_pairs,) = w_by_pair.nonzero()
            return np.asarray(w_by_pair[nonzero_pairs] @ self.scores[nonzero_pairs])

        return estimate_gradient

    def build_control_estimators(self, v_hat: Array) -> list[Estimator]:
        """Return unbiased estimators, whose errors are a sampled audit's control variates."""
        weight_functions = (
            W.total_return,
            W.with_gamma_t(W.reward_to_go),
            W.textbook,
            W.with_gamma_t(W.td_error),
        )
        true_v_estimators = [self.build_estimator(f, self.v) for f in weight_functions]
        return [*true_v_estimators, self.build_estimator(W.textbook, v_hat)]

    def compute_all_actions_gradient(self, batch: Batch) -> Array:
        q = self.mdp.gamma ** batch.t[:, None] * self.q[batch.t, batch.states.argmax(1)]
        return flatten(all_actions(self.policy, self.parameters, batch.states, q))


def _resolve_critic_values(solution: ExactSolution, values: Operand) -> Array:
    """Return v̂ of shape (horizon + 1, S): `values`, or the true v if that is None."""
    if values is None:
        return solution.v
    v = np.zeros_like(solution.v)
    expected_shape = v[:-1].shape if np.ndim(values) == 2 else v[0].shape
    v[:-1] = check_constant_array("values", values, expected_shape)
    return v


def _build_estimators(
    solution: ExactSolution, weights: Any, v: Array, is_custom_v: bool, rng: np.random.Generator
) -> dict[str, Estimator]:
    if callable(weights):
        weights = {getattr(weights, "__name__", "custom"): weights}
    if weights is not None:
        if not isinstance(weights, Mapping) or not weights:
            raise TypeError(
                "weights must be a weight function or a non-empty dict of them, but has type "
                f"{type(weights).__name__}. Pass an MDP as mdp="
            )
        return {name: solution.build_estimator(f, v) for name, f in weights.items()}

    # Without custom values, the inexact critic is the true v plus a random error for each state.
    v_hat = v if is_custom_v else v + rng.normal(size=v.shape[1]) * np.abs(v).mean() / 2
    v_hat_label = "custom v" if is_custom_v else "wrong v"
    td, gae = W.with_gamma_t(W.td_error), W.with_gamma_t(W.gae(0.8))
    return {
        "total return": solution.build_estimator(W.total_return, v),
        "reward-to-go": solution.build_estimator(W.with_gamma_t(W.reward_to_go), v),
        "reward-to-go, no γᵗ": solution.build_estimator(W.reward_to_go, v),
        "baseline, true v": solution.build_estimator(W.textbook, solution.v),
        f"baseline, {v_hat_label}": solution.build_estimator(W.textbook, v_hat),
        "one-step TD, true v": solution.build_estimator(td, solution.v),
        f"one-step TD, {v_hat_label}": solution.build_estimator(td, v_hat),
        f"GAE(0.8), {v_hat_label}": solution.build_estimator(gae, v_hat),
        "all actions, true q": solution.compute_all_actions_gradient,
    }
