"""The primitives behind a Tensor's operators and methods, each with its VJPs.

A VJP receives the upstream gradient g = ∂y/∂out, and returns g · ∂out/∂x for one argument x. VJPs
use only the library's own operations. On ndarrays they compute the first derivative, and on Tensors
they also record a graph, which gives the second.
"""

import math
from typing import TypeAlias

import numpy as np

from . import kernels
from .core import Array, Node, Operand, Primitive

Axis: TypeAlias = int | tuple[int, ...] | None


def detach(x: Operand) -> Array:
    """Return x's values as an ndarray. It is a constant, so no gradient flows through it."""
    return x._data if isinstance(x, Node) else np.asarray(x)


# Elementwise operations. `add` and `multiply` are in core.py.

subtract = Primitive("subtract", np.subtract, lambda g, out, a, b: g, lambda g, out, a, b: -g)
divide = Primitive(
    "divide", np.divide, lambda g, out, a, b: g / b, lambda g, out, a, b: -g * out / b
)
negative = Primitive("negative", np.negative, lambda g, out, x: -g)
log = Primitive("log", np.log, lambda g, out, x: g / x)
absolute = Primitive("abs", np.abs, lambda g, out, x: g * np.sign(detach(x)))
where: Primitive = Primitive(
    "where",
    np.where,
    None,  # the condition is not differentiable
    lambda g, out, condition, a, b: where(condition, g, 0),
    lambda g, out, condition, a, b: where(condition, 0, g),
)

# The product of two matrices, A (m, k) and B (k, n). `matmul` below handles the other shapes.
_matrix_matmul = Primitive(
    "matmul", np.matmul, lambda g, out, A, B: g @ B.T, lambda g, out, A, B: A.T @ g
)


# Sums. Each element that went into a sum receives that sum's g.

_sum = Primitive("sum", np.add.reduce, lambda g, out, x, axis, keepdims: g * ones_like(x))
_sum_dropping_axes = Primitive(
    "sum", np.add.reduce, lambda g, out, x, axis: expand_dims(g, axis) * ones_like(x)
)


def reduce_sum(x: Operand, axis: Axis, keepdims: bool) -> Operand:
    if keepdims or axis is None or x.ndim == 0:
        return _sum(x, axis=axis, keepdims=keepdims)
    return _sum_dropping_axes(x, axis=axis)


# Reshaping and indexing. Each VJP moves g back to the positions that the values came from.

reshape = Primitive(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape),
    lambda g, out, x, shape: g.reshape(x.shape),
)
transpose = Primitive(
    "transpose", np.transpose, lambda g, out, x, axes: g.transpose(np.argsort(axes))
)
gather = Primitive(
    "index",
    lambda x, index: x[index],
    lambda g, out, x, index: scatter_add(g, shape=x.shape, index=index),
)
scatter_add: Primitive = Primitive(
    "scatter_add", kernels.scatter_add, lambda g, out, x, shape, index: g[index]
)
# The backward pass casts every gradient to its node's dtype, so this VJP is the identity.
cast = Primitive("astype", lambda x, dtype: x.astype(dtype), lambda g, out, x, dtype: g)


# Maximum and minimum. The reduced axes keep size 1, so that `out` broadcasts against x.


def _split_among_ties(g: Operand, out: Operand, x: Operand, axis: Axis) -> Operand:
    """Divide g equally among the elements of x that equal the maximum, or the minimum."""
    return g * (x == out) / np.sum(x == out, axis, keepdims=True)


amax = Primitive("max", lambda x, axis: x.max(axis, keepdims=True), _split_among_ties)
amin = Primitive("min", lambda x, axis: x.min(axis, keepdims=True), _split_among_ties)


# Powers.

_constant_power = Primitive("power", np.power, lambda g, out, x, n: g * n * x ** (n - 1))
# The VJPs are g b a^(b−1) and g out log a. At a = 0 they can give 0 · inf where the derivative
# is 0, so a is replaced by 1 there.
_general_power = Primitive(
    "power",
    np.power,
    lambda g, out, a, b: g * b * where((a == 0) & (b == 0), 1, a) ** (b - 1.0),
    lambda g, out, a, b: g * out * log(where(a == 0, ones_like(out), a)),
)


def power(a: Operand, b: Operand) -> Operand:
    return _constant_power(a, b) if isinstance(b, int | float) and b != 0 else _general_power(a, b)


# Matrix products of any shape, by (a.ndim, b.ndim). A and B are matrices, and u and v are vectors.

_MATMUL_BY_NDIM = {
    (2, 2): _matrix_matmul,
    (2, 1): Primitive(
        "matmul", np.matmul, lambda g, out, A, v: outer(g, v), lambda g, out, A, v: A.T @ g
    ),
    (1, 2): Primitive(
        "matmul", np.matmul, lambda g, out, u, B: g @ B.T, lambda g, out, u, B: outer(u, g)
    ),
    (1, 1): Primitive("matmul", np.matmul, lambda g, out, u, v: g * v, lambda g, out, u, v: g * u),
}
# Batches of matrices. mT transposes the last two axes.
_batched_matmul = Primitive(
    "matmul", np.matmul, lambda g, out, A, B: g @ B.mT, lambda g, out, A, B: A.mT @ g
)


def matmul(a: Operand, b: Operand) -> Operand:
    """Return a @ b."""
    a = a if isinstance(a, Node) else np.asarray(a)
    b = b if isinstance(b, Node) else np.asarray(b)
    if a.ndim > 2 and b.ndim == 1:  # flatten the batch of matrices into one matrix
        out_shape = a.shape[:-1]
        return matmul(a.reshape(math.prod(out_shape), a.shape[-1]), b).reshape(out_shape)
    if a.ndim == 1 and b.ndim > 2:
        return matmul(b.mT, a)
    return _MATMUL_BY_NDIM.get((a.ndim, b.ndim), _batched_matmul)(a, b)


# Versions of NumPy's functions that also accept Tensors, for the VJPs above.


def ones_like(x: Operand) -> Array:
    return np.ones(x.shape, x.dtype)


def outer(u: Operand, v: Operand) -> Operand:
    return u[:, None] * v


def expand_dims(x: Operand, axis: int | tuple[int, ...]) -> Operand:
    return reshape(x, shape=np.expand_dims(detach(x), axis).shape)
