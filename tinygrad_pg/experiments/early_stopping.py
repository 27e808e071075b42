"""Decide when a run has reached its reward threshold, from episode returns and lengths alone."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..autodiff.core import Array

Z_SCORE = 2.5  # the margin in standard errors: a new evaluation disagrees with probability < 1%
MAX_EVALUATION_ROUNDS = 8


def is_near_threshold(reward_threshold: float | None, returns: Sequence[float]) -> bool:
    """Return whether to evaluate. Training returns lag behind the policy, so near is enough."""
    if reward_threshold is None:
        return False
    return bool(np.mean(returns) + 1.5 * np.std(returns) >= reward_threshold)


def has_longer_active_episodes(
    returns: Sequence[float], lengths: Sequence[int], active_returns: Array, active_lengths: Array
) -> bool:
    """Return whether every active episode already exceeds the recent mean length and mean return.

    The finished episodes then no longer describe the policy, and the next may not end for long.
    """
    # A few steps are weak evidence, so require more than the recent episodes had in total.
    if not returns or not lengths or active_lengths.sum() <= sum(lengths):
        return False
    are_longer = active_lengths.min() > np.mean(lengths)
    return bool(are_longer and active_returns.min() > np.mean(returns))


def exceeds_threshold(
    reward_threshold: float, sample_returns: Callable[[], Array], episode_count: int
) -> bool:
    """Return whether the mean of `episode_count` new episodes will very likely reach the threshold.

    This is a sequential test: it calls `sample_returns` for another round of episodes until the
    result is conclusive.
    """
    returns = np.zeros(0)
    for _ in range(MAX_EVALUATION_ROUNDS):
        returns = np.concatenate([returns, sample_returns()])
        margin, std = returns.mean() - reward_threshold, returns.std(ddof=1)
        # Both this mean and the later evaluation's are noisy, so their variances add.
        if margin >= Z_SCORE * std * math.sqrt(1 / len(returns) + 1 / episode_count):
            return True
        if margin < Z_SCORE * std * math.sqrt(1 / episode_count):  # too small, even if it is exact
            return False
    return False
