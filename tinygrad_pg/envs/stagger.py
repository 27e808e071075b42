"""Staggered episodes: shorten one episode of each sub-environment, so that they run out of phase.

Episodes of a fixed length would otherwise all start and end together. Every update of actor-critic
would then see a single time step, and the critic would forget the values of the others.
"""

import numpy as np

from ..autodiff.core import Array


class StaggerSchedule:
    """Truncates sub-environment i of n once, after ⌈T i/n⌉ steps of an episode.

    T is the time limit, or the length of the shortest complete episode once there is one.
    """

    def __init__(self, n: int, time_limit: int) -> None:
        self.fractions = np.arange(n) / n  # 0 where no truncation is pending
        self.T = time_limit

    @property
    def is_finished(self) -> bool:
        return not self.fractions.any()

    def select_truncations(self, env_indices: Array, lengths: Array, is_complete: Array) -> Array:
        """Return the mask of the episodes to truncate now. Every array has shape (N,)."""
        self.T = lengths[is_complete].min(initial=self.T)
        is_due: Array = lengths == np.ceil(self.T * self.fractions[env_indices])
        self.fractions[env_indices[is_due]] = 0
        return is_due & ~is_complete
