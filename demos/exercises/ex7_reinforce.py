"""Exercise 7: returns, and REINFORCE. Read section 8 of the tutorial first.

After an episode of T steps, REINFORCE updates the policy's parameters θ by

    θ ← θ + α Σ_t w_t ∇log π(A_t|S_t)       with the weights w_t = γᵗ G_t

The sum is an estimate of the *policy gradient*, which is the gradient of the expected return. The
small number α is called the *learning rate*, and γ is called the *discount factor*.

Step t takes action A_t and receives the reward R_{t+1}, which is `rewards[t]`. t starts at 0.
"""

import numpy as np
from ex2_sweep import grad
from ex3_arrays import total


def rewards_to_go(rewards, gamma):
    """Return G_t = R_{t+1} + γ R_{t+2} + γ² R_{t+3} + …, for each t. Both arrays have shape (T,).

    G_t is called the *return* from step t, or the *reward-to-go*. Iterate backwards from the last
    step, since G_t = R_{t+1} + γ G_{t+1}.
    """
    raise NotImplementedError


def reinforce_weights(rewards, gamma):
    """Return w_t = γᵗ G_t, as an array of shape (T,)."""
    raise NotImplementedError


def policy_gradient(log_pi, weights, parameters):
    """Return Σ_t w_t ∇log π(A_t|S_t), as a list with an array for each Node in `parameters`.

    The Node log_pi and the array `weights` are both (T,). One call of `grad` is enough: find a
    scalar whose gradient is this sum. Such a scalar is called a *surrogate objective*.
    """
    raise NotImplementedError


def ascend(parameters, gradients, alpha):
    """Set θ ← θ + α · gradient for each Node in `parameters`, where α is the learning rate.

    This is one step of *gradient ascent*. Assign to each Node's `.value`, and return nothing.
    """
    raise NotImplementedError
