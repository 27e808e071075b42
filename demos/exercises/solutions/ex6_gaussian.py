"""log π for a continuous action."""

import numpy as np
from ex1_node import exp
from ex3_arrays import total


def gaussian_sample(mu, log_sigma, rng):
    return mu + np.exp(log_sigma) * rng.normal(size=mu.shape)


def gaussian_log_pi(mu, log_sigma, actions):
    """Return Σ_i [−½ z_i² − log σ_i − ½ log 2π], with z = (a − μ)/σ."""
    z = (actions - mu) / exp(log_sigma)
    return total(-0.5 * z * z - log_sigma - 0.5 * np.log(2 * np.pi), axis=1)
