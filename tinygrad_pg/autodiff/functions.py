"""The differentiable functions that are not operators or methods, each with its VJPs."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from . import kernels
from .core import Array, Node, Operand, Primitive
from .operators import Axis, detach, expand_dims, reshape, where

# Smooth elementwise functions. Where the derivative is a function of `out`, the VJP reuses it.

exp = Primitive("exp", np.exp, lambda g, out, x: g * out)
sqrt = Primitive("sqrt", np.sqrt, lambda g, out, x: g / (2 * out))
sin = Primitive("sin", np.sin, lambda g, out, x: g * cos(x))
cos: Primitive = Primitive("cos", np.cos, lambda g, out, x: -g * sin(x))
tanh = Primitive("tanh", np.tanh, lambda g, out, x: g * (1 - out**2))
# logaddexp(0, x) is log(1 + eˣ), without the overflow of eˣ.
softplus = Primitive("softplus", lambda x: np.logaddexp(0, x), lambda g, out, x: g * sigmoid(x))
sigmoid: Primitive = Primitive(
    "sigmoid",
    lambda x: np.exp(-np.logaddexp(0, np.negative(x))),
    lambda g, out, x: g * out * (1 - out),
)

# Piecewise linear functions. They select g with `where`, because 0 times an infinite g is NaN.

relu = Primitive("relu", lambda x: np.maximum(x, 0), lambda g, out, x: where(x <= 0, 0, g))
maximum = Primitive(
    "maximum",
    np.maximum,
    lambda g, out, a, b: where(a < b, 0, where(a == b, g / 2, g)),
    lambda g, out, a, b: where(b < a, 0, where(a == b, g / 2, g)),
)
minimum = Primitive(
    "minimum",
    np.minimum,
    lambda g, out, a, b: where(a > b, 0, where(a == b, g / 2, g)),
    lambda g, out, a, b: where(b > a, 0, where(a == b, g / 2, g)),
)
_clip = Primitive(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),  # np.clip has more overhead
    lambda g, out, x, low, high: where((low <= x) & (x <= high), g, 0),
    lambda g, out, x, low, high: where((x < low) & (low <= high), g, 0),
    lambda g, out, x, low, high: where((high < x) | (high < low), g, 0),
)


def clip(x: Operand, low: Operand = None, high: Operand = None) -> Operand:
    """Return min(max(x, low), high). None means unbounded. At a bound, the gradient goes to x."""
    return _clip(x, -np.inf if low is None else low, np.inf if high is None else high)


# A linear layer as one node: x @ W + b, for inputs x (N, n), weights W (n, m) and biases b (m,).
affine = Primitive(
    "affine",
    kernels.compute_affine,
    lambda g, out, x, W, b: g @ W.T,
    lambda g, out, x, W, b: x.T @ g,
    lambda g, out, x, W, b: g.sum(axis=0),
)


# The softmax family. Each subtracts the maximum first, so that exp cannot overflow.


def _compute_log_softmax(x: Array, axis: Axis) -> Any:
    z = x - x.max(axis, keepdims=True, initial=-np.inf)
    return z - np.log(np.exp(z).sum(axis, keepdims=True)) if z.size else z


def _compute_logsumexp(x: Array, axis: Axis) -> Any:
    shift = np.max(x, axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(shift), shift, 0)
    with np.errstate(divide="ignore"):  # the log of an empty sum is −inf, which is correct
        return shift + np.log(np.sum(np.exp(x - shift), axis, keepdims=True))


_log_softmax = Primitive(
    "log_softmax",
    _compute_log_softmax,
    lambda g, out, x, axis: g - exp(out) * g.sum(axis, keepdims=True),
)
_logsumexp = Primitive(
    "logsumexp", _compute_logsumexp, lambda g, out, x, axis: g * softmax(x, axis)
)


def log_softmax(x: Operand, axis: Axis = -1) -> Operand:
    """Return xᵢ − log Σⱼ exp xⱼ, along `axis`."""
    return _log_softmax(as_floats(x), axis=axis)


def softmax(x: Operand, axis: Axis = -1) -> Operand:
    """Return exp xᵢ / Σⱼ exp xⱼ, along `axis`."""
    return exp(log_softmax(x, axis))


def logsumexp(x: Operand, axis: Axis = -1, keepdims: bool = False) -> Operand:
    """Return log Σⱼ exp xⱼ, along `axis`."""
    out = _logsumexp(as_floats(x), axis=axis)
    return out if keepdims else out.squeeze(axis)


def as_floats(x: Operand) -> Operand:
    """Return a Tensor unchanged, and anything else as a float ndarray."""
    if isinstance(x, Node):
        return x
    x = np.asarray(x)
    return x if x.dtype.kind == "f" else x.astype(np.float64, casting="same_kind")


# Concatenation.


def slice_axis(x: Operand, axis: int, start: int = 0, stop: int | None = None) -> Operand:
    """Return x[start:stop] along `axis`."""
    return x[(slice(None),) * (axis % x.ndim) + (slice(start, stop),)]


_concatenate_pair = Primitive(
    "concatenate",
    lambda a, b, axis: np.concatenate([a, b], axis),
    lambda g, out, a, b, axis: slice_axis(g, axis, stop=a.shape[axis]),
    lambda g, out, a, b, axis: slice_axis(g, axis, start=a.shape[axis]),
)


def concatenate(xs: Iterable[Operand], axis: int | None = 0) -> Operand:
    """Concatenate `xs` along an existing axis, or flattened if `axis` is None."""
    xs = list(xs)
    if not xs:
        raise ValueError("xs is empty: concatenate and stack require at least one array")
    if axis is None:
        return concatenate(reshape(x, shape=-1) for x in xs)
    if len(xs) == 1:
        return _concatenate_pair(xs[0], slice_axis(detach(xs[0]), axis, stop=0), axis=axis)
    # A primitive has a fixed number of arguments, so concatenate the halves recursively.
    halves = xs[: len(xs) // 2], xs[len(xs) // 2 :]
    return _concatenate_pair(
        *(h[0] if len(h) == 1 else concatenate(h, axis) for h in halves), axis=axis
    )


def stack(xs: Iterable[Operand], axis: int = 0) -> Operand:
    """Concatenate arrays of equal shape along a new axis."""
    return concatenate((expand_dims(x, axis) for x in xs), axis)
