"""Broadcasting and the matrix product."""

import numpy as np
from ex1_node import Node


def unbroadcast(g, shape):
    """Sum g down to `shape`: over the prepended axes, and then over the expanded ones."""
    if g.shape == shape:
        return g
    while g.ndim > len(shape):
        g = g.sum(axis=0)
    for axis, size in enumerate(shape):
        if size == 1:
            g = g.sum(axis=axis, keepdims=True)
    return g


def matmul(A, B):
    return Node(A.value @ B.value, [(A, lambda g: g @ B.value.T), (B, lambda g: A.value.T @ g)])


def total(x, axis=None, keepdims=False):
    keepdims_shape = x.value.sum(axis, keepdims=True).shape
    out = x.value.sum(axis, keepdims=keepdims)
    return Node(out, [(x, lambda g: g.reshape(keepdims_shape) * np.ones(x.value.shape))])
