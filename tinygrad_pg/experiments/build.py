"""Build a trainer's envs, networks and optimizers from a config, for both `train` and `load`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from ..envs.envs import Envs
from ..envs.episode_length import has_short_episodes
from ..envs.rbf_grid import create_rbf_features
from ..envs.spaces import Spaces
from ..nn.layers import MLP, LinearFeatures, TabularFunction
from ..nn.module import Module
from ..nn.optimizers import SGD, SOAP, Adam, Optimizer
from ..nn.policies import GaussianPolicy, SoftmaxPolicy, ValueFunction
from ..rl import weights as W
from ..rl.actor_critic import actor_critic
from ..rl.batch import Batch, Update
from ..rl.reinforce import reinforce, reinforce_stepwise
from ..rl.rollouts import collect
from .config import RunConfig
from .settings import CustomComponents, Settings

MAX_PARAMETER_COUNT = 10_000_000  # per network


@dataclass
class Setup:
    """The objects that `train` builds from the settings, and passes to a custom trainer."""

    settings: Settings
    envs: Envs
    policy: Module
    optimizer: Optimizer
    critic: Any  # a Module, or None for the reinforce algorithm
    critic_optimizer: Any  # likewise an Optimizer or None
    weights: W.WeightFunction  # the advantage estimator
    critic_targets: W.WeightFunction
    rng: np.random.Generator

    def collect(self) -> Batch:
        """Collect one batch of rollouts, of the size that the settings specify."""
        return collect(self.envs, self.policy, self.rng, *_get_batch_size(self.settings))


def _get_batch_size(settings: Settings) -> tuple[int | None, int | None]:
    """Return a batch's minimum episode count and minimum step count. None means no minimum."""
    if settings.batch_steps:
        return None, settings.batch_steps
    return settings.batch_episodes, settings.min_batch_steps


def _get_num_envs(run_config: RunConfig) -> int:
    """Return the number of parallel environments."""
    settings, env_config = run_config.settings, run_config.env_config
    if settings.algo == "actor-critic":
        return settings.copies
    if settings.form == "step":
        return 1
    if settings.batch_steps:
        return 128 if settings.batch_steps > 32 and has_short_episodes(env_config) else 32
    episode_count = max(settings.batch_episodes, 32 if settings.min_batch_steps else 1)
    return min(episode_count, 512 if env_config.get_vector_env_factory() else 32)


def build_setup(run_config: RunConfig, num_envs: int | None = None) -> Setup:
    settings, custom = run_config.settings, run_config.custom
    # A warm start must not replay the random numbers of the run that it starts from.
    seed = settings.seed + 2**32 * run_config.pretrained_steps
    envs = Envs(
        run_config.env_config,
        num_envs or _get_num_envs(run_config),
        seed,
        scale_observations=settings.scale_observations,
        scale_actions=settings.scale_actions,
        scale_rewards=settings.gamma if settings.scale_rewards else None,
        stagger=settings.stagger,
        use_state_indices=settings.table and not any(custom),  # custom code expects one-hot states
    )
    rng = np.random.default_rng(settings.seed)
    policy, critic = _build_networks(run_config, envs.spaces, rng)
    if run_config.pretrained_steps:
        rng = np.random.default_rng(seed)

    optimizer = _build_optimizer(policy, settings.lr, settings)
    critic_optimizer = None
    if critic is not None:
        critic_optimizer = _build_optimizer(critic, settings.critic_lr, settings)
    estimators = build_estimators(settings, custom)
    return Setup(settings, envs, policy, optimizer, critic, critic_optimizer, *estimators, rng)


def _build_optimizer(module: Module, lr: float, settings: Settings) -> Optimizer:
    theta, max_norm = module.parameters(), settings.max_grad_norm
    if settings.optimizer == "sgd":
        return SGD(theta, lr, max_norm=max_norm)
    optimizer_class, beta2 = {"adam": (Adam, 0.999), "soap": (SOAP, 0.99)}[settings.optimizer]
    betas, clip_steps = (settings.momentum, beta2), settings.clip_steps
    return optimizer_class(theta, lr, max_norm=max_norm, betas=betas, clip_steps=clip_steps)


