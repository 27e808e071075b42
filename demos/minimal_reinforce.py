"""REINFORCE on CartPole, with the whole training loop in one file. Read this first."""

import gymnasium as gym
import numpy as np

import tinygrad_pg as tg

BATCH_EPISODES, GAMMA = 16, 0.99

rng = np.random.default_rng(0)
env = gym.make("CartPole-v1")
env.reset(seed=0)
policy = tg.SoftmaxPolicy(tg.MLP([4, 32, 2], rng))
optimizer = tg.Adam(policy.parameters(), lr=0.02, maximize=True)

for update in range(1, 201):
    states, actions, returns = [], [], []
    for _ in range(BATCH_EPISODES):
        state, _ = env.reset()
        rewards, done = [], False
        while not done:
            with tg.no_grad():  # sampling an action needs no computation graph
                action = policy(state).sample(rng)
            states.append(state)
            actions.append(action)
            state, reward, terminated, truncated, _ = env.step(action)
            rewards.append(reward)
            done = terminated or truncated
        for t in reversed(range(len(rewards) - 1)):  # reward-to-go: G_t = R_{t+1} + γ G_{t+1}
            rewards[t] += GAMMA * rewards[t + 1]
        returns += rewards

    mean_return = len(states) / BATCH_EPISODES  # CartPole's reward is 1 per step
    print(f"update {update:3}: mean return {mean_return:.1f}")
    if mean_return == 500:
        print("solved: every episode reached the time limit")
        break

    # The surrogate's gradient is (1/N) Σ_episodes Σ_t (G_t − b) ∇log π(A_t|S_t). Two common
    # simplifications add a little bias: there is no γᵗ, and the baseline b is this batch's mean G.
    advantages = np.array(returns) - np.mean(returns)
    surrogate = (policy(np.array(states)).log_prob(actions) * advantages).sum() / BATCH_EPISODES
    optimizer.step(tg.grad(surrogate, policy.parameters()))
