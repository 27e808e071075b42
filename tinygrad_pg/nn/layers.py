"""Function approximators: linear layers, MLPs, linear functions of given features, and tables."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.functions import affine, relu, sigmoid, softplus, tanh
from ..autodiff.operators import matmul
from ..autodiff.tensor import Tensor
from .module import Module

ACTIVATIONS = {"tanh": tanh, "relu": relu, "sigmoid": sigmoid, "softplus": softplus}
# A distinct dtype, because other integer inputs may be observations that do not start at 0.
STATE_INDEX_DTYPE = np.uint32


class Linear(Module):
    """x W + b, from (..., n_in) to (..., n_out).

    W and b are initialized from N(0, gain²/n_in), so outputs have about `gain` times the scale of
    inputs. b is random too: with b = 0 a tanh network starts as an odd function, and is slow to
    learn an even one such as −x². `gain=0` initializes both to zero, and needs no `rng`.
    """

    def __init__(
        self,
        n_in: int,
        n_out: int,
        rng: np.random.Generator | None = None,
        gain: float = 1.0,
        dtype: Any = np.float64,
    ) -> None:
        if n_in < 1 or n_out < 1:
            raise ValueError(f"n_in and n_out must be at least 1, but got {n_in=}, {n_out=}")
        initial = np.zeros((n_in + 1, n_out))
        if gain != 0:
            if rng is None:
                raise ValueError(
                    f"rng is required for {gain=}. Pass rng=np.random.default_rng(seed), or gain=0"
                )
            initial = rng.normal(0, gain / math.sqrt(n_in), initial.shape)
        self.W = Tensor(initial[:-1].astype(dtype))
        self.b = Tensor(initial[-1].astype(dtype))

    def __call__(self, x: Operand) -> Tensor:
        W = self.W.data
        if not isinstance(x, Tensor):
            x = np.asarray(x, W.dtype)  # otherwise float64 inputs would promote a float32 network
        if not x.ndim or x.shape[-1] != len(W):
            raise ValueError(f"Linear: the input must have shape (..., {len(W)}), not {x.shape}")
        # `affine` computes this as one node, which saves a quarter of a small gradient's time.
        out: Tensor = affine(x, self.W, self.b) if x.ndim == 2 else x @ self.W + self.b
        return out

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.W.shape}"


class MLP(Module):
    """Linear layers of the given `sizes`, with an activation function between them.

    A larger `input_gain` initializes the first hidden layer with sharper features. A small
    `output_gain` initializes a policy near uniform, and 0 makes it exactly uniform.
    """

    def __init__(
        self,
        sizes: Sequence[int],
        rng: np.random.Generator | None = None,
        activation: str | Callable[..., Tensor] = "tanh",
        input_gain: float = 1.0,
        output_gain: float = 0.1,
        dtype: Any = np.float64,
    ) -> None:
        if len(sizes) < 2:
            raise ValueError(f"sizes must have an input and an output size, but is {list(sizes)}")
        if not callable(activation) and activation not in ACTIVATIONS:
            raise ValueError(f"activation {activation!r} is not one of {list(ACTIVATIONS)}")
        self.activation = activation
        # He initialization: relu halves the variance, so its layers have a gain of √2.
        gains = [math.sqrt(2) if activation in ("relu", relu) else 1.0] * (len(sizes) - 1)
        gains[0] *= input_gain
        gains[-1] = output_gain
        shapes = zip(pairwise(sizes), gains, strict=True)
        self.layers = [Linear(m, n, rng, gain, dtype) for (m, n), gain in shapes]

    def __call__(self, x: Operand) -> Tensor:
        f = ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation
        for layer in self.layers[:-1]:
            x = f(layer(x))
        return self.layers[-1](x)

    def __repr__(self) -> str:
        sizes = [self.layers[0].W.shape[0], *(layer.W.shape[1] for layer in self.layers)]
        activation = getattr(self.activation, "__name__", self.activation)
        return f"{type(self).__name__}({sizes}, activation={activation!r})"


class LinearFeatures(Module):
    """θᵀx(s), for a feature function x. θ has the given `shape`, and is initialized to zero.

    Features (N, A, d) with θ (d,) give one number for each action, θᵀx(s, a), as (N, A).
    Features (N, d) with θ (d, P) give (N, P).
    """

    def __init__(self, features: Callable[[Array], Array], shape: int | tuple[int, int]) -> None:
        self.features = features
        self.theta = Tensor(np.zeros(shape))

    def __call__(self, states: Array) -> Tensor:
        out: Tensor = matmul(self.features(states), self.theta)
        return out


class TabularFunction(Module):
    """θ[s]: a row of P parameters for each of S states. θ is (S, P), initialized to zero.

    It maps one-hot states (N, S), or the state indices (N,) that `Envs` can return, to (N, P).
    """

    def __init__(self, shape: tuple[int, int]) -> None:
        self.theta = Tensor(np.zeros(shape))

    def __call__(self, states: Operand) -> Tensor:
        x = states if isinstance(states, Tensor) else np.asarray(states)
        if x.dtype == STATE_INDEX_DTYPE and x.ndim == 1:
            return self.theta[x]
        S = len(self.theta)
        if x.shape[-1:] != (S,):
            raise ValueError(
                f"TabularFunction: states must be one-hot rows, such as np.eye({S})[[s]], but have "
                f"shape {x.shape}"
            )
        return x @ self.theta
