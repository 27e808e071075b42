"""EnvConfig identifies an environment. Only it creates one, or selects a vectorized version."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import gymnasium as gym
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from .builtin_envs import PENDULUM_ENTRY_POINT, PENDULUM_REWARD_THRESHOLD, VECTOR_ENV_CLASSES
from .pendulum import PendulumVectorEnv
from .registry import is_gymnasium_module, is_registered
from .spaces import Spaces

Env = gym.Env[Any, Any]
EnvSource = str | Callable[..., Env]  # a Gymnasium id, or a function that creates a new env

DEFAULT_MAX_EPISODE_STEPS = 10_000  # truncates the episodes of an env that has no time limit
CONTINUING_TASK_STEP_LIMIT = 1000  # in `train`, truncates episodes that may never terminate
MIN_VECTORIZED_ENVS = 4  # one vectorized step costs about as much as four sequential steps


@dataclass(frozen=True)
class EnvConfig:
    """An environment's id or factory function, its keyword arguments, and its time limit."""

    id_or_factory: EnvSource
    kwargs: dict[str, Any] = field(default_factory=dict)
    max_episode_steps: int | None = None

    @staticmethod
    def from_env(
        env: "EnvConfig | EnvSource",
        kwargs: dict[str, Any] | None = None,
        max_episode_steps: int | None = None,
    ) -> "EnvConfig":
        """Return the config for an `env` argument, with "module:Id" resolved to a registered id."""
        if isinstance(env, EnvConfig):
            return EnvConfig(
                env.id_or_factory,
                env.kwargs | (kwargs or {}),
                max_episode_steps or env.max_episode_steps,
            )
        env_config = EnvConfig(env, kwargs or {}, max_episode_steps)
        if isinstance(env, str) and not is_registered(env):
            with env_config.make() as instance:
                # Not instance.spec: a wrapper can cache the spec of an env that it was built on.
                spec: Any = instance.unwrapped.spec
                return replace(env_config, id_or_factory=spec.id)
        return env_config

    @property
    def id(self) -> str | None:
        return self.id_or_factory if isinstance(self.id_or_factory, str) else None

    @property
    def is_gymnasium_env(self) -> bool:
        """Whether this is the id of a class that Gymnasium defines."""
        return self.id is not None and is_gymnasium_module(gym.spec(self.id).entry_point)

    @property
    def reward_threshold(self) -> float | None:
        """The mean return that counts as solved. A modified env has other returns, and so None."""
        if self.id is None or self.kwargs or self.max_episode_steps:
            return None
        if self.id == "Pendulum-v1" and self._get_entry_point() == PENDULUM_ENTRY_POINT:
            return PENDULUM_REWARD_THRESHOLD
        return gym.spec(self.id).reward_threshold

    def get_vector_env_factory(
        self, num_envs: int = 100, use_reference_env: bool = False
    ) -> Callable[[], Any] | None:
        """Return a function that creates a VectorEnv, or None to step the envs sequentially.

        `use_reference_env` allows only Gymnasium's implementations, and so not PendulumVectorEnv.
        """
        env_class = VECTOR_ENV_CLASSES.get(self._get_entry_point())
        if env_class is None or num_envs < MIN_VECTORIZED_ENVS:
            return None
        if use_reference_env and env_class is PendulumVectorEnv:
            return None
        max_episode_steps = (
            self.max_episode_steps
            or gym.spec(str(self.id)).max_episode_steps
            or DEFAULT_MAX_EPISODE_STEPS
        )
        return partial(env_class, num_envs=num_envs, max_episode_steps=max_episode_steps)

    def _get_entry_point(self) -> str | None:
        """Return the name of the env's class, or None if kwargs, wrappers or a factory apply."""
        spec = None if self.id is None or self.kwargs else gym.spec(self.id)
        if spec is None or spec.kwargs or spec.additional_wrappers:
            return None
        return spec.entry_point if isinstance(spec.entry_point, str) else None

    def _create_env(self, **extra_kwargs: Any) -> Env:
        """Return a new environment, which may have no time limit."""
        kwargs = deepcopy(self.kwargs) | extra_kwargs  # an env may mutate its arguments
        if isinstance(self.id_or_factory, str):
            if self.max_episode_steps and "max_episode_steps" in kwargs:
                raise ValueError("max_episode_steps is given twice. Remove it from env_kwargs")
            defaults: dict[str, Any] = {
                "max_episode_steps": self.max_episode_steps,
                "disable_env_checker": True,
            }
            env = gym.make(self.id_or_factory, **defaults | kwargs)
        elif not callable(self.id_or_factory):
            raise TypeError(
                "env must be a Gymnasium id or a function that creates a new environment, "
                f"but is {self.id_or_factory}"
            )
        elif not isinstance(env := self.id_or_factory(**kwargs), gym.Env):
            raise TypeError(f"the env function must return one gymnasium.Env, but returned {env}")
        return env

    def make(self, **extra_kwargs: Any) -> Env:
        """Return a new environment with a time limit, so that every episode ends."""
        env = self._create_env(**extra_kwargs)
        env_limit = _get_time_limit(env)
        default_limit = DEFAULT_MAX_EPISODE_STEPS if env_limit == math.inf else env_limit
        limit = self.max_episode_steps or default_limit
        if limit > env_limit:
            raise ValueError(
                f"max_episode_steps is {limit}, but the env's TimeLimit wrapper truncates "
                f"episodes at {env_limit} steps. Lower max_episode_steps, or raise that limit"
            )
        return env if limit == env_limit else TimeLimit(env, int(limit))

    def get_time_limit(self) -> int | None:
        """Return `max_episode_steps`, or else the limit of the env's TimeLimit wrapper, or None."""
        with closing(self._create_env()) as env:
            limit = self.max_episode_steps or _get_time_limit(env)
        return int(limit) if limit < math.inf else None

    def get_spaces(self) -> Spaces:
        with closing(self.make()) as env:
            return Spaces(env.observation_space, env.action_space)

    def get_code_objects(self) -> list[Any]:
        """Return the ids, factory function and custom classes that define this env's behavior."""
        with closing(self.make()) as env:
            classes = map(type, _walk_wrappers(env))
            custom_classes = [cls for cls in classes if not is_gymnasium_module(cls.__module__)]
            spec = env.unwrapped.spec
            return [self.id_or_factory, spec and spec.id, custom_classes]


def check_no_running_statistics(env: Env) -> None:
    """Raise ValueError for a normalization wrapper that is not frozen.

    Each sub-environment and evaluation would have separate statistics, and none would be saved.
    """
    for wrapper in _walk_wrappers(env):
        is_normalizer = isinstance(wrapper, NormalizeObservation | NormalizeReward)
        if is_normalizer and wrapper.update_running_mean:
            raise ValueError(
                f"{type(wrapper).__name__} would normalize each sub-environment with separate "
                "statistics. Remove it: scale_observations and scale_rewards share theirs"
            )


def _get_time_limit(env: Env) -> float:
    limits = [x._max_episode_steps for x in _walk_wrappers(env) if isinstance(x, TimeLimit)]
    return min(limits, default=math.inf)


def _walk_wrappers(env: Env) -> Iterator[Any]:
    """Yield each wrapper, outermost first, and then the unwrapped env."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env
    yield env
