"""Get the policy and the episode that diagnostics/ explains, from a run or an environment."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from ..autodiff.core import Array
from ..autodiff.tensor import Tensor
from ..diagnostics.explain import Explanation
from ..diagnostics.formatting import format_number
from ..diagnostics.log_pi import explain_log_pi
from ..diagnostics.update_page import ExplainedUpdate, ReturnConfig
from ..envs.coordinates import Coordinates
from ..envs.env_config import EnvSource
from ..envs.envs import Envs
from ..nn.layers import MLP
from ..nn.optimizers import Adam
from ..nn.policies import Critic, ValueFunction
from ..rl import weights as W
from ..rl.batch import Batch
from ..rl.gradients import fit_critic, with_values
from ..rl.rollouts import collect
from .config import create_config
from .run import Run, create_untrained_run, load
from .storage import get_env_name

RunSource = Run | Path | EnvSource  # a run, a run directory, or an env for an untrained policy
DEFAULT_HIDDEN_SIZES = (3,)  # small enough for the graph to show every element
MAX_EPISODE_STEPS = 1000  # a longer episode is truncated


def explain_first_step(
    source: RunSource, seed: int = 0, hidden: Sequence[int] | None = None
) -> Explanation:
    """Explain how autodiff computes ∇log π(a|s) at the first state of an episode."""
    run = _resolve_run(source, seed, hidden)
    with run.make_env() as env:
        observation, _ = env.reset(seed=seed)
    policy = run.agent.policy
    state = policy.normalize_observations(run.agent.spaces.flatten(observation)[None])
    explanation = explain_log_pi(policy.inner, state, np.random.default_rng(seed))
    if policy.scaler or policy.action_transform:
        explanation.introduction += " The values are in the network's normalized units."
    return explanation


def explain_update(
    source: RunSource, seed: int = 0, lr: float | None = None, hidden: Sequence[int] | None = None
) -> ExplainedUpdate:
    """Sample one episode, and show how θ ← θ + α Σ_t w_t ∇log π(A_t|S_t) changes the policy.

    `source` is a run or a run directory, which is not modified. Or it is an env, for an untrained
    network with these `hidden` layer sizes. If `lr` is None, α is chosen to give a visible change.
    """
    if lr is not None and not 0 < lr < np.inf:
        raise ValueError(f"lr must be a positive number, but is {lr}")
    run = _resolve_run(source, seed, hidden)
    settings, policy = run.settings, run.agent.policy
    episode = collect_episode(run, seed)
    is_truncated = bool(episode.truncated[-1])

    critic = run.critic if run.steps else None
    # Only in these cases does the critic's value include the rewards after a time limit.
    bootstraps_on_truncation = (
        critic is None or settings.bootstrap or settings.algo == "actor-critic"
    )
    return_config = ReturnConfig(
        settings.gamma, settings.gamma_t, bootstrap=bootstraps_on_truncation and is_truncated
    )
    policy_description = (
        f"A policy that has trained for {run.steps:,} steps" if run.steps else "An untrained policy"
    )
    notes = [
        f"{policy_description} played one episode of {get_env_name(run.config.config_dict)}. "
        f"It {'was truncated' if is_truncated else 'terminated'} after T = {len(episode.t)} steps, "
        f"with rewards that sum to {format_number(episode.rewards.sum())}. "
        f"The discount factor γ is {settings.gamma:g}.",
        "The critic v̂ is the run's own."
        if critic
        else "There is no trained critic, so v̂ was fitted to other episodes of this policy.",
    ]
    if lr is None:
        notes.append(
            "Each estimator has its own learning rate α, large enough for a visible change."
        )
    if settings.get_textbook_deviations():
        notes.append("This is a plain SGD step on unnormalized rewards, unlike the run's updates.")
    episode = with_values(episode, critic or _train_critic(run, seed + 1))
    coordinates = Coordinates(run.config.env_config)
    return ExplainedUpdate(policy, episode, return_config, lr, coordinates, notes)


def collect_episode(run: Run, seed: int) -> Batch:
    """Return one episode without normalization, truncated at MAX_EPISODE_STEPS."""
    with closing(Envs(run.config.env_config, 1, seed)) as envs:
        full_episode = collect(envs, run.agent.policy, np.random.default_rng(seed))
    episode = Batch(*(column[:MAX_EPISODE_STEPS] for column in full_episode))
    episode.truncated[-1] = not episode.terminated[-1]
    return episode


def _resolve_run(source: RunSource, seed: int, hidden: Sequence[int] | None) -> Run:
    if isinstance(source, Path) or (isinstance(source, str) and Path(source).exists()):
        source = load(source)
    if isinstance(source, Run):
        if hidden is not None:
            raise ValueError(
                f"hidden is {hidden}, but a run has its own network. Omit hidden, or pass an env"
            )
        return source
    # The textbook policy has no normalization and no bounds, so it has the simplest graph.
    hidden = DEFAULT_HIDDEN_SIZES if hidden is None else hidden
    overrides = {"textbook": True, "seed": seed, "hidden": hidden}
    return create_untrained_run(create_config(source, overrides))


def _train_critic(run: Run, seed: int) -> Critic:
    """Fit v̂ to the run's policy. An untrained critic is near 0, so its baseline has no effect."""
    rng = np.random.default_rng(seed)
    with closing(Envs(run.config.env_config, 16, seed)) as envs:
        batch = collect(envs, run.agent.policy, rng, steps=6000)
    G = W.reward_to_go(batch, run.settings.gamma)
    return_mean, return_std = float(G.mean()), float(G.std()) or 1.0
    state_mean, state_std = batch.states.mean(0), batch.states.std(0)
    state_std = np.where(state_std > 0, state_std, 1)
    network = ValueFunction(MLP([len(state_mean), 32, 1], rng))
    optimizer = Adam(network.parameters(), lr=0.01)

    def compute_values(states: Array) -> Tensor:
        return return_mean + return_std * network((states - state_mean) / state_std)

    compute_targets = W.bootstrapped(W.reward_to_go)
    for _ in range(30):
        targets = compute_targets(with_values(batch, compute_values), run.settings.gamma)
        fit_critic(compute_values, optimizer, batch.states, targets, 16, rng)
    return compute_values
