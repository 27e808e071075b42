"""Exercise 2: the backward pass. Read section 3 of the tutorial first.

The *backward pass* starts at the result y, and applies VJPs until it has the gradient of y with
respect to every node. The gradient for a node x is a sum, with one term for each use of x:

    ∂y/∂x = Σ vjp(∂y/∂out), over each node `out` that has (x, vjp) among its parents

Adding up these terms is called *gradient accumulation*. A node's gradient must be fully accumulated
before its own VJPs are applied to it. So the backward pass visits each node before any of its
parents, and such an order is called a *reverse topological order*.
"""

import numpy as np
from ex3_arrays import unbroadcast


def nodes_behind(y):
    """Return a list of y and its *ancestors*, which are its parents, their parents and so on.

    Each node appears once, in any order. Keep a set of the nodes that you have visited, and a
    *stack*: a list of the nodes whose parents you have yet to read. Both start with y. Until the
    stack is empty, pop a node from it, and add each unvisited parent to both. Remember that
    `node.parents` is a list of (parent, vjp) pairs.
    """
    raise NotImplementedError


def apply_vjps(node, g):
    """Apply the node's VJPs to g = ∂y/∂node, and return a list of (parent, parent_grad) pairs.

    This is given. Each parent_grad is one term of ∂y/∂parent. `unbroadcast` has no effect until
    there are arrays of different shapes, in exercise 3.
    """
    return [(parent, unbroadcast(vjp(g), parent.value.shape)) for parent, vjp in node.parents]


def backward(y):
    """Return a dict that maps y and each ancestor x to ∂y/∂x, an array with the shape of x.

    y is a *scalar*: it holds a single number. Start from ∂y/∂y = 1, which is
    `np.ones(y.value.shape)`. Visit each node once, in reverse topological order. Call `apply_vjps`
    on it, and accumulate each result into the gradient of that parent.

    `node.born` is the node's *sequence number*, which is larger for a node that was created later.
    So `sorted(nodes, key=lambda node: node.born)` puts each node after all of its parents.
    """
    raise NotImplementedError


def grad(y, xs):
    """Return [∂y/∂x for each x in xs], with zeros where y does not depend on x. This is given."""
    gradients = backward(y)
    return [gradients.get(x, np.zeros(x.value.shape)) for x in xs]
