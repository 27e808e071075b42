"""Two ways to step n sub-environments: sequentially, or in one vectorized call.

`reset`, `autoreset` and `step` take the indices of N sub-environments, and return arrays of length
N. `step` returns (observations, rewards, terminated, truncated). Observations are flattened.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from ..autodiff.core import Array
from .env_config import Env, EnvConfig, check_no_running_statistics
from .spaces import Spaces


class SyncBackend:
    """Steps any environment in a Python loop, which skips the inactive sub-environments."""

    def __init__(
        self, envs: list[Env], seed: int, scale_actions: bool, use_state_indices: bool
    ) -> None:
        if len({id(env.unwrapped) for env in envs}) < len(envs):
            raise ValueError(
                "the env function must create a new environment on each call, but it returned "
                "the same instance twice"
            )
        if len(envs) > 1:
            check_no_running_statistics(envs[0])
        self.envs = envs
        self.spaces = Spaces(envs[0].observation_space, envs[0].action_space, scale_actions)
        has_discrete_states = isinstance(envs[0].observation_space, Discrete)
        self.use_state_indices = use_state_indices and has_discrete_states
        # Not seed + i, or runs with seeds 0 and 1 would share all but one of their random streams.
        seeds = np.random.SeedSequence(seed).generate_state(len(envs))
        self.initial_seeds = dict(enumerate(seeds.tolist()))  # each is used for one reset only

    def reset(self, env_indices: Array, seeds: Sequence[int] | None = None) -> Array:
        observations = []
        for i, env_index in enumerate(env_indices.tolist()):
            initial_seed = self.initial_seeds.pop(env_index, None)
            seed = initial_seed if seeds is None else int(seeds[i])
            observations.append(_reset_env(self.envs[env_index], seed))
        return self.spaces.flatten_batch(observations, self.use_state_indices)

    def autoreset(self, env_indices: Array) -> Array:
        return self.reset(env_indices)

    def truncate(self, env_indices: Array) -> None:
        """Do nothing, because `autoreset` resets a sub-environment at any step of its episode."""

    def step(self, env_indices: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        results = [
            _step_env(self.envs[env_index], self.spaces.get_action_at(actions, i))
            for i, env_index in enumerate(env_indices.tolist())
        ]
        observations, rewards, terminated, truncated = zip(*results, strict=True)
        states = self.spaces.flatten_batch(observations, self.use_state_indices)
        return states, np.array(rewards), np.array(terminated), np.array(truncated)

    def close(self) -> None:
        for env in self.envs:
            env.close()


class VectorBackend:
    """Steps a VectorEnv that has flat observations and next-step autoreset.

    Each call steps every sub-environment, and the results of the inactive ones are discarded.
    """

    def __init__(self, vector_env: Any, seed: int, scale_actions: bool) -> None:
        self.vector_env = vector_env
        self.spaces = Spaces(
            vector_env.single_observation_space, vector_env.single_action_space, scale_actions
        )
        self.actions = np.zeros(vector_env.action_space.shape, vector_env.action_space.dtype)
        # Through a SeedSequence, or it would have the same random stream as default_rng(seed).
        vector_env.reset(seed=int(np.random.SeedSequence(seed).generate_state(1)[0]))

    def reset(self, env_indices: Array, seeds: Sequence[int] | None = None) -> Array:
        if seeds is not None:
            raise ValueError(
                "a vectorized env has one seed for all its sub-environments. To use `seeds`, "
                "pass Envs a function that creates the env"
            )
        self.observations: Array = self.vector_env.reset()[0]
        return self._get_observations(env_indices)

    def autoreset(self, env_indices: Array) -> Array:
        return self._get_observations(env_indices)  # the last step has reset them already

    def truncate(self, env_indices: Array) -> None:
        """End these episodes, so that the next step resets their sub-environments."""
        self.vector_env.prev_done[env_indices] = True

    def step(self, env_indices: Array, actions: Array) -> tuple[Array, Array, Array, Array]:
        self.actions[env_indices] = actions
        self.observations, rewards, terminated, truncated, _ = self.vector_env.step(self.actions)
        observations = self._get_observations(env_indices)
        rewards = rewards[env_indices].astype(np.float64)
        return observations, rewards, terminated[env_indices], truncated[env_indices]

    def close(self) -> None:
        self.vector_env.close()

    def _get_observations(self, env_indices: Array) -> Array:
        return self.observations.take(env_indices, axis=0).astype(np.float64)


def create_backend(
    env_config: EnvConfig,
    num_envs: int,
    seed: int,
    scale_actions: bool,
    use_reference_env: bool,
    use_state_indices: bool,
) -> SyncBackend | VectorBackend:
    if vector_env_factory := env_config.get_vector_env_factory(num_envs, use_reference_env):
        return VectorBackend(vector_env_factory(), seed, scale_actions)
    envs = [env_config.make() for _ in range(num_envs)]
    return SyncBackend(envs, seed, scale_actions, use_state_indices)


def _reset_env(env: Env, seed: int | None) -> Any:
    result: Any = env.reset(seed=seed)
    is_pair = isinstance(result, tuple | list) and len(result) == 2
    if not (is_pair and isinstance(result[1], dict | None)):
        raise ValueError(f"env.reset must return (observation, info), but returned {result!r}")
    return _copy_observation(result[0])


def _step_env(env: Env, action: Any) -> tuple[Any, float, bool, bool]:
    try:
        observation, reward, terminated, truncated, _ = env.step(action)
    except ValueError as error:
        if "(expected 5" not in str(error):  # a wrapper may be the first to unpack the result
            raise
        raise ValueError(
            f"env.step must return (observation, reward, terminated, truncated, info): {error}"
        ) from error
    reward = np.asarray(reward, float)  # a reward such as -(action - 0.5) ** 2 has shape (1,)
    if reward.size != 1:
        raise ValueError(f"env.step must return a scalar reward, but returned {reward}")
    return _copy_observation(observation), reward.item(), bool(terminated), bool(truncated)


def _copy_observation(observation: Any) -> Any:
    """Return a deep copy, because the next sub-environment may write to the same buffer."""
    if isinstance(observation, int):  # first, because a Tuple observation has several
        return observation
    if isinstance(observation, np.ndarray):
        return observation.copy()
    if isinstance(observation, dict):
        return {key: _copy_observation(value) for key, value in observation.items()}
    if isinstance(observation, (tuple, list)):
        return tuple(map(_copy_observation, observation))
    return observation
