"""Copies and checks that prevent a wrong gradient, or turn it into an exception.

Nothing here is part of the mathematics.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy
from functools import wraps
from typing import TYPE_CHECKING, Any

import numpy as np

FLOAT_DTYPES = {np.dtype(np.float32), np.dtype(np.float64)}
_IMMUTABLE_TYPES = (int, float, type(None), slice, type(...), np.generic, str)


class TensorChecksMixin:
    """The special methods that raise TypeError where a Tensor would otherwise lose its graph."""

    operation: Any
    inputs: Any
    _data: Any

    __array_priority__ = 100  # so that `ndarray * Tensor` dispatches to Tensor.__rmul__

    def _reject_conversion(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(
            "NumPy and math functions cannot record a graph, so they do not accept a Tensor. Call "
            "the tinygrad_pg function (tg.exp, tg.where, tg.stack, a @ b, x.sum()), or get the "
            "values with tg.detach(x) or x.item()"
        )

    if not TYPE_CHECKING:  # otherwise mypy would treat a Tensor as array-like
        __array__ = __array_function__ = __float__ = _reject_conversion

    def _check_in_place(self, other: Any) -> Any:
        # A parameter update is a constant, or depends on the parameter. A term that is added to a
        # running total is neither.
        is_constant = not isinstance(other, TensorChecksMixin)
        if self.operation is None and (is_constant or _depends_on(other, self)):
            raise TypeError(
                "an in-place operator such as p -= update cannot modify a leaf Tensor. To update a "
                "parameter, write p.data = p.data - update with ndarrays. To create a new node, "
                "write x = x - update"
            )
        return NotImplemented  # so that Python evaluates x += y as x = x + y

    __iadd__ = __isub__ = __imul__ = __itruediv__ = _check_in_place

    def __reduce__(self) -> tuple[Any, ...]:
        if self.operation is not None:
            raise TypeError(
                f"only a leaf Tensor can be copied or pickled. This one is an output of "
                f"{self.operation.name}, and a copy would lose its graph"
            )
        return type(self), (self._data,)


def _depends_on(y: TensorChecksMixin, x: TensorChecksMixin) -> bool:
    """Return whether x is y or an ancestor of y."""
    visited, stack = {y}, [y]
    while stack and x not in visited:
        parents = {p for p in stack.pop().inputs if isinstance(p, TensorChecksMixin)} - visited
        visited |= parents
        stack += parents
    return x in visited


def copy_result(f: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap f to return a copy, because a user's function may reuse one buffer for every call."""

    @wraps(f)
    def call_and_copy(*args: Any, **kwargs: Any) -> Any:
        result = f(*args, **kwargs)
        return result.copy() if isinstance(result, np.ndarray) else result

    return call_and_copy


def as_read_only(x: Any) -> Any:
    """Return x as a read-only float array, because several nodes may share it."""
    if isinstance(x, TensorChecksMixin):  # a gradient under create_graph, read-only already
        return x
    array: Any = np.asarray(x)
    if array.dtype not in FLOAT_DTYPES:
        if array.dtype.kind not in "biuf":
            raise TypeError(f"a Tensor holds real numbers, but the data has dtype {array.dtype}")
        array = array.astype(np.float64)
    array.setflags(False)  # write=False
    return array


def copy_constants(
    primitive: Any, inputs: Sequence[Any], values: list[Any], kwargs: dict[str, Any]
) -> None:
    """Replace the constants in `values` and `kwargs` by copies, and check that each node has a VJP.

    The caller may overwrite its own arrays before the backward pass reads them.
    """
    for index, value in enumerate(values):
        if value is not inputs[index]:  # the data of a node
            if index not in primitive.vjps:
                raise TypeError(
                    f"{primitive.name} has no VJP for argument {index}, so that argument cannot be "
                    "a Tensor. Pass tg.detach(x)"
                )
        elif not isinstance(value, _IMMUTABLE_TYPES):
            values[index] = np.array(value)
            values[index].setflags(False)
    for name in kwargs:
        kwargs[name] = _copy_kwarg(kwargs[name])


def _copy_kwarg(value: Any) -> Any:
    if isinstance(value, _IMMUTABLE_TYPES):
        return value
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, tuple):
        return tuple(map(_copy_kwarg, value))
    if isinstance(value, TensorChecksMixin):
        raise TypeError("an index or a keyword argument has no VJP, so it cannot be a Tensor")
    return deepcopy(value)


def check_vjp_result(result: Any, node: Any, index: int) -> Any:
    """Return a VJP's result in the dtype of argument `index`, which must broadcast to its shape."""
    x = node.saved_inputs[index]
    if not hasattr(result, "shape"):
        result = np.asarray(result)
    if result.shape != x.shape:
        sizes = zip(x.shape[::-1], result.shape[::-1], strict=False)
        if result.ndim < x.ndim or any(expected not in (1, actual) for expected, actual in sizes):
            raise ValueError(
                f"the VJP for argument {index} of {node.operation.name} returned shape "
                f"{result.shape}, but that argument has shape {x.shape}"
            )
    if result.dtype != x.dtype:
        if result.dtype.kind not in "biuf":
            raise TypeError(
                f"the VJP for argument {index} of {node.operation.name} must return real numbers, "
                f"but returned {result!r}"
            )
        result = result.astype(x.dtype)
    return result


def check_scalar(y: Any) -> None:
    if not isinstance(y, TensorChecksMixin):
        raise TypeError(
            f"y is a constant of type {type(y).__name__}, so it has no gradient. It was computed "
            "under no_grad(), from detached values, or without any Tensor"
        )
    if y._data.size != 1:
        raise ValueError(f"y must be a scalar, but has shape {y._data.shape}. Use y.sum()")
