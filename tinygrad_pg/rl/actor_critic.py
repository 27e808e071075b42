"""One-step actor-critic."""

from collections.abc import Iterator

import numpy as np

from ..autodiff.grad import grad
from ..autodiff.operators import detach
from ..envs.envs import Envs
from ..nn.optimizers import Optimizer
from ..nn.policies import Critic, Policy
from . import weights
from .batch import Update
from .checks import check_trainer_arguments
from .gradients import add_entropy_bonus, compute_mean_product, compute_values, predict_values


def actor_critic(
    envs: Envs,
    policy: Policy,
    optimizer: Optimizer,
    rng: np.random.Generator,
    *,
    critic: Critic,
    critic_optimizer: Optimizer,
    gamma: float = 1.0,
    gamma_t: bool = True,
    standardize: bool = False,
    entropy_bonus: float = 0.0,
) -> Iterator[Update]:
    """Train with one-step actor-critic, as in Sutton and Barto, section 13.5. At every step:

        A ~ π(·|S), then take A and observe R and S′
        δ = R + γ v̂(S′) − v̂(S)                          v̂(S′) = 0 if S′ is terminal
        w ← w + α_w δ ∇v̂(S)
        θ ← θ + α_θ γᵗ δ ∇log π(A|S)                    the book keeps γᵗ in a variable, I

    θ is the policy's parameters, w is the critic's, and δ is the temporal-difference (TD) error.
    With N parallel environments it averages their N updates. Truncation by a time limit does not
    make S′ terminal, because the task would have continued, so the target bootstraps from v̂(S′).
    """
    check_trainer_arguments(envs, gamma, policy, optimizer, critic, critic_optimizer)
    theta, w = optimizer.parameters, critic_optimizer.parameters
    envs.reset()
    while True:
        pi = policy(envs.states)
        S, A, R, S_next, terminated, _, t = envs.step(pi.sample(rng))
        v, log_pi = compute_values(critic, S), pi.log_prob(A)

        target = R + gamma * np.where(terminated, 0, predict_values(critic, S_next))
        delta = target - detach(v)
        critic_optimizer.ascend(grad(compute_mean_product(delta, v), w))

        psi = gamma**t * delta if gamma_t else delta
        if standardize:
            psi = weights.standardize(psi)
        surrogate = compute_mean_product(psi, log_pi)
        objective = add_entropy_bonus(surrogate, pi, entropy_bonus)
        gradient_norm = optimizer.ascend(grad(objective, theta))

        entropy = -float(detach(log_pi).mean())
        yield Update(envs.steps, envs.take_returns(), entropy, gradient_norm, detach(v), target)
