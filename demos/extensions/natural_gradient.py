"""Natural policy gradient (Kakade, 2001): step along F⁻¹g, without ever forming F.

The Fisher matrix F is the Hessian of KL(π_old ‖ π_θ) at θ_old. So F v is a Hessian-vector product,
which is the gradient of ∇KL · v, and the conjugate gradient method solves F x = g from such
products alone.
"""

import numpy as np

import tinygrad_pg as tg

TARGET_KL, CG_DAMPING, CG_ITERATIONS = 0.02, 0.01, 10


def make_fisher_vector_product(policy, states):
    """Return the function v ↦ F v, for flat vectors v."""
    theta = policy.parameters()
    with tg.no_grad():
        old_pi = policy(states)
    gradients = tg.grad(old_pi.kl(policy(states)).mean(), theta, create_graph=True)
    kl_gradient = tg.concatenate(gradients, axis=None)
    return lambda v: tg.flatten(tg.grad(kl_gradient @ v, theta))


def solve_conjugate_gradient(matvec, b, iterations=CG_ITERATIONS, damping=CG_DAMPING):
    """Solve (A + damping · I) x = b, where matvec(v) = A v."""
    x, residual, direction = np.zeros_like(b), b, b
    for _ in range(iterations):
        squared_norm = residual @ residual
        if squared_norm <= 1e-20 * (b @ b):
            break
        A_direction = matvec(direction) + damping * direction
        alpha = squared_norm / (direction @ A_direction)
        x, residual = x + alpha * direction, residual - alpha * A_direction
        direction = residual + (residual @ residual) / squared_norm * direction
    return x


def train_natural_gradient(setup):
    """Apply θ ← θ + √(2δ / xᵀg) x, where x = F⁻¹g. To second order, the KL divergence is δ."""
    envs, policy, theta = setup.envs, setup.policy, setup.policy.parameters()
    optimizer = tg.SGD(theta, lr=1.0)
    while True:
        batch = tg.with_values(setup.collect(), setup.critic)
        S, A = batch.states, batch.actions
        advantages = setup.weights(batch, setup.settings.gamma)
        gradients, entropy = tg.policy_gradient(policy, theta, S, A, advantages / len(S))
        g = tg.flatten(gradients)
        x = solve_conjugate_gradient(make_fisher_vector_product(policy, S), g)
        optimizer.ascend(tg.unflatten(np.sqrt(2 * TARGET_KL / (x @ g + 1e-12)) * x, theta))
        yield tg.Update(envs.steps, envs.take_returns(), entropy, np.linalg.norm(g))


if __name__ == "__main__":
    tg.train("CartPole-v1", "reinforce", trainer=train_natural_gradient)
