"""Estimate an environment's episode length before training, from rollouts with random actions."""

from contextlib import closing, suppress
from copy import deepcopy

from .env_config import (
    CONTINUING_TASK_STEP_LIMIT,
    DEFAULT_MAX_EPISODE_STEPS,
    EnvConfig,
    check_no_running_statistics,
)

EPISODE_COUNT = 10
SHORT_EPISODE_STEPS = 5


def get_training_step_limit(env_config: EnvConfig) -> int | None:
    """Return the step at which to truncate training episodes, or None to add no limit.

    An env with no time limit may always terminate (after 2,000 steps, for example), rarely, or
    never. The last two would spend the whole step budget on a few episodes. Random rollouts
    distinguish them from the first.
    """
    with closing(env_config.make()) as env:
        check_no_running_statistics(env)
    if env_config.get_time_limit():
        return env_config.max_episode_steps
    return CONTINUING_TASK_STEP_LIMIT if may_never_terminate(env_config) else None


def may_never_terminate(env_config: EnvConfig) -> bool:
    """Return whether any random rollout reaches DEFAULT_MAX_EPISODE_STEPS."""
    return _are_rollouts_done_within(env_config, DEFAULT_MAX_EPISODE_STEPS - 1) is False


def has_short_episodes(env_config: EnvConfig) -> bool:
    """Return whether every random rollout ends within SHORT_EPISODE_STEPS, as in a bandit."""
    return _are_rollouts_done_within(env_config, SHORT_EPISODE_STEPS) is True


def _are_rollouts_done_within(env_config: EnvConfig, max_steps: int) -> bool | None:
    """Return whether all of EPISODE_COUNT random rollouts end within `max_steps`.

    Return None if the env raises: it may forbid some actions, and training will report a real bug.
    """
    with closing(env_config.make()) as env, suppress(Exception):
        action_space = deepcopy(env.action_space)
        action_space.seed(0)
        for seed in range(EPISODE_COUNT):
            env.reset(seed=seed)
            steps = (env.step(action_space.sample()) for _ in range(max_steps))
            if not any(terminated or truncated for _, _, terminated, truncated, _ in steps):
                return False
        return True
    return None
