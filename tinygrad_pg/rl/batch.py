"""A trainer's records: the batch of transitions that it learns from, and the metrics it yields."""

from typing import NamedTuple

import numpy as np

from ..autodiff.core import Array

_EMPTY = np.zeros(0)


class Batch(NamedTuple):
    """Complete episodes, one after another, with one row per transition: M rows in all."""

    states: Array  # S_t, (M, d)
    actions: Array  # A_t, (M,) or (M, P)
    rewards: Array  # R_{t+1}, (M,)
    next_states: Array  # S_{t+1}, (M, d)
    terminated: Array  # S_{t+1} is terminal, (M,)
    truncated: Array  # a time limit ended the episode, (M,)
    t: Array  # the time step within the episode, from 0, (M,)
    # `collect` returns zeros for these two, and `with_values` fills them in from a critic.
    values: Array = _EMPTY  # v̂(S_t)
    next_values: Array = _EMPTY  # v̂(S_{t+1}), and 0 where terminated

    @property
    def last(self) -> Array:
        """True at each episode's last transition. Other libraries call this `dones`."""
        return self.terminated | self.truncated

    @property
    def episode(self) -> Array:
        """The index of each transition's episode, from 0."""
        start_count: Array = np.cumsum(self.t == 0)
        return start_count - 1

    @property
    def n_episodes(self) -> int:
        return int(np.count_nonzero(self.t == 0))

    def as_read_only(self) -> "Batch":
        """Make the arrays read-only, so that an estimator cannot corrupt them, and return self."""
        for array in self:
            array.setflags(write=False)
        return self


class Update(NamedTuple):
    """The metrics that a trainer yields after it has updated the policy."""

    steps: int  # environment steps so far
    returns: list[float]  # of the episodes that ended since the last Update: raw, undiscounted
    entropy: float  # the mean of −log π(A|S), which estimates the entropy
    gradient_norm: float  # of the policy's gradient, before clipping
    values: Array = _EMPTY  # v̂(S) before the critic's update; empty without a critic
    targets: Array = _EMPTY  # the critic's regression targets; empty without a critic
    numbers: dict[str, float] | None = None  # extra metrics to log, such as {"kl": 0.01}
