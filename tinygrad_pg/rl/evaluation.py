"""Evaluate an agent on new episodes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from ..autodiff.core import Array
from ..envs.agent import Agent
from ..envs.env_config import DEFAULT_MAX_EPISODE_STEPS, EnvConfig, EnvSource
from ..envs.envs import Envs


@dataclass(frozen=True)
class Score:
    """An evaluation's result: the raw, undiscounted returns of its episodes, in any order."""

    returns: Array
    greedy: bool
    cut_off: int = 0  # the number of episodes that were truncated at max_episode_steps
    max_episode_steps: int = 0

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def standard_error(self) -> float:
        n = len(self.returns)
        return float(self.returns.std(ddof=1) / np.sqrt(n)) if n > 1 else np.nan

    def __str__(self) -> str:
        truncation = (
            f", {self.cut_off} truncated at {self.max_episode_steps:,} steps"
            if self.cut_off
            else ""
        )
        return (
            f"{self.mean:.5g} ± {self.standard_error:.2g} over {len(self.returns)} episodes "
            f"({'greedy' if self.greedy else 'sampled'} actions{truncation})"
        )


def evaluate(
    agent: Agent,
    env: EnvConfig | EnvSource,
    episodes: int = 100,
    *,
    seed: int = 0,
    greedy: bool = False,
    reset_seeds: Sequence[int] | None = None,
    max_episode_steps: int | None = None,
    use_reference_env: bool = True,
) -> Score:
    """Run `episodes` complete episodes, or one from each of `reset_seeds`.

    They use Gymnasium's implementation, unless `use_reference_env=False` allows the vectorized
    Pendulum of this package.
    """
    if not isinstance(agent, Agent):
        raise TypeError(
            f"agent must be an Agent, not {type(agent).__name__}. Pass run.agent, or call "
            "run.evaluate()"
        )
    config = EnvConfig.from_env(env, max_episode_steps=max_episode_steps)
    step_limit, truncated_count = config.max_episode_steps or DEFAULT_MAX_EPISODE_STEPS, 0
    if reset_seeds is not None:
        episodes = len(reset_seeds)
        config = EnvConfig(config.make)  # a factory is not vectorized, so each env takes a seed
    if episodes < 1:
        raise ValueError(f"episodes must be at least 1, but is {episodes}")
    is_vectorized = config.get_vector_env_factory(episodes, use_reference_env) is not None
    num_envs = min(episodes, 1000 if is_vectorized else 25)
    envs = Envs(
        config,
        num_envs,
        seed,
        use_reference_env=use_reference_env,
        use_state_indices=agent.is_tabular,
    )
    rng = np.random.default_rng(seed)
    with closing(envs):
        expected, actual = ((s.n_inputs, s.action_space) for s in (agent.spaces, envs.spaces))
        if expected != actual:
            raise ValueError(
                f"agent has (n_inputs, action_space) = {expected}, but env has {actual}"
            )
        for start in range(0, episodes, num_envs):
            seeds = None if reset_seeds is None else reset_seeds[start : start + num_envs]
            envs.reset(min(num_envs, episodes - start), seeds)
            while len(envs.playing):
                step = envs.step(agent.sample_actions(envs.states, rng, greedy), autoreset=False)
                if step.t[0] + 1 == step_limit:  # all the sub-environments started together
                    truncated_count += int(np.count_nonzero(~step.terminated))
    return Score(np.array(envs.take_returns()), greedy, truncated_count, step_limit)
