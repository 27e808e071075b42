"""The Tensor: a node of the computation graph, with the interface of an ndarray.

Every Tensor is tracked, like PyTorch's with requires_grad=True. An ndarray or a number is a
constant, and an operation on constants alone is plain NumPy. The methods here only dispatch to a
primitive: the VJPs are in operators.py.
"""

# core.py cannot import this class, so a primitive returns Any. The methods here narrow it.
# mypy: disable-error-code="no-any-return"

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from . import operators as op
from .checks import FLOAT_DTYPES, TensorChecksMixin, as_read_only, check_scalar, copy_result
from .core import VJP, Array, Node, Operand, Primitive, add, multiply, run_backward
from .operators import Axis, detach


def primitive(name: str, forward: Callable[..., Any], *vjps: VJP | None) -> Callable[..., Tensor]:
    """Define an operation from a NumPy function and one vector-Jacobian product per argument.

    With out = forward(*args, **kwargs), VJP i is called as vjp(g, out, *args, **kwargs), where
    g = ∂y/∂out, and returns g · ∂out/∂args[i]. The backward pass undoes any broadcasting. Pass None
    for an argument that is not differentiable. Keyword arguments never are.
    """
    return Primitive(name, copy_result(forward), *(vjp and copy_result(vjp) for vjp in vjps))


class Tensor(Node, TensorChecksMixin):
    """An array that records the operations applied to it, so that they can be differentiated.

    `Tensor(data)` copies the data, as float64 unless it is float32, and creates a leaf.
    """

    grad: Array | None = None

    @property
    def data(self) -> Array:
        """The values, read-only because graphs share them. Assign with `p.data = p.data - step`."""
        return self._data

    @data.setter
    def data(self, value: Operand) -> None:
        if self.operation is not None:
            raise ValueError(
                f"only a leaf's data can be set, but this is an output of {self.operation.name}"
            )
        array = np.array(value, dtype=self._data.dtype)
        if array.shape != self._data.shape:
            raise ValueError(f"data has shape {array.shape}, but the Tensor has shape {self.shape}")
        self._data = as_read_only(array)

    def backward(self) -> None:
        """Accumulate ∂self/∂leaf into `.grad` of every leaf that this scalar depends on."""
        check_scalar(self)
        for x, g in run_backward(self).items():
            x.grad = np.array(g if x.grad is None else x.grad + g)

    # An ndarray's attributes and conversions.

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def size(self) -> int:
        return self._data.size

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._data.dtype

    def item(self) -> float:
        return float(self._data.item())

    def __len__(self) -> int:
        return len(self._data)

    def __bool__(self) -> bool:
        return bool(self._data)

    def __repr__(self) -> str:
        return f"Tensor({np.array2string(self._data, separator=', ', prefix='Tensor(')})"

    # Arithmetic. `self + other` and `self * other` come from Node.

    def __radd__(self, other: Operand) -> Tensor:
        return add(other, self)

    def __sub__(self, other: Operand) -> Tensor:
        return op.subtract(self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return op.subtract(other, self)

    def __rmul__(self, other: Operand) -> Tensor:
        return multiply(other, self)

    def __truediv__(self, other: Operand) -> Tensor:
        return op.divide(self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return op.divide(other, self)

    def __pow__(self, other: Operand) -> Tensor:
        return op.power(self, other)

    def __rpow__(self, other: Operand) -> Tensor:
        return op.power(other, self)

    def __matmul__(self, other: Operand) -> Tensor:
        return op.matmul(self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return op.matmul(other, self)

    def __neg__(self) -> Tensor:
        return op.negative(self)

    def __abs__(self) -> Tensor:
        return op.absolute(self)

    # Comparisons have no gradient, so they return boolean ndarrays.

    def __lt__(self, other: Operand) -> Array:
        return self._data < detach(other)

    def __le__(self, other: Operand) -> Array:
        return self._data <= detach(other)

    def __gt__(self, other: Operand) -> Array:
        return self._data > detach(other)

    def __ge__(self, other: Operand) -> Array:
        return self._data >= detach(other)

    def __eq__(self, other: Operand) -> Any:
        return self._data == detach(other)

    def __ne__(self, other: Operand) -> Any:
        return self._data != detach(other)

    __hash__ = object.__hash__  # == is elementwise, so dicts and sets use identity

    # Reductions.

    def sum(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        return op.reduce_sum(self, axis, keepdims)

    def mean(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        total = self.sum(axis, keepdims)
        count = self.size // max(total.size, 1)  # elements per sum; total may be empty
        return op.divide(total, count)

    def var(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """Return Σ (x − mean)² / N, as in NumPy. PyTorch divides by N − 1."""
        return ((self - self.mean(axis, keepdims=True)) ** 2).mean(axis, keepdims)

    def std(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        """Return √var. At var = 0 it is not differentiable, and the gradient is defined as 0."""
        var = self.var(axis, keepdims)
        return op.where(var == 0, 0, op.where(var == 0, 1, var) ** 0.5)

    def max(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        out = op.amax(self, axis=axis)
        return out if keepdims else out.squeeze(axis)

    def min(self, axis: Axis = None, keepdims: bool = False) -> Tensor:
        out = op.amin(self, axis=axis)
        return out if keepdims else out.squeeze(axis)

    # Indexing and reshaping. NumPy computes each new shape, so all of its argument forms work.

    def __getitem__(self, index: Any) -> Tensor:
        return op.gather(self, index=index)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[i] for i in range(len(self)))

    def reshape(self, *shape: Any) -> Tensor:
        return op.reshape(self, shape=self._data.reshape(*shape).shape)

    def squeeze(self, axis: Axis = None) -> Tensor:
        return op.reshape(self, shape=self._data.squeeze(axis).shape)

    def transpose(self, *axes: Any) -> Tensor:
        order = axes[0] if len(axes) == 1 else axes or None
        order = range(self.ndim)[::-1] if order is None else order
        return op.transpose(self, axes=normalize_axis_tuple(order, self.ndim))

    @property
    def T(self) -> Tensor:
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """The transpose of the last two axes."""
        return self.transpose(*range(self.ndim - 2), -1, -2)

    def astype(self, dtype: Any) -> Tensor:
        if np.dtype(dtype) not in FLOAT_DTYPES:
            raise TypeError(
                f"dtype must be float32 or float64, not {np.dtype(dtype)}. Use tg.detach(x).astype"
            )
        return op.cast(self, dtype=np.dtype(dtype))
