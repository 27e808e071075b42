"""Exercise 6: log π for a continuous action. Read section 7 of the tutorial first.

An action is now a vector of P real numbers, called its *dimensions*. Each is sampled independently
from a *normal distribution*, or Gaussian, with a mean μ and a standard deviation σ. Such a policy
is called a *diagonal Gaussian*, and π(a) is now a probability density. We learn log σ and not σ,
so that σ = exp(log σ) is always positive.
"""

import numpy as np
from ex1_node import exp
from ex3_arrays import total


def gaussian_sample(mu, log_sigma, rng):
    """Return a = μ + σ ε, where each element of ε is an independent sample from `rng.normal`.

    There are no Nodes here, only NumPy arrays. μ is (N, P), log σ is (P,), and a is (N, P).
    """
    raise NotImplementedError


def gaussian_log_pi(mu, log_sigma, actions):
    """Return log π(a) = Σ_i [−½ ((a_i − μ_i)/σ_i)² − log σ_i − ½ log 2π], a Node of shape (N,).

    The Node μ is (N, P), the Node log σ is (P,), and the NumPy array `actions` is (N, P). The sum
    is over the P action dimensions. In ½ log 2π, π is the number 3.14159, and not the policy.
    """
    raise NotImplementedError
