"""Returns, and REINFORCE."""

import numpy as np
from ex2_sweep import grad
from ex3_arrays import total


def rewards_to_go(rewards, gamma):
    """Return G_t = R_{t+1} + γ G_{t+1}, for each t."""
    G, running_return = np.zeros(len(rewards)), 0.0
    for t in reversed(range(len(rewards))):
        running_return = rewards[t] + gamma * running_return
        G[t] = running_return
    return G


def reinforce_weights(rewards, gamma):
    return gamma ** np.arange(len(rewards)) * rewards_to_go(rewards, gamma)


def policy_gradient(log_pi, weights, parameters):
    """Return the gradient of the surrogate objective Σ_t w_t log π(A_t|S_t), with w constant."""
    return grad(total(weights * log_pi), parameters)


def ascend(parameters, gradients, alpha):
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.value = parameter.value + alpha * gradient
