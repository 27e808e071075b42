"""Find the bug 3. Actor-critic should solve CartPole, but its policy barely improves.

The mean return should exceed 300, but it stays below 100. One line is wrong.
Hint: is the bug in the actor or in the critic? Open the plot that this script saves, which shows
the mean of (target − v̂)² during training. That number is called the critic's *loss*. How should it
change over time?
"""

import numpy as np

import tinygrad_pg as tg


def train_actor_critic(setup):
    envs, policy, critic, gamma = setup.envs, setup.policy, setup.critic, setup.settings.gamma
    theta, phi = policy.parameters(), critic.parameters()
    envs.reset()
    while True:
        pi = policy(envs.states)
        step = envs.step(pi.sample(setup.rng))
        v, log_pi = critic(step.states), pi.log_prob(step.actions)
        v_next = np.where(step.terminated, 0, tg.detach(critic(step.next_states)))
        targets = step.rewards + gamma * v_next
        delta = targets - v.data

        actor_objective = (delta * log_pi).mean()
        critic_objective = ((targets - v) ** 2).mean()
        grad_norm = setup.optimizer.ascend(tg.grad(actor_objective, theta))
        setup.critic_optimizer.ascend(tg.grad(critic_objective, phi))
        entropy = -log_pi.data.mean()
        yield tg.Update(envs.steps, envs.take_returns(), entropy, grad_norm, v.data, targets)


def train(seed=0):
    settings = {"steps": 40_000, "lr": 0.001, "seed": seed, "progress": False}
    return tg.train("CartPole-v1", "actor-critic", trainer=train_actor_critic, **settings)


if __name__ == "__main__":
    run = train()
    tg.plot(run, "bug3.png", column="critic_loss")
    print(f"The mean return is {run.score.mean:.0f}. The plot is in bug3.png.")
