"""A policy maps states (N, d) to an action distribution. A value function maps them to (N,)."""

from collections.abc import Callable

from ..autodiff.core import Array, Operand
from ..autodiff.functions import exp, sigmoid, sin
from ..autodiff.operators import log
from ..autodiff.tensor import Tensor
from .distributions import Categorical, Distribution, Gaussian
from .module import Module

Network = Callable[[Operand], Tensor]
Policy = Callable[[Array], Distribution]
Critic = Callable[[Array], Tensor]


class SoftmaxPolicy(Module):
    """π(a|s) = softmax(z(s))_a. The logits z come from an MLP, or from LinearFeatures."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, states: Operand) -> Categorical:
        return Categorical(_check_batch_axis(self.network(states), states))


class GaussianPolicy(Module):
    """π(·|s) = N(μ(s), diag σ(s)²), a diagonal Gaussian in P dimensions. `log_std` is one of:

    None        `network` has 2P outputs: μ, and then log σ
    a network   that computes log σ(s), as in the linear Gaussian policy
    P numbers   the initial value of a parameter log σ, which is the same in every state

    Two optional bounds stabilize training. Both are part of π, so ∇log π passes through them.

    std_range=(low, high)   σ = low + (high − low) sigmoid(z/4), for the unbounded log σ output z
    bound_mean=True         μ = r sin(m/r) with r = 1 + σ, for the unbounded mean output m
    """

    def __init__(
        self,
        network: Network,
        log_std: Network | Operand = None,
        *,
        std_range: tuple[float, float] | None = None,
        bound_mean: bool = False,
    ) -> None:
        if std_range and not 0 < std_range[0] < std_range[1]:
            raise ValueError(f"std_range must satisfy 0 < low < high, but is {std_range}")
        self.network, self.std_range, self.bound_mean = network, std_range, bound_mean
        is_constant = not (log_std is None or callable(log_std) or isinstance(log_std, Tensor))
        self.log_std = Tensor(log_std) if is_constant else log_std

    def __call__(self, states: Operand) -> Gaussian:
        out = _check_batch_axis(self.network(states), states)
        if self.log_std is None:
            mean, log_std = _split_outputs(out)
        else:
            mean, log_std = out, self.log_std(states) if callable(self.log_std) else self.log_std
        if self.std_range:
            log_std = _bound_log_std(log_std, *self.std_range)
        if self.bound_mean:
            mean = _bound_mean(mean, log_std)
        return Gaussian(mean, log_std)


class ValueFunction(Module):
    """v̂(s), of shape (N,), from a network with one output."""

    def __init__(self, network: Network) -> None:
        self.network = network

    def __call__(self, states: Operand) -> Tensor:
        out = self.network(states)
        if out.shape[-1:] != (1,):
            raise ValueError(
                f"ValueFunction: network must return shape (N, 1), but returned {out.shape}"
            )
        return out.reshape(out.shape[:-1])


def _split_outputs(out: Tensor) -> tuple[Operand, Operand]:
    """Split (..., 2P) outputs into μ and log σ, each (..., P)."""
    P, remainder = divmod(out.shape[-1], 2)
    if remainder:
        raise ValueError(
            "GaussianPolicy with log_std=None requires an even number of outputs, for μ and "
            f"log σ, but network has {out.shape[-1]}"
        )
    return out[..., :P], out[..., P:]


def _bound_log_std(z: Operand, low: float, high: float) -> Operand:
    """Return log σ, with σ = low + (high − low) sigmoid(z/4). The 4 makes σ change slowly.

    An update of θ changes π more as σ falls, so with σ near 0 one update can destroy the policy.
    """
    return log(low + (high - low) * sigmoid(z / 4))


def _bound_mean(mean: Operand, log_std: Operand) -> Operand:
    """Return r sin(mean/r) with r = 1 + σ, for actions that are clipped to [−1, 1].

    Beyond ±r nearly every sample is clipped to the same action, so no reward could move μ back. A
    tanh would saturate, and leave an output that has drifted far with no gradient. A sine does not.
    """
    limit = 1 + exp(log_std)
    return limit * sin(mean / limit)


def _check_batch_axis(out: Tensor, states: Operand) -> Tensor:
    """Return `out`, unless it is (N,) for N states and so would be read as one distribution."""
    if out.ndim < 2 <= getattr(states, "ndim", 0):
        raise ValueError(
            f"for states of shape {states.shape}, network must return shape (N, ...), but returned "
            f"{out.shape}"
        )
    return out
