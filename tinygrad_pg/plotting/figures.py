"""Matplotlib figures, created without pyplot so that they need no display."""

import io
from functools import partial
from pathlib import Path
from typing import Any

from ..optional import import_optional

DPI = 110


def create_figure(figsize: tuple[float, float]) -> Any:
    figure = import_optional("matplotlib.figure").Figure(figsize=figsize, layout="constrained")
    figure._repr_png_ = partial(_render_png, figure)  # notebooks display only pyplot's by default
    return figure


def save_figure(figure: Any, path: str | Path) -> None:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=DPI, format=Path(path).suffix[1:] or "png")


def _render_png(figure: Any) -> bytes:
    figure.savefig(buffer := io.BytesIO(), dpi=DPI, format="png")
    return buffer.getvalue()
