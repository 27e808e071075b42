"""Exercise 1: nodes and vector-Jacobian products. Read section 2 of the tutorial first.

To differentiate a result y, we need to know how it was computed. So each operation returns a Node,
which holds its value and its *parents*: the nodes that it was computed from. Together the nodes
form the *computation graph*. A node with no parents, such as an input, is called a *leaf*.

Consider one operation, whose output is `out`. The gradient of the final result y with respect to
that output is called the *upstream gradient*, and we write it g = ∂y/∂out. Each parent x comes with
a function that takes g and returns g · ∂out/∂x, as the chain rule says. That function is called a
*vector-Jacobian product* (VJP): g is the vector, and the derivative ∂out/∂x is the Jacobian.

Every operation here is *elementwise*: it treats each element of an array separately. So g and the
result of the VJP have the same shape. Inside a VJP, compute with NumPy arrays such as `a.value`,
and not with Nodes.
"""

import itertools

import numpy as np

_sequence_counter = itertools.count()


class Node:
    """An array in a computation graph, which records how it was computed. This class is given."""

    __array_ufunc__ = None  # so that `array * node` dispatches to __rmul__ below

    def __init__(self, value, parents=()):
        self.value = np.asarray(value, dtype=float)
        self.parents = parents  # a list of (parent, vjp) pairs, which is empty for a leaf
        # The node's sequence number. It counts the nodes in order of creation, so it is always
        # larger than the sequence number of each parent.
        self.born = next(_sequence_counter)

    def __add__(self, other):
        return add(self, as_node(other))

    def __sub__(self, other):
        return subtract(self, as_node(other))

    def __mul__(self, other):
        return multiply(self, as_node(other))

    def __truediv__(self, other):
        return divide(self, as_node(other))

    def __rsub__(self, other):
        return subtract(as_node(other), self)

    def __rtruediv__(self, other):
        return divide(as_node(other), self)

    def __neg__(self):
        return 0 - self

    __radd__, __rmul__ = __add__, __mul__


def as_node(x):
    """Return x if it is a Node, and otherwise a leaf that holds x. This is given."""
    return x if isinstance(x, Node) else Node(x)


def add(a, b):
    """Return the Node out = a + b. ∂out/∂a = 1 and ∂out/∂b = 1. This is given, as an example."""
    return Node(a.value + b.value, [(a, lambda g: g), (b, lambda g: g)])


def exp(x):
    """Return the Node out = exp x. ∂out/∂x = out. This is given, as a second example."""
    out = np.exp(x.value)
    return Node(out, [(x, lambda g: g * out)])


def subtract(a, b):
    """Return the Node out = a − b, with a VJP for a and a VJP for b."""
    raise NotImplementedError


def multiply(a, b):
    """Return the Node out = a · b."""
    raise NotImplementedError


def divide(a, b):
    """Return the Node out = a / b. The derivative of 1/b is −1/b²."""
    raise NotImplementedError


def log(x):
    """Return the Node out = log x, the natural logarithm."""
    raise NotImplementedError


def tanh(x):
    """Return the Node out = tanh x, whose derivative is 1 − out²."""
    raise NotImplementedError
