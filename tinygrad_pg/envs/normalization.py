"""Running normalization, so that one learning rate suits environments with any units."""

import math

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.functions import clip


class ObservationNormalizer:
    """(x − mean) / std, clipped to ±10. Only `update` changes the running mean and std."""

    def __init__(self, size: int) -> None:
        self.mean, self.std = np.zeros(size), np.ones(size)
        self.frozen = False
        self._count, self._variance = 0, np.zeros(size)
        self._buffer: list[Array] = []
        self._buffered_count = 0

    def __call__(self, observations: Operand) -> Operand:
        return clip((observations - self.mean) / self.std, -10.0, 10.0)

    def update(self, observations: Array) -> None:
        """Buffer (N, size) observations, and merge the buffer once it can affect the statistics."""
        if self.frozen:
            return
        self._buffer.append(observations)
        self._buffered_count += len(observations)
        if self._buffered_count < min(self._count / 8, 4096):
            return
        batch = np.concatenate(self._buffer)
        self._buffer, self._buffered_count = [], 0

        # The mean and variance of two merged samples, of which the batch is the fraction w.
        self._count += len(batch)
        w, delta = len(batch) / self._count, batch.mean(axis=0) - self.mean
        self.mean = self.mean + w * delta
        self._variance = (1 - w) * (self._variance + w * delta**2) + w * batch.var(axis=0)
        # The std of a feature that has been constant so far is rounding error: do not divide by it.
        std = np.sqrt(self._variance)
        self.std = np.where(std > 1e-12 * np.abs(self.mean), std, np.maximum(np.abs(self.mean), 1))


class RewardNormalizer:
    """R / rms(G), where G ← γG + R within each episode. A critic's targets then stay near 1."""

    def __init__(self, num_envs: int, gamma: float) -> None:
        self.gamma, self.G = gamma, np.zeros(num_envs)
        self.sum_of_squares, self.count = 0.0, 0
        self.scale: float | None = 1.0  # the running rms(G), or None if a saved run lacks it

    def __call__(self, rewards: Array, env_indices: Array, t: Array) -> Array:
        self.G[env_indices] = G = np.where(t, self.gamma * self.G[env_indices], 0) + rewards
        self.sum_of_squares += G.dot(G)
        self.count += len(G)
        self.scale = math.sqrt(self.sum_of_squares / self.count) or 1.0
        return rewards / self.scale
