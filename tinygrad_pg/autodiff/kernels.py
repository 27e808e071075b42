"""Optimized forward functions. Each returns the result of the NumPy expression in its docstring.

An optimization belongs here only if it saves 5% of a whole run. The VJPs, the backward pass and
the trainers have none.
"""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from .core import Array


def compute_affine(x: Array, W: Array, b: Array) -> Array:
    """Return x @ W + b."""
    out: Array = x @ W + b
    if out.nbytes > 50_000:  # a few arrays of this size exceed what the allocator retains
        reuse_freed_memory()
    return out


@cache  # once per process
def reuse_freed_memory() -> None:
    """Allocate 16 MB and free it untouched, which raises the allocator's trim threshold.

    glibc's malloc retains up to twice the largest block that has been freed, and returns the rest
    to the operating system. A backward pass frees many smaller arrays at once, so the next one
    would have to fault every page in again. After this call, up to 32 MB remain for reuse.
    """
    np.empty(2**24, np.uint8)


def scatter_add(x: Array, shape: tuple[int, ...], index: Any) -> Any:
    """Return `total` after total = np.zeros(shape); np.add.at(total, index, x).

    Unlike total[index] = x, this accumulates where an index is repeated.
    """
    if math.prod(shape) > 1000 + 10 * x.size:  # nearly all of the result would be zeros
        return SparseGradient(shape, x.dtype, entries=(index, x, None))
    total = np.zeros(shape, x.dtype)
    np.add.at(total, index, x)
    return total


@dataclass(eq=False)
class SparseGradient:
    """A sum of small arrays, each at its own index in a large one. np.asarray makes it dense.

    A Python loop over x[0], x[1], … produces n gradients that each have one nonzero element. Adding
    them as dense arrays takes O(n²) time, and linking them in a list takes O(n).
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    entries: Any  # a linked list of (index, values, next), so that a sum shares it without copying
    dense: Any = 0  # the sum of the terms that were dense arrays

    __array_ufunc__ = None  # so that `ndarray + SparseGradient` dispatches to __radd__

    def __add__(self, term: Any) -> Any:
        if isinstance(term, np.ndarray):
            return replace(self, dense=self.dense + term)
        if isinstance(term, SparseGradient) and term.entries[2] is None and np.isscalar(term.dense):
            return replace(self, entries=(*term.entries[:2], self.entries))
        return np.asarray(self) + term

    __radd__ = __add__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        total, entries = np.full(self.shape, self.dense, dtype or self.dtype), self.entries
        while entries:
            index, values, entries = entries
            np.add.at(total, index, values)
        return total
