"""The backward pass."""

import numpy as np
from ex3_arrays import unbroadcast


def nodes_behind(y):
    """Return y and its ancestors, each once."""
    visited, stack = {y}, [y]
    while stack:
        for parent, _ in stack.pop().parents:
            if parent not in visited:
                visited.add(parent)
                stack.append(parent)
    return list(visited)


def apply_vjps(node, g):
    return [(parent, unbroadcast(vjp(g), parent.value.shape)) for parent, vjp in node.parents]


def backward(y):
    """Return ∂y/∂x for y and each of its ancestors x.

    `born` is the sequence number, so descending `born` is a reverse topological order. Each
    gradient is then fully accumulated before it is propagated.
    """
    gradients = {y: np.ones(y.value.shape)}
    for node in sorted(nodes_behind(y), key=lambda node: node.born, reverse=True):
        for parent, parent_grad in apply_vjps(node, gradients[node]):
            gradients[parent] = gradients.get(parent, 0) + parent_grad
    return gradients


def grad(y, xs):
    gradients = backward(y)
    return [gradients.get(x, np.zeros(x.value.shape)) for x in xs]
