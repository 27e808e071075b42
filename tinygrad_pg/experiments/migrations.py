"""Migrate a run directory from format 1.

That format has no reward scale, and does not record that an env with no time limit was truncated at
1,000 steps. Its parameter names also come from a traversal that missed some parameters, which then
kept their initial values, and included others that the module never used.
"""

from collections.abc import Mapping
from dataclasses import replace
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..autodiff.tensor import Tensor
from ..nn import traversal
from .config import RunConfig
from .model_state import ModelState


def migrate_config(run_config: RunConfig) -> RunConfig:
    env_config = run_config.env_config
    max_episode_steps = env_config.max_episode_steps if env_config.get_time_limit() else 1000
    config_dict = run_config.config_dict | {"format": 2, "max_episode_steps": max_episode_steps}
    return replace(run_config, config_dict=config_dict)


def migrate_state_dict(saved: dict[str, Array], model_state: ModelState) -> dict[str, Array]:
    modules = {"policy": model_state.policy, "critic": model_state.critic}
    objects = traversal.walk_objects(modules, _get_format_1_children)
    old_names = {obj: name for name, obj in objects if isinstance(obj, Tensor)}
    state_dict = {name: array for name, array in saved.items() if name not in old_names.values()}
    for name, parameter in model_state.named_parameters().items():
        if parameter not in old_names:
            state_dict.setdefault(name, parameter.data)
        elif old_names[parameter] in saved:
            state_dict[name] = saved[old_names[parameter]]
    return state_dict | ({"reward_scale": np.zeros(())} if model_state.reward_normalizer else {})


def _get_format_1_children(obj: Any) -> traversal.Children:
    if isinstance(obj, FunctionType):
        code, variables = obj.__code__, traversal.get_function_variables(obj)
        children = {
            name: obj.__globals__[name] for name in code.co_names if name in obj.__globals__
        }
        children |= {name: variables[name] for name in code.co_freevars if name in variables}
        return children.items()
    if isinstance(obj, list | tuple | Mapping | Tensor | type | ModuleType):
        return traversal.get_children(obj)
    return getattr(obj, "__dict__", {}).items()
