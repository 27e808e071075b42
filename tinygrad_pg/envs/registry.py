"""Gymnasium's registry of env ids. It is per process, so workers need the parent's specs."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator


def is_registered(env_id: object) -> bool:
    return env_id in gym.registry


def is_gymnasium_module(name: object) -> bool:
    """Return whether `name` is that of a module or an entry point inside Gymnasium."""
    return isinstance(name, str) and name.startswith("gymnasium.")


def resolve_spec(env_id: str) -> EnvSpec:
    """Return the id's spec, with a custom entry point such as "__main__:Env" imported."""
    spec = gym.registry[env_id]
    name = spec.entry_point
    if (
        isinstance(name, str)
        and not is_gymnasium_module(name)
        and name.split(":")[0] in sys.modules
    ):
        creator: Any = load_env_creator(name)
        return replace(spec, entry_point=creator)
    return spec


def get_spec_fields(env_id: str) -> list[Any]:
    """Return the fields of the id's spec that define the env's behavior."""
    spec = resolve_spec(env_id)
    return [spec.entry_point, spec.kwargs, spec.max_episode_steps, spec.additional_wrappers]


def register_specs(specs: Iterable[EnvSpec]) -> None:
    gym.registry.update({spec.id: spec for spec in specs})
