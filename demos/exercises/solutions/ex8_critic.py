"""A baseline, and actor-critic."""

import numpy as np
from ex2_sweep import grad
from ex3_arrays import total
from ex7_reinforce import policy_gradient, rewards_to_go


def baseline_weights(rewards, values, gamma):
    return gamma ** np.arange(len(rewards)) * (rewards_to_go(rewards, gamma) - values)


def critic_gradient(v, targets, parameters):
    """Return the mean of (target − v̂) ∇v̂."""
    errors = targets - v.value
    return grad(total(errors * v) / len(errors), parameters)


def actor_critic_gradients(log_pi, v, v_next, step, gamma, theta, phi):
    """Return the means of δ ∇log π and δ ∇v̂. No gradient flows into the TD target or into δ."""
    targets = step.rewards + gamma * np.where(step.terminated, 0, v_next.value)
    delta = targets - v.value
    return policy_gradient(log_pi, delta / len(delta), theta), critic_gradient(v, targets, phi)
