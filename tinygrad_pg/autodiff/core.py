"""Reverse-mode automatic differentiation: a node, a primitive, and the backward pass.

The forward pass computes a scalar y and records its computation graph, in which each node holds the
operation that produced it. The backward pass visits those nodes in reverse topological order, and
applies the chain rule at each one. Throughout, g is the upstream gradient: ∂y/∂out, for the node
`out` that is being visited.

    h = Node(4.0)
    y = h * h + h           two more nodes: multiply(h, h), and then add(that, h)
    run_backward(y)[h]      9, accumulated from 1 through add and 4 + 4 through multiply
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence, Set
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .checks import as_read_only, check_vjp_result, copy_constants
from .grad_mode import grad_enabled, set_grad_enabled

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = Any  # a node, or a constant: anything that NumPy reads as numbers
VJP: TypeAlias = Callable[..., Operand]

_sequence_counter = itertools.count()


class Node:
    """An array in a computation graph. Its subclass `Tensor` adds NumPy's other operators.

    `Node(data)` creates a leaf, such as a parameter. Only `Primitive` passes the other arguments.
    """

    def __init__(
        self,
        data: Operand,
        *,
        operation: Primitive | None = None,
        inputs: Sequence[Operand] = (),
        saved_inputs: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> None:
        # A leaf copies its data, because the caller may overwrite that array later.
        self._data: Array = as_read_only(data if operation else np.array(data))
        self.operation = operation  # PyTorch's grad_fn
        self.inputs = inputs  # the operation's arguments; the nodes among them are the parents
        self.saved_inputs = saved_inputs  # their values, as in PyTorch's ctx.save_for_backward
        self.kwargs = kwargs or {}  # such as axis
        self.sequence_number = next(_sequence_counter)

    def __add__(self, other: Operand) -> Operand:
        return add(self, other)

    def __mul__(self, other: Operand) -> Operand:
        return multiply(self, other)


class Primitive:
    """A differentiable operation: a NumPy function, and one vector-Jacobian product per argument.

    With out = forward(a, b), the vector-Jacobian product (VJP) for a is vjp(g, out, a, b). It
    returns g · ∂out/∂a, the part of ∂y/∂a that flows through this operation, without building the
    Jacobian ∂out/∂a. If a was broadcast, the backward pass sums that result down to a's shape.
    A VJP also receives the keyword arguments. An argument that is not differentiable has None.
    """

    def __init__(self, name: str, forward: Callable[..., Any], *vjps: VJP | None) -> None:
        self.name, self.forward = name, forward
        self.vjps = {index: vjp for index, vjp in enumerate(vjps) if vjp is not None}

    def __call__(self, *inputs: Operand, **kwargs: Any) -> Operand:
        """Run the forward function, and record the result as a new node of the graph."""
        values, node_class = list(inputs), None
        for index, x in enumerate(inputs):
            if isinstance(x, Node):
                values[index], node_class = x._data, type(x)
        if node_class is None or not grad_enabled.get():  # only constants, or under no_grad()
            return self.forward(*values, **kwargs)

        copy_constants(self, inputs, values, kwargs)  # modifies values and kwargs
        out = self.forward(*values, **kwargs)
        return node_class(out, operation=self, inputs=inputs, saved_inputs=values, kwargs=kwargs)

    def __repr__(self) -> str:
        return f"primitive({self.name!r})"


# Each has its VJP for a, and then its VJP for b. operators.py and functions.py define the others.
add = Primitive("add", np.add, lambda g, out, a, b: g, lambda g, out, a, b: g)
multiply = Primitive(
    "multiply", np.multiply, lambda g, out, a, b: g * b, lambda g, out, a, b: g * a
)


def run_backward(
    y: Node,
    retain_grad: Set[Node] = frozenset(),
    create_graph: bool = False,
    hook: Callable[..., None] | None = None,
) -> dict[Any, Operand]:
    """Return ∂y/∂x for each leaf x that the scalar y depends on, and each node in `retain_grad`.

    ∂y/∂x = Σ g · ∂out/∂x, with one term for each use of x. Reverse topological order visits every
    consumer of x before x, so its gradient is fully accumulated before it is propagated.

    With `create_graph`, the backward pass records a graph too, which gives higher derivatives.
    `hook` is called after each VJP with its results, and is how `explain` observes the pass.
    """
    gradients: dict[Any, Operand] = {y: np.ones(y._data.shape, y._data.dtype)}  # ∂y/∂y = 1
    with set_grad_enabled(create_graph):
        for node in reversed(sort_topologically(y)):
            # g is complete now. Popping it frees its memory once it has been propagated.
            g = as_read_only(gradients[node] if node in retain_grad else gradients.pop(node))
            vjp_args = get_vjp_args(node, create_graph)
            for index, parent in enumerate(node.inputs):
                if not isinstance(parent, Node):
                    continue
                broadcast_grad = node.operation.vjps[index](g, *vjp_args, **node.kwargs)  # the VJP
                broadcast_grad = check_vjp_result(broadcast_grad, node, index)
                parent_grad = unbroadcast(broadcast_grad, parent._data.shape)
                if parent in gradients:  # gradient accumulation
                    gradients[parent] = gradients[parent] + parent_grad
                else:
                    gradients[parent] = parent_grad
                if hook:
                    hook(node, index, g, broadcast_grad, parent_grad, gradients[parent])
    return gradients


def sort_topologically(y: Node) -> list[Any]:
    """Return the non-leaf nodes of y's graph in topological order: each after all of its parents.

    A node is created after its parents, so the order of creation is such an order.
    """
    visited, stack = set(), [y]
    while stack:
        node = stack.pop()
        if isinstance(node, Node) and node.operation and node not in visited:
            visited.add(node)
            stack += node.inputs
    return sorted(visited, key=lambda node: node.sequence_number)


def unbroadcast(g: Operand, shape: tuple[int, ...]) -> Operand:
    """Sum g down to `shape`. Broadcasting reuses elements, and each use adds a term."""
    if g.shape == shape:
        return g
    if g.ndim > len(shape):  # the axes that broadcasting prepended
        g = g.sum(axis=tuple(range(g.ndim - len(shape))))
    expanded_axes = tuple(axis for axis, size in enumerate(shape) if size != g.shape[axis])
    return g.sum(axis=expanded_axes, keepdims=True) if expanded_axes else g


def get_vjp_args(node: Node, create_graph: bool) -> list[Operand]:
    """Return a VJP's (out, a, b, …): as arrays, or as nodes so that the VJP records a graph."""
    if not create_graph:
        return [node._data, *node.saved_inputs]
    vjp_args = [node]
    for x, saved in zip(node.inputs, node.saved_inputs, strict=True):
        if not isinstance(x, Node):
            vjp_args.append(saved)
        else:  # an optimizer may have assigned a new array to a leaf since the forward pass
            vjp_args.append(x if x._data is saved else _saved_leaf_value(x, saved))
    return vjp_args


# The value that leaf x had in the forward pass, as a node whose gradient flows to x.
_saved_leaf_value = Primitive(
    "saved_value", lambda x, saved: saved, lambda g, out, x, saved: g, None
)
