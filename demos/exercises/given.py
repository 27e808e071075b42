"""Support code for your library: collecting episodes, and normalizing gradients.

You do not need to change or read this file. It uses only NumPy and Gymnasium.
"""

from typing import NamedTuple

import gymnasium as gym
import numpy as np


class Transitions(NamedTuple):
    """A batch of transitions: one from each of N environments, or all those of one episode.

    A *transition* is the record of one step. Each array has one row per transition.
    """

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    terminated: np.ndarray  # the task has ended, so the value of the next state is 0
    truncated: np.ndarray  # the time limit was reached, and the next state still has a value


class ParallelEnvs:
    """Several independent instances of an environment, each called a *sub-environment*.

    In each method, `policy` is a function from an (N, d) array of states to N actions.
    """

    def __init__(self, env_id, num_envs, seed):
        self.envs = [gym.make(env_id) for _ in range(num_envs)]
        self.states = np.array(
            [env.reset(seed=1000 * seed + i)[0] for i, env in enumerate(self.envs)]
        )
        self.step_count = 0

    def step(self, policy, env_indices=None):
        """Step each sub-environment in `env_indices` (or all), and reset it if its episode ends."""
        env_indices = np.arange(len(self.envs)) if env_indices is None else env_indices
        states = self.states[env_indices]
        actions = policy(states)
        results = [self.envs[i].step(a)[:4] for i, a in zip(env_indices, actions, strict=True)]
        next_states, rewards, terminated, truncated = map(np.array, zip(*results, strict=True))
        self.states[env_indices] = next_states
        for i in env_indices[terminated | truncated]:
            self.states[i], _ = self.envs[i].reset()
        self.step_count += len(env_indices)
        return Transitions(states, actions, rewards, next_states, terminated, truncated)

    def collect_episodes(self, policy):
        """Run one complete episode in each sub-environment, and return the Transitions of each."""
        episodes, active_indices = [[] for _ in self.envs], np.arange(len(self.envs))
        while len(active_indices):
            batch = self.step(policy, active_indices)
            for i, transition in zip(active_indices, zip(*batch, strict=True), strict=True):
                episodes[i].append(transition)
            active_indices = active_indices[~(batch.terminated | batch.truncated)]
        return [Transitions(*map(np.array, zip(*episode, strict=True))) for episode in episodes]


class GradientNormalizer:
    """Divides each element of a gradient by the root mean square of its recent values.

    One learning rate then suits every parameter. This method is called *RMSProp*. With the bias
    correction below, it is the same as the Adam optimizer without momentum.
    """

    def __init__(self):
        self.mean_squares, self.update_count = {}, 0

    def __call__(self, gradients):
        self.update_count += 1
        bias_correction = 1 - 0.999**self.update_count  # because the moving average starts at 0
        normalized = []
        for i, g in enumerate(gradients):
            self.mean_squares[i] = 0.999 * self.mean_squares.get(i, 0) + 0.001 * g**2
            normalized.append(g / (np.sqrt(self.mean_squares[i] / bias_correction) + 1e-8))
        return normalized
