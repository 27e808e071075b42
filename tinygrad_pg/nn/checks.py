"""Checks for mistakes that NumPy would accept silently."""

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.tensor import Tensor


def check_shape(name: str, actual: object, expected: object) -> None:
    """Require equal shapes: (N,) would broadcast with (N, 1) to (N, N), and corrupt a gradient."""
    if actual != expected:
        raise ValueError(f"{name}: expected shape {expected}, but got {actual}")


def check_constant_array(name: str, x: Operand, shape: tuple[int, ...]) -> Array:
    """Return x as an ndarray, after checking that it is finite, has `shape` and is not a Tensor."""
    if isinstance(x, Tensor):
        raise TypeError(
            f"{name} must be an ndarray, not a Tensor, because no gradient may flow into it. "
            "Use tg.detach"
        )
    array = np.asarray(x)
    check_shape(name, array.shape, shape)
    if not np.isfinite(array).all():
        raise FloatingPointError(f"{name} must be finite, but {format_non_finite(name, array)}")
    return array


def format_non_finite(name: str, array: Array) -> str:
    """Return the first element that is NaN or infinite, as in "mean[3, 0] is nan"."""
    index = np.argwhere(~np.isfinite(array))[0].tolist()
    return f"{name}{index or ''} is {array[tuple(index)]}"
