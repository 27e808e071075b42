"""An environment's grid of radial basis functions (RBFs). Saved runs depend on its layout."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from ..autodiff.core import Array
from ..nn.features import radial_features
from .builtin_envs import BUILTIN_DIMENSIONS
from .spaces import Spaces

MAX_FEATURES = 10_000


def create_rbf_features(
    env_id: str | None, spaces: Spaces, bumps: Sequence[int], width: float
) -> Callable[[Array], Array]:
    """Return x(s), from flattened observations, (N, d), to RBF features, (N, Π bumps).

    `bumps` is the number of RBF centers along each dimension.
    """
    space: Any = spaces.observation_space
    dimensions = []
    if env_id in ("CartPole-v1", "Pendulum-v1"):
        dimensions = BUILTIN_DIMENSIONS[env_id.removesuffix("-v1")]
        low, high = [d.low for d in dimensions], [d.high for d in dimensions]
    elif isinstance(space, Box) and np.abs([space.low, space.high]).max() < 1e30:
        low, high = space.low.ravel().tolist(), space.high.ravel().tolist()
    else:
        raise ValueError(
            f"bumps needs observations in a Box with bounds, but the space is {space}. To set the "
            "bounds explicitly, call tg.radial_features in a custom policy"
        )
    if len(bumps) != len(low):
        names = ", ".join(d.name for d in dimensions) if dimensions else "one per dimension"
        raise ValueError(f"bumps needs {len(low)} numbers of RBF centers ({names}), but is {bumps}")
    if math.prod(bumps) > MAX_FEATURES:
        raise ValueError(f"bumps is {bumps}, which would give over {MAX_FEATURES:,} features")
    features: Any = _compute_pendulum_features if env_id == "Pendulum-v1" else radial_features
    return _CachedFeatures(partial(features, low=low, high=high, bumps=bumps, width=width))


class _CachedFeatures:
    """Caches x(s) for the last batch of one state, which the policy and the critic both request."""

    def __init__(self, features: Callable[[Array], Array]) -> None:
        self.features = features
        self.cache: tuple[object, Array] = None, np.zeros(0)  # (key, x(s))

    def __call__(self, states: Array) -> Array:
        states = np.asarray(states)
        if states.shape[:-1] != (1,):
            return self.features(states)
        key, (cached_key, x) = (states.dtype, states.tobytes()), self.cache
        if cached_key != key:
            x = self.features(states)
            self.cache = key, x
        return x.copy()


def _compute_pendulum_features(observations: Array, **grid: Any) -> Array:
    """Return RBF features of (θ, θ̇), periodic in θ, for observations (cos θ, sin θ, θ̇)."""
    cos, sin, speed = observations.T
    return radial_features(np.column_stack([np.arctan2(sin, cos), speed]), **grid, angles=[0])
