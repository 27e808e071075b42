"""REINFORCE, with or without a learned baseline, in batch form and in step form.

The policy gradient is a weighted sum of scores, Σ_t Ψ_t ∇log π(A_t|S_t). Autodiff computes it as
the gradient of the surrogate objective Σ_t Ψ_t log π(A_t|S_t), with the advantage estimates Ψ_t
held constant. Only the surrogate's gradient is meaningful: its value is not the expected return.

A trainer is a generator that yields an `Update` after each change to the policy, until its caller
stops. With SGD and default arguments, it does exactly what its pseudocode says.
"""

from collections.abc import Iterator

import numpy as np

from ..autodiff.grad import grad
from ..autodiff.grad_mode import no_grad
from ..autodiff.operators import detach
from ..envs.envs import Envs
from ..nn.checks import check_constant_array
from ..nn.optimizers import Optimizer
from ..nn.policies import Critic, Policy
from .batch import Update
from .checks import check_trainer_arguments
from .gradients import (
    add_entropy_bonus,
    add_gradients,
    compute_mean_product,
    compute_values,
    compute_weighted_sum,
    fit_critic,
    split_into_chunks,
    with_values,
)
from .rollouts import collect
from .weights import WeightFunction, reward_to_go, textbook


def reinforce(
    envs: Envs,
    policy: Policy,
    optimizer: Optimizer,
    rng: np.random.Generator,
    *,
    gamma: float = 1.0,
    weights: WeightFunction = textbook,
    batch_episodes: int | None = None,
    batch_steps: int | None = None,
    critic: Critic | None = None,
    critic_optimizer: Optimizer | None = None,
    critic_targets: WeightFunction = reward_to_go,
    critic_steps: int = 1,
    divide_by_steps: bool = False,
    entropy_bonus: float = 0.0,
) -> Iterator[Update]:
    """Train with batch REINFORCE. Repeat:

        collect N episodes                              by default, one per sub-environment
        Ψ_t = γᵗ (G_t − v̂(S_t))                         `weights` computes Ψ; this is its default
        θ ← θ + α (1/N) Σ_episodes Σ_t Ψ_t ∇log π(A_t|S_t)
        regress v̂(S_t) on G_t                           if there is a critic

    G_t is the discounted reward-to-go, and v̂ is the critic, or 0 without one. With
    `divide_by_steps`, N is the number of transitions in the batch. `entropy_bonus` is a coefficient
    β, which adds β ∇H(π(·|S_t)) to each term, where H is the entropy.
    """
    check_trainer_arguments(envs, gamma, policy, optimizer, critic, critic_optimizer)
    theta = optimizer.parameters
    while True:
        batch = with_values(collect(envs, policy, rng, batch_episodes, batch_steps), critic)
        advantages = check_constant_array("weights", weights(batch, gamma), batch.t.shape)
        N = len(advantages) if divide_by_steps else batch.n_episodes

        # Accumulate the gradient over chunks of the batch, which bounds the size of the graph.
        g, entropy = [np.zeros(p.shape, p.dtype) for p in theta], 0.0
        for S, A, psi in split_into_chunks(batch.states, batch.actions, advantages):
            pi = policy(S)
            log_pi = pi.log_prob(A)
            surrogate = compute_weighted_sum(psi / N, log_pi)
            # len(S) turns the chunk's mean entropy into a sum, like the surrogate.
            objective = add_entropy_bonus(surrogate, pi, entropy_bonus / N * len(S))
            g = add_gradients(g, grad(objective, theta))
            entropy -= float(detach(log_pi).sum()) / len(advantages)  # only for logging
        gradient_norm = optimizer.ascend(g)

        update = Update(envs.steps, envs.take_returns(), entropy, gradient_norm)
        if critic is not None and critic_optimizer is not None:
            targets = critic_targets(batch, gamma)
            fit_critic(critic, critic_optimizer, batch.states, targets, critic_steps, rng)
            update = update._replace(values=batch.values, targets=targets)
        yield update


def reinforce_stepwise(
    envs: Envs,
    policy: Policy,
    optimizer: Optimizer,
    rng: np.random.Generator,
    *,
    gamma: float = 1.0,
    gamma_t: bool = True,
    critic: Critic | None = None,
    critic_optimizer: Optimizer | None = None,
    entropy_bonus: float = 0.0,
) -> Iterator[Update]:
    """Train with REINFORCE as in Sutton and Barto, sections 13.3 and 13.4. Repeat:

        collect an episode, then for t = 0 … T−1:
            δ = G_t − v̂(S_t)                            or G_t, without a critic
            w ← w + α_w δ ∇v̂(S_t)
            θ ← θ + α_θ γᵗ δ ∇log π(A_t|S_t)

    θ is the policy's parameters, and w is the critic's. `gamma_t=False` omits the factor γᵗ. It
    yields once per episode, with metrics that are averaged over the episode's steps.
    """
    check_trainer_arguments(envs, gamma, policy, optimizer, critic, critic_optimizer)
    theta, w = optimizer.parameters, critic_optimizer.parameters if critic_optimizer else []
    while True:
        episode = collect(envs, policy, rng, episodes=1)
        G = reward_to_go(episode, gamma)
        with no_grad():  # only for logging, and before θ changes
            entropy = -float(detach(policy(episode.states).log_prob(episode.actions)).mean())
        gradient_norms, values = [], []

        for t in range(len(G)):
            step = slice(t, t + 1)  # a batch of one transition
            S, A, delta = episode.states[step], episode.actions[step], G[step]
            pi = policy(S)
            if critic is not None and critic_optimizer is not None:
                v = compute_values(critic, S)
                delta = delta - detach(v)
                critic_optimizer.ascend(grad(compute_mean_product(delta, v), w))
                values.append(v.item())
            psi = gamma**t * delta if gamma_t else delta
            surrogate = compute_mean_product(psi, pi.log_prob(A))
            objective = add_entropy_bonus(surrogate, pi, entropy_bonus)
            gradient_norms.append(optimizer.ascend(grad(objective, theta)))

        update = Update(envs.steps, envs.take_returns(), entropy, float(np.mean(gradient_norms)))
        yield update if critic is None else update._replace(values=np.array(values), targets=G)
