"""Proximal policy optimization (Schulman et al., 2017): several epochs on a clipped surrogate."""

import numpy as np

import tinygrad_pg as tg

EPOCHS, MINIBATCH_SIZE, CLIP_RANGE = 8, 256, 0.2
SHARED_SETTINGS = {"algo": "baseline", "weights": "gae", "lr": 2e-3, "critic_lr": 3e-3}
SETTINGS = {
    "CartPole-v1": SHARED_SETTINGS | {"batch_steps": 1000, "gamma": 0.98, "lam": 0.9},
    "Pendulum-v1": SHARED_SETTINGS | {"batch_steps": 2400, "gamma": 0.95, "lam": 0.9, "lr": 1e-3},
}


def compute_clipped_surrogate(log_pi, old_log_pi, advantages):
    """Return mean(min(r A, clip(r, 1 − ε, 1 + ε) A)), where r = π / π_old. Arguments are (M,)."""
    ratio = tg.exp(log_pi - old_log_pi)
    clipped_ratio = tg.clip(ratio, 1 - CLIP_RANGE, 1 + CLIP_RANGE)
    return tg.minimum(ratio * advantages, clipped_ratio * advantages).mean()


def train_ppo(setup):
    """Yield a `tg.Update` after each batch. `tg.train` calls this trainer with a `tg.Setup`."""
    envs, policy, critic, gamma = setup.envs, setup.policy, setup.critic, setup.settings.gamma
    while True:
        batch = tg.with_values(setup.collect(), critic)
        advantages, targets = setup.weights(batch, gamma), setup.critic_targets(batch, gamma)
        with tg.no_grad():
            old_log_pi = policy(batch.states).log_prob(batch.actions)

        grad_norms, minibatch_count = [], max(1, len(advantages) // MINIBATCH_SIZE)
        for _ in range(EPOCHS):
            for indices in np.array_split(setup.rng.permutation(len(advantages)), minibatch_count):
                states, actions = batch.states[indices], batch.actions[indices]
                log_pi = policy(states).log_prob(actions)
                surrogate = compute_clipped_surrogate(
                    log_pi, old_log_pi[indices], advantages[indices]
                )
                grad_norms.append(setup.optimizer.ascend(tg.grad(surrogate, policy.parameters())))
                tg.critic_step(critic, setup.critic_optimizer, states, targets[indices])

        entropy, grad_norm = -old_log_pi.mean(), np.mean(grad_norms)
        yield tg.Update(envs.steps, envs.take_returns(), entropy, grad_norm, batch.values, targets)


if __name__ == "__main__":
    for env_id, settings in SETTINGS.items():
        tg.train(env_id, trainer=train_ppo, **settings)