def _build_networks(
    run_config: RunConfig, spaces: Spaces, rng: np.random.Generator
) -> tuple[Module, Module | None]:
    """Return the policy and, unless the algorithm is reinforce, the critic."""
    settings, custom = run_config.settings, run_config.custom
    features = None
    if settings.bumps:
        env_id = run_config.env_config.id
        features = create_rbf_features(env_id, spaces, settings.bumps, settings.bump_width)

    def build_network(n_outputs: int) -> Module:
        if features:
            return LinearFeatures(features, (math.prod(settings.bumps), n_outputs))
        sizes = [spaces.n_inputs, *(() if settings.table else settings.hidden), n_outputs]
        if sum(m * n for m, n in pairwise(sizes)) > MAX_PARAMETER_COUNT:
            raise ValueError(
                f"a network with layer sizes {sizes} has over {MAX_PARAMETER_COUNT:,} parameters"
            )
        if settings.table:
            return TabularFunction((spaces.n_inputs, n_outputs))
        return MLP(sizes, rng, settings.activation, settings.input_gain, dtype=np.float32)

    if custom.policy:
        policy = custom.policy(spaces, rng)
    else:
        policy = _build_policy(spaces, settings, build_network)
    critic = None
    if settings.algo != "reinforce":
        critic = custom.critic(spaces, rng) if custom.critic else ValueFunction(build_network(1))
    if not isinstance(policy, Module) or not isinstance(critic, Module | None):
        name, result = ("critic", critic) if isinstance(policy, Module) else ("policy", policy)
        raise TypeError(
            f"{name}= must be a function of (spaces, rng) that returns a tg.Module, but it "
            f"returned an object of type {type(result).__name__}"
        )
    return policy, critic


def _build_policy(
    spaces: Spaces, settings: Settings, build_network: Callable[[int], Any]
) -> Module:
    """Return a softmax policy for Discrete actions, or a diagonal Gaussian for Box actions."""
    if spaces.is_discrete:
        return SoftmaxPolicy(build_network(spaces.n_outputs))
    if not spaces.is_continuous:
        raise ValueError(
            f"there is no built-in head for the action space {spaces.action_space}. Write one with "
            "sample and log_prob, and pass policy= to tg.train: docs/extending.md shows how"
        )
    action_dim, bound_mean = spaces.n_outputs, settings.bound_mean
    log_std = np.full(action_dim, np.log(settings.initial_std), np.float32)
    if settings.std == "free":
        return GaussianPolicy(build_network(action_dim), log_std, bound_mean=bound_mean)
    std_range = None
    if spread := settings.std_spread:  # the output is then z, and z = 0 gives the range's midpoint
        std_range = settings.initial_std * (1 - spread), settings.initial_std * (1 + spread)
        log_std = np.zeros_like(log_std)
    if settings.bumps:  # μ = θ_μᵀx(s) and σ = exp(θ_σᵀx(s))
        mean_network, std_network = build_network(action_dim), build_network(action_dim)
        return GaussianPolicy(mean_network, std_network, std_range=std_range, bound_mean=bound_mean)
    mlp = build_network(2 * action_dim)
    mlp.layers[-1].b.data = np.concatenate([np.zeros(action_dim), log_std])
    return GaussianPolicy(mlp, std_range=std_range, bound_mean=bound_mean)


def build_estimators(
    settings: Settings, custom: CustomComponents
) -> tuple[W.WeightFunction, W.WeightFunction]:
    """Return the estimators of the advantages, which multiply ∇log π, and of the value targets."""
    targets: W.WeightFunction
    if settings.weights == "gae":
        returns = targets = W.lambda_return(settings.lam)
    elif settings.weights == "n-step":
        returns = targets = W.n_step_return(settings.n_step)
    else:
        returns = W.total_return if settings.weights == "total-return" else W.reward_to_go
        targets = W.reward_to_go
        if settings.bootstrap:
            returns, targets = W.bootstrapped(returns), W.bootstrapped(targets)

    advantages = custom.weights or W.minus_baseline(returns)
    if settings.time_baseline:
        advantages = W.minus_time_mean(advantages)
    if settings.gamma_t and settings.weights != "total-return":  # G_0 is discounted from t = 0
        advantages = W.with_gamma_t(advantages)
    return W.standardized(advantages) if settings.standardize else advantages, targets


def create_builtin_trainer(setup: Setup) -> Iterator[Update]:
    """Return the trainer that the settings `algo` and `form` select."""
    settings = setup.settings
    args = setup.envs, setup.policy, setup.optimizer, setup.rng
    kwargs: dict[str, Any] = {
        "critic": setup.critic,
        "critic_optimizer": setup.critic_optimizer,
        "gamma": settings.gamma,
        "entropy_bonus": settings.entropy_bonus,
    }
    if settings.algo == "actor-critic":
        return actor_critic(
            *args, **kwargs, gamma_t=settings.gamma_t, standardize=settings.standardize
        )
    if settings.form == "step":
        return reinforce_stepwise(*args, **kwargs, gamma_t=settings.gamma_t)
    episode_count, step_count = _get_batch_size(settings)
    return reinforce(
        *args,
        **kwargs,
        weights=setup.weights,
        batch_episodes=episode_count,
        batch_steps=step_count,
        critic_targets=setup.critic_targets,
        critic_steps=settings.critic_steps,
        divide_by_steps=settings.divide_by_steps,
    )
