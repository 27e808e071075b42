"""Format numbers and arrays as text, in the same way for the tables, the graph and the pages."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ..autodiff.core import Array


def format_number(x: Any) -> str:
    """Format x with four significant digits, or with all of its integer digits below 10⁷."""
    if not isinstance(x, float | np.floating):
        return str(x)
    x = float(x) + 0  # turns −0 into 0
    return f"{x:.0f}" if 1e4 <= abs(x) < 1e7 else f"{x:.4g}"


def format_index(index: Iterable[Any]) -> str:
    """Return a subscript such as "[0, 2]", or "" for the empty index of a scalar."""
    return f"[{', '.join(map(str, index))}]".removeprefix("[]")


def format_sum(terms: Iterable[str]) -> str:
    """Return an expression such as "1 + 4 + (-2)"."""
    first, *rest = terms
    return " + ".join([first, *map(parenthesize_negative, rest)])


def parenthesize_negative(text: str) -> str:
    """Return a formatted number in a form that can follow an operator."""
    return f"({text})" if text.startswith("-") else text


def reshape_to_matrix(x: Array) -> Array:
    """Return x as a 2-D array, with all axes but the last flattened into the first."""
    return x.reshape(-1, x.shape[-1]) if x.ndim and x.size else x.reshape(1, x.size)


def align_decimal_points(column: list[str]) -> list[str]:
    """Pad a column of formatted numbers to one width."""
    parts = [text.partition(".") for text in column]
    left_width = max((len(integer) for integer, _, _ in parts), default=0)
    right_width = max((len(point + fraction) for _, point, fraction in parts), default=0)
    return [
        integer.rjust(left_width) + (point + fraction).ljust(right_width)
        for integer, point, fraction in parts
    ]


def format_cells(x: Array) -> list[tuple[str, ...]]:
    """Return the rows of x as text, with each column aligned."""
    columns = [list(map(format_number, column)) for column in reshape_to_matrix(x).T]
    return list(zip(*map(align_decimal_points, columns), strict=True))


def format_row_labels(x: Array, row_count: int | None = None) -> list[str]:
    """Return the index of each of the first `row_count` rows, such as "1,0" in a 3-D array."""
    rows = range(len(reshape_to_matrix(x)))[:row_count]
    if x.ndim < 2 or not x.size:
        return [""]
    return [",".join(map(str, np.unravel_index(row, x.shape[:-1]))) for row in rows]


def summarize_array(x: Array, max_size: int = 4) -> str:
    """Return one line: the elements of a vector up to `max_size`, or else the shape and range."""
    if x.size <= max_size and x.size == max(x.shape, default=1):
        elements = " ".join(map(format_number, x.flat))
        return f"[{elements}]" if x.ndim else elements
    finite = x[np.isfinite(x)].astype(float) if x.dtype.kind in "biuf" else np.zeros(0)
    if not finite.size:
        return f"shape {x.shape}"
    return f"shape {x.shape}, from {format_number(finite.min())} to {format_number(finite.max())}"


def format_array(x: Array, max_width: int, show_indices: bool = True) -> list[str]:
    """Return the lines of x in aligned columns if they fit, and otherwise its one-line summary."""
    if not 1 < x.size <= 64 or len(reshape_to_matrix(x)) > 16:
        return [summarize_array(x)]
    rows = [list(row) for row in format_cells(x)]
    if show_indices:
        header = [f"[{j}]" for j in range(len(rows[0]))]
        labels = ["", *(label and f"[{label}]" for label in format_row_labels(x))]
        rows = [[label, *row] for label, row in zip(labels, [header, *rows], strict=True)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(cell.center(width) for cell, width in zip(row, widths, strict=True) if width)
        for row in rows
    ]
    return lines if len(lines[0]) <= max_width else [summarize_array(x)]


def describe_non_finite(x: Array) -> str:
    """Return the first inf or NaN and its index, such as "inf at [1]", or "" if there is none."""
    if x.dtype.kind != "f" or np.isfinite(x).all():
        return ""
    first, *others = np.argwhere(~np.isfinite(x))
    location = f" at {format_index(first)}" if x.ndim else ""
    return f"{x[tuple(first)]}{location}" + (f" and {len(others):,} more" if others else "")
