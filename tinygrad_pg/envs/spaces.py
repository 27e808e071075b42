"""Conversion between Gymnasium's spaces and the flat arrays that networks use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ..autodiff.core import Array
from ..nn.layers import STATE_INDEX_DTYPE


class Spaces:
    """Flattens observations to (n_inputs,), and converts a policy's samples to valid actions."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        scale_actions: bool = False,
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        if not observation_space.is_np_flattenable:
            raise ValueError(
                f"observation_space is {observation_space}, which cannot be flattened to a "
                "fixed length. Wrap the env to give it observations of a fixed size"
            )
        self.n_inputs = spaces.flatdim(observation_space)
        self.is_discrete = isinstance(action_space, spaces.Discrete)
        self.is_continuous = isinstance(action_space, spaces.Box)
        self.is_tabular = self.is_discrete and isinstance(observation_space, spaces.Discrete)
        self.scale_actions = scale_actions and self.is_continuous
        self.is_bounded = (
            False  # whether actions are continuous, with finite bounds on each component
        )

        if isinstance(action_space, spaces.Box):
            self.low = action_space.low.astype(np.float64).ravel()
            self.high = action_space.high.astype(np.float64).ravel()
            # Some environments represent "unbounded" as the maximum float32 or int32.
            max_bound = 1e30 if action_space.low.dtype.kind == "f" else 2**31 - 1
            bounded = (action_space.bounded_below & action_space.bounded_above).ravel()
            bounded &= (-max_bound < self.low) & (self.low < self.high) & (self.high < max_bound)
            self.is_bounded = bool(bounded.all())
            # bias + scale · a maps [−1, 1] to [low, high]. It is the identity where unbounded.
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.action_bias, self.action_scale = (high + low) / 2, (high - low) / 2

    def __repr__(self) -> str:
        return f"Spaces({self.observation_space}, {self.action_space})"

    @property
    def n_outputs(self) -> int:
        """The number of discrete actions, or of components in a continuous action."""
        return spaces.flatdim(self.action_space)

    def flatten(self, observation: Any) -> Array:
        """Return one observation as (n_inputs,)."""
        return self.flatten_batch([observation]).ravel()

    def flatten_batch(self, observations: Sequence[Any], as_indices: bool = False) -> Array:
        """Return N observations as (N, n_inputs), or Discrete ones `as_indices` from 0, (N,)."""
        space: Any = self.observation_space
        try:
            if as_indices:
                return _get_indices(observations, space.start, space.n).astype(STATE_INDEX_DTYPE)
            return _flatten_values(space, observations)
        except (TypeError, ValueError, LookupError) as error:
            if len(observations) == 1:
                raise ValueError(
                    f"the observation {observations[0]!r} is not from the observation space {space}"
                ) from error
        # Retry one at a time: either one observation is invalid, or they differ only in shape.
        return np.concatenate([self.flatten_batch([x], as_indices) for x in observations])

    def rescale_and_clip_actions(self, actions: Array) -> Array:
        """Return N valid actions. The samples in `actions` are not modified: log π needs them."""
        space: Any = self.action_space
        if self.is_discrete:
            return actions + int(space.start) if space.start else actions
        if not self.is_continuous:
            return np.array(actions)  # a custom distribution must sample valid actions itself
        if actions.shape[1:] != self.low.shape:
            raise ValueError(
                f"actions must have shape (N, {self.low.size}), but have shape {actions.shape}"
            )
        if self.scale_actions:
            actions = self.action_bias + self.action_scale * actions
        actions = np.minimum(np.maximum(actions, self.low), self.high)
        if space.dtype.kind != "f":
            actions = actions.round()
        return actions.astype(space.dtype).reshape(len(actions), *space.shape)

    def get_action_at(self, actions: Array, index: int) -> Any:
        """Return one of a batch of valid actions, as the type that `env.step` accepts."""
        return actions.item(index) if self.is_discrete else actions[index, ...]


def _flatten_values(space: spaces.Space[Any], values: Sequence[Any]) -> Array:
    """Return N values from `space` as (N, d), in the layout of gymnasium.spaces.flatten.

    That function takes one value, rounds it to a Box's dtype, and reads −1 as the last category.
    """
    if isinstance(space, spaces.Box):
        return np.array(values, np.float64).reshape(len(values), space.low.size)
    if isinstance(space, spaces.Discrete):
        return _encode_one_hot(values, space.start, space.n)
    if isinstance(space, spaces.MultiDiscrete):
        columns: Any = np.array(values).reshape(len(values), space.nvec.size).T
        blocks = list(map(_encode_one_hot, columns, space.start.flat, space.nvec.flat))
    elif isinstance(space, spaces.Tuple):
        columns = zip(*values, strict=True)
        blocks = [_flatten_values(*pair) for pair in zip(space.spaces, columns, strict=True)]
    elif isinstance(space, spaces.Dict):
        blocks = [
            _flatten_values(subspace, [x[key] for x in values])
            for key, subspace in space.spaces.items()
        ]
    else:
        if not isinstance(space, spaces.MultiBinary):
            values = [spaces.flatten(space, x) for x in values]
        return np.array(values, np.float64).reshape(len(values), spaces.flatdim(space))
    return np.concatenate(blocks, axis=1)


def _get_indices(values: Sequence[Any], start: Any, n: Any) -> Array:
    """Return the index of each value in range(start, start + n), or raise ValueError."""
    categories = range(int(start), int(start) + int(n))
    return np.array([categories.index(x) for x in np.array(values).reshape(len(values)).tolist()])


def _encode_one_hot(values: Sequence[Any], start: Any, n: Any) -> Array:
    one_hot = np.zeros((len(values), n))
    one_hot[np.arange(len(values)), _get_indices(values, start, n)] = 1
    return one_hot
