"""The all-actions update of Sutton and Barto, section 13.3, with a learned q̂.

REINFORCE samples one action from the policy gradient theorem's Σ_a q(s, a) ∇π(a|s). With an
estimate of q for every action, we can take the whole sum.
"""

import numpy as np

import tinygrad_pg as tg

OBSERVATION_BOUNDS, RBF_GRID_SHAPE = np.array([2.4, 2.0, 0.21, 2.0]), (4, 4, 4, 4)


def compute_features(states):
    """Return the radial basis function (RBF) features x(s): from (N, 4) to (N, 256)."""
    return tg.radial_features(states, -OBSERVATION_BOUNDS, OBSERVATION_BOUNDS, RBF_GRID_SHAPE)


def build_linear_model(spaces, rng):
    """Return a module with one output per action, each linear in x(s)."""
    return tg.LinearFeatures(compute_features, (np.prod(RBF_GRID_SHAPE), spaces.action_space.n))


def train_all_actions(setup):
    """Yield an update after each step of one env. The critic is q̂, trained by Expected Sarsa.

    δ = R + γ Σ_a π(a|S′) q̂(S′, a) − q̂(S, A)
    w ← w + α_w δ ∇q̂(S, A)
    θ ← θ + α_θ γᵗ Σ_a q̂(S, a) ∇π(a|S)
    """
    envs, policy, critic, gamma = setup.envs, setup.policy, setup.critic, setup.settings.gamma
    theta, w = policy.parameters(), critic.parameters()
    envs.reset()
    while True:
        pi = policy(envs.states)
        # Each field of the transition has length 1, which (R,) unpacks. The _ is `truncated`.
        S, (A,), (R,), S_next, (terminated,), _, (t,) = envs.step(pi.sample(setup.rng))
        q = critic(S)
        with tg.no_grad():
            v_next = 0 if terminated else (policy(S_next).probs() * critic(S_next)).sum()
        delta = R + gamma * v_next - q.data[0, A]
        setup.critic_optimizer.ascend(tg.grad(delta * q[0, A], w))

        # With q̂ detached, the gradient of Σ_a q̂ π is Σ_a q̂ ∇π.
        objective = gamma**t * (tg.detach(q) * pi.probs()).sum()
        grad_norm = setup.optimizer.ascend(tg.grad(objective, theta))
        # The metrics to log: steps, episode returns, entropy and gradient norm.
        yield tg.Update(envs.steps, envs.take_returns(), -pi.log_prob([A]).item(), grad_norm)


SETTINGS = {
    "algo": "actor-critic",
    "textbook": True,
    "trainer": train_all_actions,
    "policy": lambda spaces, rng: tg.SoftmaxPolicy(build_linear_model(spaces, rng)),
    "critic": build_linear_model,
    "lr": 0.05,
    "critic_lr": 1.0,
}

if __name__ == "__main__":
    tg.train("CartPole-v1", **SETTINGS)
