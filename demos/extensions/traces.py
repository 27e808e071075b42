"""Actor-critic with eligibility traces, as in Sutton and Barto, section 13.6.

One-step actor-critic credits each TD error δ to the last step alone. A trace is an exponentially
decaying sum of past gradients, so δ is credited to earlier steps too. It decays by γλ per step.
"""

import functools

import numpy as np

import tinygrad_pg as tg

# λ_θ and λ_w, then the settings that differ from those of the one-step textbook run.
HYPERPARAMETERS = {
    "CartPole-v1": (0.86, 0.6, {"lr": 0.14, "critic_lr": 0.25, "gamma": 0.997}),
    "Pendulum-v1": (
        0.1,
        0.75,
        {"lr": 0.021, "critic_lr": 0.66, "bumps": (16, 16), "bump_width": 0.87},
    ),
}


def train_with_traces(setup, lam_theta, lam_w):
    """Yield an update after each step of one env. Both traces are reset to 0 in each episode.

    δ = R + γ v̂(S′) − v̂(S)
    z_w ← γ λ_w z_w + ∇v̂(S)                  w ← w + α_w δ z_w
    z_θ ← γ λ_θ z_θ + γᵗ ∇log π(A|S)         θ ← θ + α_θ δ z_θ
    """
    envs, policy, critic, gamma = setup.envs, setup.policy, setup.critic, setup.settings.gamma
    theta, w = policy.parameters(), critic.parameters()
    if envs.n != 1:
        raise ValueError(
            f"traces need one env, but copies={envs.n}. Pass copies=1 or textbook=True"
        )
    envs.reset()
    while True:
        pi = policy(envs.states)
        # Each field of the transition has length 1, which (R,) unpacks. The _ is `truncated`.
        S, A, (R,), S_next, (terminated,), _, (t,) = envs.step(pi.sample(setup.rng))
        if t == 0:
            z_theta = z_w = 0
        v, log_pi = critic(S).sum(), pi.log_prob(A).sum()  # from shape (1,) to scalars
        target = R + (0 if terminated else gamma * critic(S_next).item())
        delta = target - v.item()

        z_w = gamma * lam_w * z_w + tg.flatten(tg.grad(v, w))
        z_theta = gamma * lam_theta * z_theta + gamma**t * tg.flatten(tg.grad(log_pi, theta))
        setup.critic_optimizer.ascend(tg.unflatten(delta * z_w, w))
        grad_norm = setup.optimizer.ascend(tg.unflatten(delta * z_theta, theta))

        entropy, values, targets = -log_pi.item(), np.array([v.item()]), np.array([target])
        # The metrics to log: steps, episode returns, entropy, gradient norm and the critic's fit.
        yield tg.Update(envs.steps, envs.take_returns(), entropy, grad_norm, values, targets)


def get_settings(env_id):
    """Return the keyword arguments for `tg.train` or `tg.compare`."""
    lam_theta, lam_w, overrides = HYPERPARAMETERS[env_id]
    trainer = functools.partial(train_with_traces, lam_theta=lam_theta, lam_w=lam_w)
    return {"algo": "actor-critic", "textbook": True, "trainer": trainer} | overrides


if __name__ == "__main__":
    for env_id in HYPERPARAMETERS:
        tg.train(env_id, **get_settings(env_id))
