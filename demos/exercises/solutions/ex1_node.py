"""Nodes and vector-Jacobian products (VJPs)."""

import itertools

import numpy as np

_sequence_counter = itertools.count()


class Node:
    """An array in a computation graph. Each of its parents has the VJP g ↦ g · ∂out/∂parent."""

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
    return x if isinstance(x, Node) else Node(x)


def add(a, b):
    return Node(a.value + b.value, [(a, lambda g: g), (b, lambda g: g)])


def exp(x):
    out = np.exp(x.value)
    return Node(out, [(x, lambda g: g * out)])


def subtract(a, b):
    return Node(a.value - b.value, [(a, lambda g: g), (b, lambda g: -g)])


def multiply(a, b):
    return Node(a.value * b.value, [(a, lambda g: g * b.value), (b, lambda g: g * a.value)])


def divide(a, b):
    out = a.value / b.value
    return Node(out, [(a, lambda g: g / b.value), (b, lambda g: -g * out / b.value)])


def log(x):
    return Node(np.log(x.value), [(x, lambda g: g / x.value)])


def tanh(x):
    out = np.tanh(x.value)
    return Node(out, [(x, lambda g: g * (1 - out**2))])
