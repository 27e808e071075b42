"""Text output for the terminal."""

import io
import sys
from collections.abc import Sequence


def format_table(rows: Sequence[Sequence[str]], align: str) -> str:
    """Format `rows` as columns under a header row. `align` has a < or > for each column."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["─" * width for width in widths], *rows[1:]]
    cells = (zip(row, align, widths, strict=True) for row in lines)
    return "\n".join("  ".join(f"{c:{a}{w}}" for c, a, w in row).rstrip() for row in cells)


def configure_stdout_encoding() -> None:
    """Escape what stdout cannot encode, such as ∇ in a Windows pipe, as Python does for stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding.lower() != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")
