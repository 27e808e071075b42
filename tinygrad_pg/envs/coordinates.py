"""States as named coordinates in the environment's units, for plots and HTML pages."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium import spaces

from ..autodiff.core import Array
from .builtin_envs import BUILTIN_ACTION_NAMES, BUILTIN_DIMENSIONS, Dimension
from .env_config import EnvConfig


class Coordinates:
    """Converts between flattened observations, (N, d), and points, (N, k), in k `dimensions`.

    `action_names` names each discrete action, or each component of a continuous action.
    `builtin_name` is the environment's key in BUILTIN_DIMENSIONS, or "".
    """

    def __init__(self, env_config: EnvConfig) -> None:
        with closing(env_config.make()) as env:
            observation_space, action_space = env.observation_space, env.action_space
            base_env = env.unwrapped
            base_spaces = base_env.observation_space, base_env.action_space
            name = base_env.spec.name if base_env.spec else ""
        # A wrapper that changes a space may also change the meaning of its components.
        if name in BUILTIN_DIMENSIONS and (observation_space, action_space) == base_spaces:
            self.builtin_name = name
            self.dimensions = BUILTIN_DIMENSIONS[name]
            self.action_names = BUILTIN_ACTION_NAMES[name]
        else:
            self.builtin_name = ""
            self.dimensions = list(_iterate_dimensions(observation_space, ""))
            start = action_space.start if isinstance(action_space, spaces.Discrete) else 0
            self.action_names = [f"action {start + i}" for i in range(spaces.flatdim(action_space))]

    def convert_to_points(self, observations: Array) -> Array:
        if self.builtin_name == "Pendulum":  # from (cos θ, sin θ, θ̇) to (θ, θ̇)
            angles = np.arctan2(observations[:, 1], observations[:, 0])
            return np.column_stack([angles, observations[:, 2]])
        widths = [int(d.high - d.low) + 1 if d.is_discrete else 1 for d in self.dimensions]
        blocks = np.split(observations, np.cumsum(widths)[:-1], axis=1)
        columns = [
            d.low + x.argmax(1) if d.is_discrete else x
            for d, x in zip(self.dimensions, blocks, strict=True)
        ]
        return np.column_stack(columns).astype(np.float64)

    def convert_to_observations(self, points: Array) -> Array:
        if self.builtin_name == "Pendulum":
            return np.column_stack([np.cos(points[:, 0]), np.sin(points[:, 0]), points[:, 1]])
        blocks = [
            x[:, None] == np.arange(d.low, d.high + 1) if d.is_discrete else x
            for d, x in zip(self.dimensions, points.T, strict=True)
        ]
        return np.column_stack(blocks).astype(np.float64)


def _iterate_dimensions(space: Any, name: str) -> Iterator[Dimension]:
    """Yield the dimensions of `space` in the order that `Spaces.flatten` uses."""
    if isinstance(space, spaces.Dict):
        for key, subspace in space.spaces.items():
            yield from _iterate_dimensions(subspace, f"{name}.{key}" if name else str(key))
    elif isinstance(space, spaces.Tuple):
        for i, subspace in enumerate(space.spaces):
            yield from _iterate_dimensions(subspace, f"{name or 's'}[{i}]")
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
        labels = _format_labels(name, len(sizes))
        for label, start, size in zip(labels, np.ravel(space.start), sizes, strict=True):
            yield Dimension(label, int(start), int(start + size) - 1, is_discrete=True)
    else:
        box: Any = spaces.flatten_space(space)
        labels = _format_labels(name, len(box.low))
        for label, low, high in zip(labels, box.low, box.high, strict=True):
            yield Dimension(label, float(low), float(high))


def _format_labels(name: str, count: int) -> list[str]:
    return [name or "s"] if count == 1 else [f"{name or 's'}[{i}]" for i in range(count)]
