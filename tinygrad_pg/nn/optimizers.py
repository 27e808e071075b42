"""Optimizers. Each treats all of its parameters as one vector θ, as the equations do."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.tensor import Tensor
from .checks import check_shape


class Optimizer:
    """θ ← θ ± α · direction(g), where α is the learning rate `lr`. A subclass defines `direction`.

    With `max_norm`, g is first clipped to that norm. An update that is not finite raises
    FloatingPointError and changes nothing.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float,
        *,
        maximize: bool = False,
        max_norm: float | None = None,
    ) -> None:
        self.parameters = list(parameters)
        self.lr, self.maximize, self.max_norm = lr, maximize, max_norm
        self.state: tuple[Operand, ...] = ()
        _check_arguments(self.parameters, lr, max_norm)

    def step(self, gradients: Sequence[Array]) -> float:
        """Take a gradient descent step, or ascent with `maximize`. Return ‖g‖ before clipping."""
        return self._apply_update(gradients, self.lr if self.maximize else -self.lr)

    def ascend(self, gradients: Sequence[Array]) -> float:
        """Take a gradient ascent step, whatever `maximize` is. Return ‖g‖ before clipping."""
        return self._apply_update(gradients, self.lr)

    def direction(self, g: Array) -> tuple[Array, tuple[Operand, ...]]:
        """Return the update direction, and the `self.state` to store if the update succeeds."""
        raise NotImplementedError

    @np.errstate(all="ignore")  # an overflow raises FloatingPointError below
    def _apply_update(self, gradients: Sequence[Array], alpha: float) -> float:
        parameters, theta, g = _flatten_pairs(self.parameters, gradients)
        g, norm = _clip_by_norm(g, self.max_norm)
        direction, state = self.direction(g)
        theta += alpha * direction
        _assign_parameters(parameters, theta)
        self.state = state
        return norm

    def __repr__(self) -> str:
        size = sum(p.size for p in self.parameters)
        return f"{type(self).__name__}({size:,} parameters, lr={self.lr:g})"


class SGD(Optimizer):
    """θ ← θ ± α g."""

    def direction(self, g: Array) -> tuple[Array, tuple[Operand, ...]]:
        return g, ()


