"""A run's history, which is a table of metrics with named columns, and its CSV format."""

import csv
import io
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..autodiff.core import Array

History = dict[str, Array]  # a column for each name, with NaN for a missing value
# A run's result.json lists any further columns.
REQUIRED_COLUMNS = (
    "steps",
    "episodes",
    "return",
    "entropy",
    "gradient_norm",
    "critic_loss",
    "explained_variance",
    "eval_return",
)
INTEGER_COLUMNS = ("steps", "episodes")
BUILTIN_COLUMNS = (*REQUIRED_COLUMNS, "reward_per_step")
MAX_CUSTOM_COLUMNS = 32


def create_history(rows: ArrayLike, names: Sequence[str] = REQUIRED_COLUMNS) -> History:
    columns = zip(names, np.reshape(np.array(rows), (-1, len(names))).T, strict=True)
    return {
        name: column.astype(int if name in INTEGER_COLUMNS else float) for name, column in columns
    }


def validate_custom_columns(names: Iterable[str]) -> list[str]:
    """Return the names that are not built in. Raise ValueError if one is unsafe in a CSV header."""
    custom_names = [name for name in names if name not in BUILTIN_COLUMNS]
    if len(custom_names) > MAX_CUSTOM_COLUMNS:
        raise ValueError(
            f"a history takes at most {MAX_CUSTOM_COLUMNS} custom columns, but has "
            f"{len(custom_names)}"
        )
    normalized_names = [_normalize_name(str(name)) for name in (*BUILTIN_COLUMNS, *custom_names)]
    for name in custom_names:
        # An identifier contains no delimiter, and cannot start a spreadsheet formula.
        if not (isinstance(name, str) and name.isidentifier() and len(name) <= 40):
            raise ValueError(
                f"{name!r} is not a valid column name: use a Python identifier of up to 40 "
                "letters, digits and underscores"
            )
        if normalized_names.count(_normalize_name(name)) > 1:
            raise ValueError(f"{name!r} differs from another column only in case: rename it")
    return custom_names


def _normalize_name(name: str) -> str:
    """Remove the differences in case and whitespace that editing a header may introduce."""
    return name.strip().lower().replace(" ", "_")


def validate_history(history: History) -> History:
    """Return the history with float custom columns. Raise ValueError if one cannot be saved."""
    validated, row_count = dict(history), len(history["steps"])
    for name in validate_custom_columns(history):
        column = np.asarray(history[name])
        if column.shape != (row_count,) or column.dtype.kind not in "biuf":
            raise ValueError(
                f"the history's column {name!r} must be {row_count} numbers, one per row, but has "
                f"shape {column.shape} and dtype {column.dtype}"
            )
        validated[name] = column.astype(float)
    return validated


def format_history_csv(history: History) -> str:
    rows = zip(*(column.tolist() for column in history.values()), strict=True)
    cells = (["" if math.isnan(value) else str(value) for value in row] for row in rows)
    return "".join(",".join(row) + "\n" for row in [history, *cells])


def parse_history_csv(text: str, column_names: Sequence[str]) -> History:
    """Read the named columns. Blank rows, other columns and the order of rows are ignored."""
    # A spreadsheet chooses the delimiter by its locale, and no column name contains one.
    delimiter = max(",;\t", key=text.lstrip().partition("\n")[0].count)
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    lines = ((number, row) for number, row in enumerate(reader, 1) if "".join(row).strip())
    line_number, header = next(lines, (1, [""]))
    header_names = [_normalize_name(name) for name in header]
    for name in column_names:
        if header_names.count(_normalize_name(name)) != 1:
            raise ValueError(
                f"line {line_number} must be the header, with one column {name!r}, "
                f"but it starts {delimiter.join(header)[:40]!r}"
            )
    indices = {name: header_names.index(_normalize_name(name)) for name in column_names}

    rows = []
    for line_number, row in lines:
        if len(row) != len(header):
            raise ValueError(
                f"line {line_number} has {len(row)} cells, but the header has {len(header)}"
            )
        rows.append([_parse_cell(line_number, name, row[i].strip()) for name, i in indices.items()])
    history = create_history(sorted(rows), column_names)
    if (np.diff(history["steps"]) == 0).any():
        raise ValueError("two rows have the same value for steps")
    return history


def _parse_cell(line_number: int, name: str, text: str) -> float:
    is_integer = name in INTEGER_COLUMNS
    try:
        # A count must be digits only, since 12.000 could mean twelve or twelve thousand.
        return int(text.removesuffix(".0")) if is_integer else float(text or "nan")
    except ValueError:
        expected = "digits only" if is_integer else "a number such as -1234.5, or an empty cell"
        raise ValueError(
            f"line {line_number} has {text[:40]!r} for {name}: expected {expected}"
        ) from None
