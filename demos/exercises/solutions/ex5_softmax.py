"""log π for a discrete action."""

import numpy as np
from ex1_node import exp, log
from ex3_arrays import total


def log_softmax(z):
    """Return z_a − log Σ_k exp z_k in each row, with z shifted so that exp cannot overflow."""
    z = z - z.value.max(axis=1, keepdims=True)
    return z - log(total(exp(z), axis=1, keepdims=True))


def softmax_log_pi(z, actions):
    mask = np.eye(z.value.shape[1])[actions]
    return total(log_softmax(z) * mask, axis=1)


def softmax_sample(z, rng):
    """Sample by the Gumbel-max trick: the argmax is action a with probability π(a)."""
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1)
