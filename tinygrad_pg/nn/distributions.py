"""Action distributions. The last axis is the action's, and any before it are batch axes.

For a batch of N, `log_prob`, `entropy` and `kl` have shape (N,). Samples are ndarrays and not
Tensors, because a policy gradient differentiates an action's log-probability and not the action.
"""

from __future__ import annotations

import math
from typing import Any, Protocol

import numpy as np

from ..autodiff.core import Array, Operand, Primitive
from ..autodiff.functions import as_floats, exp, log_softmax
from ..autodiff.grad_mode import no_grad
from ..autodiff.operators import detach, where
from ..autodiff.tensor import Tensor
from .checks import check_shape, format_non_finite

HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)
# log φ(z) = −z²/2 − ½ log 2π, where φ is the density of N(0, 1).
normal_log_density = Primitive(
    "normal_log_density", lambda z: -0.5 * z**2 - HALF_LOG_2PI, lambda g, out, z: -g * z
)


class Distribution(Protocol):
    """The interface that trainers and agents require of an action distribution."""

    def sample(self, rng: np.random.Generator) -> Any: ...
    def log_prob(self, actions: Operand) -> Tensor: ...
    def entropy(self) -> Tensor: ...  # only for an entropy bonus
    def mode(self) -> Any: ...  # only for greedy actions


class Categorical:
    """π(a) = exp z_a / Σ_b exp z_b, for logits z of shape (..., A). −inf masks an action."""

    def __init__(self, logits: Operand) -> None:
        self.logits = as_floats(logits)
        z = detach(self.logits)
        if z.ndim == 0:
            raise ValueError("Categorical: logits must have shape (..., A), but is a scalar")
        if not np.isfinite(z).all() and not np.isfinite(z.max(-1)).all():
            index = np.argwhere(~np.isfinite(z.max(-1)))[0].tolist()
            raise FloatingPointError(
                f"Categorical: logits{index or ''} is {_format_array(z[tuple(index)])}. Each row "
                "needs a finite logit, and no NaN or +inf"
            )

    def sample(self, rng: np.random.Generator) -> Any:
        """Return argmax(z + Gumbel noise), which is a with probability π(a): Gumbel-max."""
        z = detach(self.logits)
        return (z + rng.gumbel(size=z.shape)).argmax(-1)

    def mode(self) -> Any:
        return detach(self.logits).argmax(-1)

    def probs(self) -> Operand:
        """Return π(a) for every action, (..., A)."""
        return exp(log_softmax(self.logits))

    def log_prob(self, actions: Operand) -> Tensor:
        """Return log π(a) = z_a − log Σ_b exp z_b."""
        actions = np.asarray(actions)
        shape = self.logits.shape
        check_shape("actions", actions.shape, shape[:-1])
        one_hot = actions[..., None] == np.arange(shape[-1])
        if np.count_nonzero(one_hot) != actions.size:
            raise ValueError(
                f"actions must be integers from 0 to {shape[-1] - 1}, but got "
                f"{_format_array(actions)}"
            )
        log_pi: Tensor = log_softmax(self.logits)[one_hot]
        return log_pi if actions.ndim == 1 else log_pi.reshape(actions.shape)

    def entropy(self) -> Tensor:
        """Return −Σ_a π(a) log π(a), where 0 log 0 = 0."""
        log_p = log_softmax(self.logits)
        terms: Tensor = exp(log_p) * where(log_p == -np.inf, 0, log_p)
        return -terms.sum(-1)

    def kl(self, other: Categorical) -> Tensor:
        """Return Σ_a π(a) [log π(a) − log other(a)], or inf where only `other` masks an action."""
        check_shape("other.logits", other.logits.shape, self.logits.shape)
        log_p, log_q = log_softmax(self.logits), log_softmax(other.logits)
        p_masked, q_masked = log_p == -np.inf, log_q == -np.inf
        kl = (exp(log_p) * (where(p_masked, 0, log_p) - where(q_masked, 0, log_q))).sum(-1)
        kl_or_inf: Tensor = where((q_masked & ~p_masked).any(-1), np.inf, kl)
        return kl_or_inf

    def __repr__(self) -> str:
        return f"Categorical(probs={_format_array(self.probs())})"


class Gaussian:
    """A diagonal Gaussian. μ is (..., P), and log σ has that shape, or is (P,) or a scalar."""

    def __init__(self, mean: Operand, log_std: Operand) -> None:
        self.mean, self.log_std = as_floats(mean), as_floats(log_std)
        if self.mean.ndim == 0:
            raise ValueError(
                "Gaussian: mean must have shape (..., P), even for P = 1, but is a scalar"
            )
        if self.log_std.shape not in ((), self.mean.shape[-1:]):
            check_shape("log_std", self.log_std.shape, self.mean.shape)

    @property
    def std(self) -> Operand:
        """σ, with the shape of log σ."""
        return exp(self.log_std)

    def sample(self, rng: np.random.Generator) -> Array:
        """Return μ + σε, with ε ~ N(0, 1), as a constant."""
        with no_grad():
            actions = detach(self.rsample(rng))
        if not np.isfinite(actions).all():
            raise FloatingPointError(
                f"Gaussian: mean and std must be finite, but {format_non_finite('sample', actions)}"
            )
        return actions

    def rsample(self, rng: np.random.Generator) -> Tensor:
        """Return μ + σε as a Tensor, which is the reparameterization trick.

        It is for pathwise gradients. A score-function gradient needs `sample`.
        """
        noise = rng.standard_normal(self.mean.shape).astype(self.mean.dtype)
        actions: Tensor = self.mean + self.std * noise
        return actions

    def mode(self) -> Array:
        return detach(self.mean).copy()

    def log_prob(self, actions: Operand) -> Tensor:
        """Return log π(a) = Σ_i [log φ(z_i) − log σ_i], with z = (a − μ)/σ."""
        actions = as_floats(actions)
        check_shape("actions", actions.shape, self.mean.shape)
        z = self._standardize(actions)
        terms: Tensor = normal_log_density(z) - self.log_std
        return terms.sum(-1)

    def entropy(self) -> Tensor:
        """Return Σ_i [½ log 2π + log σ_i + ½]."""
        terms: Tensor = self.log_std + np.full(self.mean.shape, HALF_LOG_2PI + 0.5, self.mean.dtype)
        return terms.sum(-1)

    def kl(self, other: Gaussian) -> Tensor:
        """Return Σ_i [log(σ′_i/σ_i) + (σ_i² + (μ_i − μ′_i)²) / 2σ′_i² − ½]. `other` has μ′, σ′."""
        check_shape("other.mean", other.mean.shape, self.mean.shape)
        log_ratio = self.log_std - other.log_std
        z = other._standardize(self.mean)
        terms: Tensor = 0.5 * (exp(2 * log_ratio) + z * z - 1) - log_ratio
        return terms.sum(-1)

    def __repr__(self) -> str:
        return f"Gaussian(mean={_format_array(self.mean)}, std={_format_array(self.std)})"

    def _standardize(self, x: Operand) -> Operand:
        """Return z = (x − μ)/σ."""
        sigma = self.std
        if not detach(sigma).all():
            raise FloatingPointError(
                f"Gaussian: log_std is {detach(self.log_std).min():g}, so σ underflows to 0"
            )
        return (x - self.mean) / sigma


def _format_array(x: Operand) -> str:
    return np.array2string(detach(x), precision=4, separator=", ", threshold=24).replace("\n", "")
