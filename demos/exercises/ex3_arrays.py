"""Exercise 3: broadcasting and the matrix product. Read section 4 of the tutorial first."""

import numpy as np
from ex1_node import Node


def unbroadcast(g, shape):
    """Return the array g summed down to `shape`, the shape of an input that NumPy broadcast.

    *Broadcasting* is how NumPy combines arrays of different shapes. It uses one element several
    times, and each use adds a term to that element's gradient. NumPy broadcasts in two ways, and
    one input may need both. Undo the first, and then the second.

        it prepends new axes                (3,) → (2, 3)
        it expands an axis of size 1        (2, 1) → (2, 3)
    """
    if g.shape == shape:
        return g
    raise NotImplementedError


def matmul(A, B):
    """Return the Node out = A @ B, where the Node A has shape (N, n) and the Node B has (n, m).

    The upstream gradient g has the shape of out, (N, m). The VJP for A returns g Bᵀ, and the VJP
    for B returns Aᵀ g.
    """
    raise NotImplementedError


def total(x, axis=None, keepdims=False):
    """Return the Node for np.sum(x, axis, keepdims=keepdims). This is given.

    NumPy and PyTorch call this function `sum`. Its VJP gives each element of x the upstream
    gradient of the sum that the element is part of.
    """
    keepdims_shape = x.value.sum(axis, keepdims=True).shape
    out = x.value.sum(axis, keepdims=keepdims)
    return Node(out, [(x, lambda g: g.reshape(keepdims_shape) * np.ones(x.value.shape))])
