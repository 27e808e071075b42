"""The objectives that trainers differentiate, and the critic's updates.

Every update has the form Σ_i c_i ∇f_i, where f is log π(A|S) or v̂(S). It is the gradient of the
weighted sum Σ_i c_i f_i, with the coefficients c held constant.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.grad import grad
from ..autodiff.grad_mode import no_grad
from ..autodiff.operators import detach
from ..autodiff.tensor import Tensor
from ..nn.checks import check_constant_array, check_shape
from ..nn.distributions import Distribution
from ..nn.optimizers import Optimizer
from ..nn.policies import Critic, Policy
from .batch import Batch

CHUNK_SIZE = 4096  # transitions in one computation graph


def compute_weighted_sum(weights: Array, f: Tensor) -> Tensor:
    """Return Σ_i c_i f_i, for constant weights c and f of shape (M,)."""
    return f @ check_constant_array("weights", weights, f.shape).astype(f.dtype)


def compute_mean_product(weights: Array, f: Tensor) -> Tensor:
    """Return (1/M) Σ_i c_i f_i, for constant weights c and f of shape (M,)."""
    return compute_weighted_sum(weights / len(weights), f)


def add_entropy_bonus(objective: Tensor, pi: Distribution, beta: float) -> Operand:
    """Return objective + β · mean(H(π)). The bonus encourages exploration."""
    return objective + beta * pi.entropy().mean() if beta else objective


def split_into_chunks(*arrays: Array) -> Iterator[list[Array]]:
    """Yield the same CHUNK_SIZE rows of each array, in order."""
    for start in range(0, len(arrays[0]), CHUNK_SIZE):
        yield [array[start : start + CHUNK_SIZE] for array in arrays]


def add_gradients(first: Sequence[Array], second: Sequence[Array]) -> list[Array]:
    """Add two results of `grad`, parameter by parameter."""
    return [a + b for a, b in zip(first, second, strict=True)]


# The policy.


def policy_gradient(
    policy: Policy,
    parameters: Sequence[Tensor],
    states: Array,
    actions: Array,
    weights: Array,
    entropy_bonus: float = 0.0,
) -> tuple[list[Array], float]:
    """Return Σ_i [Ψ_i ∇log π(A_i|S_i) + β ∇H(π(·|S_i))], and the mean of −log π(A_i|S_i).

    Ψ is `weights`, of shape (M,), and β is `entropy_bonus`. That mean estimates the entropy H.
    """
    weights = check_constant_array("weights", weights, (len(states),))
    check_shape("the first axis of actions", (len(actions),), (len(states),))
    g, entropy = [np.zeros(p.shape, p.dtype) for p in parameters], 0.0
    for S, A, psi in split_into_chunks(states, actions, weights):
        pi = policy(S)
        log_pi = pi.log_prob(A)
        objective = add_entropy_bonus(compute_weighted_sum(psi, log_pi), pi, entropy_bonus * len(S))
        g = add_gradients(g, grad(objective, parameters))
        entropy -= float(detach(log_pi).sum()) / len(weights)
    return g, entropy


# The critic.


def compute_values(critic: Critic, states: Array) -> Tensor:
    """Return v̂(S) as a Tensor of shape (M,)."""
    v = critic(states)
    check_shape("critic(states)", v.shape, (len(states),))
    return v


def predict_values(critic: Critic, states: Array) -> Array:
    """Return v̂(S) as an ndarray of shape (M,): no gradient flows into a target or a baseline."""
    with no_grad():
        values = np.concatenate([critic(S) for (S,) in split_into_chunks(states)])
    return check_constant_array("critic(states)", values, (len(states),))


def with_values(batch: Batch, critic: Critic | None) -> Batch:
    """Return a read-only batch with `values` and `next_values` from `critic`, or zeros for None."""
    values = next_values = np.zeros(len(batch.t))
    if critic is not None:
        values = predict_values(critic, batch.states).astype(np.float64)
        next_values = np.roll(values, -1)  # within an episode, S_{t+1} is the next transition's S_t
        next_values[batch.last] = predict_values(critic, batch.next_states[batch.last])
        next_values[batch.terminated] = 0
    return batch._replace(values=values, next_values=next_values).as_read_only()


def critic_step(critic: Critic, optimizer: Optimizer, states: Array, targets: Array) -> Array:
    """Apply w ← w + α · mean(δ ∇v̂(S)), with δ = target − v̂(S). Return v̂(S) before the update.

    w is the critic's parameters. The targets are constants even where they came from v̂, so this is
    a semi-gradient update.
    """
    v = compute_values(critic, states)
    delta = check_constant_array("targets", targets, v.shape) - detach(v)
    optimizer.ascend(grad(compute_mean_product(delta, v), optimizer.parameters))
    return detach(v)


def fit_critic(
    critic: Critic,
    optimizer: Optimizer,
    states: Array,
    targets: Array,
    steps: int,
    rng: np.random.Generator,
) -> None:
    """Shuffle the transitions into `steps` minibatches, and apply `critic_step` to each."""
    targets = check_constant_array("targets", targets, (len(states),))
    for indices in np.array_split(rng.permutation(len(states)), min(steps, len(states))):
        critic_step(critic, optimizer, states[indices], targets[indices])
