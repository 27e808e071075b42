"""Find the bug 1. The state is a target position, and the policy should learn to output it.

The mean squared error should fall below 0.05, but it stays above 1. One line is wrong.
Hint: insert these two lines after the one that computes log_pi. Then find each term that is
accumulated into the gradient of mu. Is their sum the (a − μ)/σ² of the tutorial?

    print(tg.explain(log_pi[0], mu=mu, log_sigma=log_sigma, actions=actions))
    raise SystemExit
"""

import numpy as np

import tinygrad_pg as tg


def train(seed=0, update_count=300):
    """Train a Gaussian policy, and return the mean squared error of the last batch of actions."""
    rng = np.random.default_rng(seed)
    network, log_sigma = tg.Linear(1, 1, gain=0), tg.Tensor([0.0])
    theta = [*network.parameters(), log_sigma]
    optimizer = tg.SGD(theta, lr=0.05)
    for _ in range(update_count):
        targets = rng.uniform(-2, 2, (64, 1))
        mu = network(targets)
        actions = mu + tg.exp(log_sigma) * rng.normal(size=mu.shape)
        rewards = -((tg.detach(actions) - targets) ** 2).sum(axis=1)

        log_pi = tg.Gaussian(mu, log_sigma).log_prob(actions)
        advantages = rewards - rewards.mean()
        optimizer.ascend(tg.grad((advantages * log_pi).mean(), theta))
    return -rewards.mean()


if __name__ == "__main__":
    print(f"The mean squared error is {train():.3f}.")
