"""Detect divergence, and identify the learning rate that caused it."""

import math

import numpy as np

from ..rl.batch import Update
from ..rl.gradients import predict_values
from .build import Setup


def check_divergence(setup: Setup, update: Update, recent_returns: list[float]) -> None:
    """Raise FloatingPointError if a value, a parameter or the entropy is implausibly large.

    float64 reaches 1e308, so a run can diverge irrecoverably long before anything overflows.
    """
    max_value = np.abs(update.values).max(initial=0)
    if max_value > 1e6 * _get_max_abs_return(setup, recent_returns):
        raise FloatingPointError(f"v̂ has reached {max_value:.0e}, far beyond any return")
    if (max_parameter := max(np.abs(p.data).max() for p in setup.optimizer.parameters)) > 1e6:
        raise FloatingPointError(f"a parameter of the policy has reached {max_parameter:.0e}")
    spaces = setup.envs.spaces
    # A Gaussian's entropy is about log σ per action dimension.
    if spaces.is_continuous and abs(update.entropy) > 30 * spaces.n_outputs:
        raise FloatingPointError(f"the policy's entropy has reached {update.entropy:.0f}")


def diagnose_divergence(setup: Setup, recent_returns: list[float]) -> str:
    """Return a suffix for the error message, which names the learning rate to lower.

    The module that raised the error may not be its cause. A diverging critic gives huge TD errors
    δ, which may overflow in the policy first. So the critic's values decide.
    """
    returns = [*recent_returns, *setup.envs.take_returns()]
    if _compute_max_abs_value(setup) > 10 * _get_max_abs_return(setup, returns):
        return f". The critic diverged: lower critic_lr from {setup.settings.critic_lr:g}"
    return f". The policy diverged: lower lr from {setup.settings.lr:g}"


def _get_max_abs_return(setup: Setup, episode_returns: list[float]) -> float:
    """Return the largest |return| of the finished and the active episodes, and at least 1."""
    return float(np.abs([*episode_returns, *setup.envs.returns, 1]).max())


@np.errstate(all="ignore")
def _compute_max_abs_value(setup: Setup) -> float:
    """Return the largest |v̂| at the most recent states, in the units of the env's rewards."""
    envs = setup.envs
    try:
        values = predict_values(setup.critic, np.array(envs.recent_states))
    except FloatingPointError:
        return math.inf
    except Exception:  # there is no critic, or it is a custom one that takes other arguments
        return 0
    scale = envs.reward_normalizer.scale if envs.reward_normalizer else None
    return float(np.abs(values).max() * (scale or 1))
