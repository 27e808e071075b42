"""`grad`: gradients as return values, like torch.autograd.grad."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from .checks import check_scalar
from .core import run_backward
from .tensor import Tensor


def grad(y: Tensor, xs: Iterable[Tensor], create_graph: bool = False) -> list[Any]:
    """Return ∂y/∂x for each x in xs, as a new ndarray with x's shape and dtype.

    y is a scalar. Each x is an intermediate node of y's graph, or a leaf. A leaf that y does not
    depend on gets zeros. With `create_graph` the gradients are Tensors, which can be differentiated
    again.
    """
    check_scalar(y)
    xs = _validate_xs(xs)
    all_gradients = run_backward(y, retain_grad=set(xs), create_graph=create_graph)

    gradients = [all_gradients[x] if x in all_gradients else _get_unused_grad(x) for x in xs]
    if create_graph:
        return [g if isinstance(g, Tensor) else Tensor(g) for g in gradients]
    return [np.array(g) for g in gradients]  # copies, because two nodes may share one array


def _validate_xs(xs: Iterable[Tensor]) -> list[Tensor]:
    if isinstance(xs, Tensor):
        raise TypeError("grad: xs must be a list of Tensors, not one Tensor. Write grad(y, [x])")
    xs = list(xs)
    for index, x in enumerate(xs):
        if not isinstance(x, Tensor):
            raise TypeError(
                f"grad: xs[{index}] is a constant of type {type(x).__name__}. Wrap it in tg.Tensor "
                "before computing y"
            )
    return xs


def _get_unused_grad(x: Tensor) -> Any:
    """Return zeros for a leaf outside y's graph. For any other node, zeros would hide a mistake."""
    if x.operation is not None:
        raise ValueError(
            f"grad: xs contains an output of {x.operation.name} that is not in the graph of y. "
            "W[0, 0] and W.T are new nodes: pass W itself and index the result, as in "
            "grad(y, [W])[0][0, 0]"
        )
    return np.zeros(x.shape, x.dtype)
