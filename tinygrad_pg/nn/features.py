"""Fixed features x(s), for a policy or a critic that is linear in its parameters."""

from collections.abc import Collection, Sequence, Sized
from typing import Any

import numpy as np

from ..autodiff.core import Array


def radial_features(
    states: Array,
    low: Sequence[float],
    high: Sequence[float],
    bumps: Sequence[int],
    width: float = 0.8,
    angles: Collection[int] = (),
) -> Array:
    """Return radial basis function (RBF) features on a regular grid: (N, d) to (N, Π bumps).

    Dimension i has bumps[i] centers c, from low[i] to high[i]. An RBF is exp(−(s − c)²/2b²), where
    b is `width` times the spacing of the centers. The dimensions whose indices are in `angles` are
    periodic, so low and high are the same point. There an RBF is exp((cos(s − c) − 1)/b²), in
    radians.

    A feature is the product of one RBF from each dimension. They are normalized to ‖x(s)‖ = 1, so a
    linear critic's update with learning rate α removes the fraction α of its error at s.
    """
    states = np.asarray(states)
    _check_grid(states, low, high, bumps, width, angles)
    x = np.ones((len(states), 1))
    for i, n in enumerate(bumps):
        position = (states[:, i, None] - low[i]) / (high[i] - low[i])  # from 0 to 1, as (N, 1)
        if i in angles:
            spacing = 2 * np.pi / n
            exponent = (np.cos(2 * np.pi * position - spacing * np.arange(n)) - 1) / (
                width * spacing
            ) ** 2
        else:
            exponent = -0.5 * (((n - 1) * position - np.arange(n)) / width) ** 2
        # Only the ratios matter, and far outside the grid every RBF would underflow to 0.
        activations = np.exp(exponent - exponent.max(axis=1, keepdims=True))
        x = (x[:, :, None] * activations[:, None, :]).reshape(len(states), -1)
    normalized: Array = x / np.linalg.norm(x, axis=1, keepdims=True)
    return normalized


def _check_grid(states: Array, low: Any, high: Any, bumps: Any, width: float, angles: Any) -> None:
    if states.ndim != 2:
        raise ValueError(
            f"states must have shape (N, d), not {states.shape}. For one state s, pass s[None]"
        )
    d = states.shape[1]
    if not all(isinstance(x, Sized) and len(x) == d for x in (low, high, bumps)):
        raise ValueError(
            f"low, high and bumps must each have length {d}, one number per dimension, but got "
            f"{low=}, {high=}, {bumps=}"
        )
    if not all(-np.inf < a < b < np.inf for a, b in zip(low, high, strict=True)):
        raise ValueError(f"low and high must be finite with low < high, but got {low=}, {high=}")
    if not (width > 0 and all(n >= 1 and n % 1 == 0 for n in bumps)):
        raise ValueError(
            f"bumps must be positive integers and width positive, but got {bumps=}, {width=}"
        )
    if not (isinstance(angles, Collection) and set(angles) <= set(range(d))):
        raise ValueError(f"angles must be a list of indices from 0 to {d - 1}, not {angles}")
