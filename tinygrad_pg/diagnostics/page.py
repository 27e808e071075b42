"""Render a page as one self-contained HTML file. Python computes the values that it displays."""

import html
import json
import re
from pathlib import Path
from typing import Any

from ..autodiff.core import Array
from .formatting import (
    describe_non_finite,
    format_cells,
    format_row_labels,
    reshape_to_matrix,
    summarize_array,
)

TEMPLATE_DIRECTORY = Path(__file__).with_name("pages")
MAX_ARRAY_CELLS = 20_000  # a larger array is truncated to its first rows


def render_page(name: str, data: dict[str, Any], graph_svg: str = "") -> str:
    """Return pages/<name>.html with its stylesheet, its scripts and `data` inlined."""
    # Escape <, so that a user's text cannot close the script element that holds the data.
    data_json = json.dumps(data, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")
    substitutions = {"DATA": data_json, "GRAPH": graph_svg}

    def expand_placeholder(match: re.Match[str]) -> str:
        return substitutions[match[1]] if match[1] in substitutions else _read_asset(match[1])

    return re.sub(r"@([\w.]+)@", expand_placeholder, _read_asset(f"{name}.html"))


def _read_asset(file_name: str) -> str:
    return (TEMPLATE_DIRECTORY / file_name).read_text(encoding="utf-8")


def serialize_array(x: Array, max_cells: int = MAX_ARRAY_CELLS) -> dict[str, Any]:
    """Return x in the format that `createArrayTable` in common.js takes."""
    rows = reshape_to_matrix(x)[:, :max_cells]
    rows = rows[: max(1, max_cells // max(1, rows.shape[1]))]
    return {
        "shape": x.shape,
        "rows": format_cells(rows),
        "rowLabels": format_row_labels(x, len(rows)),
        "summary": summarize_array(x),
        "nonFinite": describe_non_finite(x),
    }


def render_iframe(page_html: str, height: int) -> str:
    """Wrap a page in an iframe, which isolates its styles and scripts from the notebook's."""
    style = f"width: 100%; height: {height}px; border: 1px solid #cbd5e1"
    return f'<iframe style="{style}" srcdoc="{html.escape(page_html)}"></iframe>'


def write_file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