class Adam(Optimizer):
    """θ ← θ ± α m / (√v + ε), where m and v are exponential moving averages of g and g².

    After many small gradients v is tiny, and one large g then moves a parameter by up to 30α. With
    `clip_steps`, no parameter moves by more than 2α.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        *,
        maximize: bool = False,
        max_norm: float | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        clip_steps: bool = False,
    ) -> None:
        super().__init__(parameters, lr, maximize=maximize, max_norm=max_norm)
        if not (all(0 <= beta < 1 for beta in betas) and eps > 0):
            raise ValueError(f"Adam requires betas in [0, 1) and eps > 0, but got {betas=}, {eps=}")
        self.betas, self.eps, self.clip_steps = betas, eps, clip_steps
        self.state = (0, 0.0, 0.0)

    def direction(self, g: Array) -> tuple[Array, tuple[Operand, ...]]:
        return self._compute_adam_update(g, *self.state)

    def _compute_adam_update(
        self, g: Array, t: int, m: Operand, v: Operand
    ) -> tuple[Array, tuple[Operand, ...]]:
        beta1, beta2 = self.betas
        t = t + 1
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * (g * g)
        # Bias correction: both averages start at 0, which makes them too small by these factors.
        m_hat, v_hat = m / (1 - beta1**t), v / (1 - beta2**t)
        update = m_hat / (np.sqrt(v_hat) + self.eps)
        return update.clip(-2, 2) if self.clip_steps else update, (t, m, v)


class SOAP(Adam):
    """Adam in the eigenbasis of the gradient's covariance (Vyas et al., 2024, arXiv:2409.11321).

    Adam rescales each element by itself, which is slow when a layer's inputs are correlated. SOAP
    first rotates them to be uncorrelated. This is its one-sided form. For each weight matrix, with
    gradient G of shape (inputs, outputs):

        L ← β₂ L + G Gᵀ                 (inputs, inputs)
        Q = the eigenvectors of L
        direction = Q · adam(Qᵀ G)

    Q is slow to compute, and changes less as L accumulates. So it is recomputed at every update at
    first, and then at an interval that grows by 1 every 20 updates, up to `max_interval`.

    Any other parameter has Q = I, and so gets Adam's update. So does a matrix with over `max_rows`
    rows, because the time to compute Q grows as the cube of that number.
    """

    def __init__(
        self,
        parameters: Iterable[Tensor],
        lr: float = 1e-3,
        *,
        betas: tuple[float, float] = (0.0, 0.99),
        clip_steps: bool = True,
        max_interval: int = 30,
        max_rows: int = 128,
        **adam_kwargs: Any,
    ) -> None:
        super().__init__(parameters, lr, betas=betas, clip_steps=clip_steps, **adam_kwargs)
        if max_interval < 1:
            raise ValueError(f"max_interval must be at least 1, but is {max_interval}")
        self.max_interval = max_interval
        self.matrix_layout, start = [], 0  # the slice of θ and the shape of each weight matrix
        for p in dict.fromkeys(self.parameters):
            if p.ndim == 2 and len(p) <= max_rows:
                self.matrix_layout.append((slice(start, start + p.size), p.shape))
            start += p.size
        self.state = (*self.state, [0.0] * len(self.matrix_layout), [])

    def direction(self, g: Array) -> tuple[Array, tuple[Operand, ...]]:
        t, m, v, Ls, Qs = self.state
        Gs = [g[part].reshape(shape) for part, shape in self.matrix_layout]
        Ls = [self.betas[1] * L + G @ G.T for L, G in zip(Ls, Gs, strict=True)]
        if t % min(1 + t // 20, self.max_interval) == 0:
            old_Qs, Qs = Qs, [np.linalg.eigh(L).eigenvectors for L in Ls]
            if t:  # the momentum m is a vector in the old basis
                m = self._rotate(m, [Q.T @ old_Q for Q, old_Q in zip(Qs, old_Qs, strict=True)])
        update, adam_state = self._compute_adam_update(self._rotate(g, [Q.T for Q in Qs]), t, m, v)
        return self._rotate(update, Qs), (*adam_state, Ls, Qs)

    def _rotate(self, vector: Array, rotations: list[Array]) -> Array:
        """Return a copy of `vector` in which each weight matrix X is replaced by rotation @ X."""
        result = vector.copy()
        for (part, shape), rotation in zip(self.matrix_layout, rotations, strict=True):
            result[part] = (rotation @ vector[part].reshape(shape)).ravel()
        return result


def flatten(arrays: Iterable[Array]) -> Array:
    """Concatenate all the elements of `arrays` into one vector."""
    return np.concatenate(list(arrays), axis=None)


def unflatten(vector: Array, like: Iterable[Operand]) -> list[Array]:
    """Split `vector` into arrays with the shapes of those in `like`."""
    arrays, start = [], 0
    for x in like:
        end = start + x.size
        arrays.append(vector[start:end].reshape(x.shape))
        start = end
    check_shape("vector", vector.shape, (start,))
    return arrays


def _flatten_pairs(
    parameters: list[Tensor], gradients: Sequence[Array]
) -> tuple[list[Tensor], Array, Array]:
    """Return the distinct parameters, and θ and g as vectors. A repeated parameter counts once."""
    shapes = [getattr(g, "shape", type(g)) for g in gradients]
    check_shape("gradients", shapes, [p.shape for p in parameters])
    gradient_of = dict(zip(parameters, gradients, strict=True))
    theta = flatten([p.data for p in gradient_of])
    g = np.concatenate([*gradient_of.values()], axis=None, dtype=theta.dtype)
    return list(gradient_of), theta, g


def _clip_by_norm(g: Array, max_norm: float | None) -> tuple[Array, float]:
    """Return g · min(1, max_norm / ‖g‖), and ‖g‖."""
    norm = math.sqrt(g.dot(g))
    if not math.isfinite(norm):
        raise FloatingPointError(f"the gradient's norm is {norm}, so no update was applied")
    return g * (max_norm / norm) if max_norm is not None and norm > max_norm else g, norm


def _assign_parameters(parameters: list[Tensor], theta: Array) -> None:
    if not np.isfinite(theta).all():
        raise FloatingPointError("the parameters would overflow, so no update was applied")
    for p, data in zip(parameters, unflatten(theta, parameters), strict=True):
        p.data = data


def _check_arguments(parameters: list[Tensor], lr: float, max_norm: float | None) -> None:
    if not parameters or not all(isinstance(p, Tensor) and not p.operation for p in parameters):
        raise ValueError("parameters must be a list of one or more leaf Tensors")
    if not 0 <= lr < math.inf:
        raise ValueError(f"lr must be finite and non-negative, but is {lr}")
    if max_norm is not None and not max_norm > 0:
        raise ValueError(f"max_norm must be positive, but is {max_norm}")
