"""Collect complete episodes with a policy."""

import math

import numpy as np

from ..autodiff.grad_mode import no_grad
from ..envs.envs import Envs, Step
from ..nn.policies import Policy
from .batch import Batch


def collect(
    envs: Envs,
    policy: Policy,
    rng: np.random.Generator,
    episodes: int | None = None,
    steps: int | None = None,
) -> Batch:
    """Collect at least `episodes` episodes and `steps` transitions.

    The default is one episode per sub-environment. Every episode that starts runs to its end,
    because keeping only the first to finish would bias the batch towards short episodes.
    """
    if episodes is None:
        episodes = envs.n if steps is None else 1
    if episodes < 1 or (steps is not None and steps < 1):
        raise ValueError(f"episodes and steps must be at least 1, but got {episodes=}, {steps=}")
    envs.check_normalization(policy)

    transitions: list[Step] = []
    episode_indices = []
    episode_count, target_step_count = 0, envs.steps + (steps or 0)
    while True:
        remaining_count = max(episodes - episode_count, _estimate_episodes(envs, target_step_count))
        if remaining_count <= 0:
            break
        envs.reset(min(remaining_count, envs.n))
        with no_grad():
            while len(envs.playing):
                episode_indices.append(episode_count + envs.playing)
                transitions.append(envs.step(policy(envs.states).sample(rng), autoreset=False))
        episode_count += min(remaining_count, envs.n)

    # The transitions are in time order, and a Batch is in episode order.
    order = np.argsort(np.concatenate(episode_indices), kind="stable")
    fields = [np.concatenate(field).take(order, axis=0) for field in zip(*transitions, strict=True)]
    return Batch(*fields)._replace(values=np.zeros(len(order)), next_values=np.zeros(len(order)))


def _estimate_episodes(envs: Envs, target_step_count: int) -> int:
    """Estimate how many more episodes `envs.steps` needs to reach `target_step_count`."""
    if not envs.recent_episode_lengths:
        return 1
    return math.ceil((target_step_count - envs.steps) / float(np.mean(envs.recent_episode_lengths)))
