"""Render a trace's computation graph as SVG. Graphviz computes only the layout."""

import html
import textwrap

import numpy as np

from ..autodiff.core import Array
from ..optional import import_optional
from .formatting import describe_non_finite, format_array, summarize_array
from .step_formatter import StepFormatter
from .trace import TracedNode

MAX_NODES, MAX_EDGES = 300, 600  # a larger graph is slow to lay out, and too large to read
FONT_SIZE, CHAR_WIDTH, LINE_HEIGHT, MARGIN = 14, 8.5, 18, 8  # in pixels, for a monospace font
FONT_FAMILY = "ui-monospace, Menlo, Consolas, monospace"
MAX_ARRAY_WIDTH = 100  # in characters. A wider array is summarized by its shape and range
STYLESHEET = f"""
text {{ font: {FONT_SIZE}px {FONT_FAMILY}; white-space: pre; fill: #0f172a }}
.title {{ font-weight: bold }}
.gradient {{ fill: #b91c1c }}
.node rect {{ fill: white; stroke: #64748b }}
.leaf rect {{ fill: #dbeafe }}
.constant rect {{ fill: #e2e8f0 }}
.node.non-finite rect {{ fill: #fde68a }}
.edge {{ fill: none; stroke: #64748b; stroke-width: 1.3; marker-end: url(#arrow) }}
"""
ARROW_MARKERS = "".join(
    f'<marker id="{name}" viewBox="0 0 10 10" refX="9" refY="5" markerUnits="userSpaceOnUse" '
    f'markerWidth="{size}" markerHeight="{size}" orient="auto-start-reverse">'
    f'<path d="M0 0L10 5L0 10z" fill="{color}"/></marker>'
    for name, size, color in [
        ("arrow", 9, "#64748b"),
        ("forward-arrow", 14, "#1d4ed8"),
        ("backward-arrow", 14, "#b91c1c"),
    ]
)
Label = list[tuple[str, str]]  # the CSS class and the text of each line


def can_render_graph(nodes: list[TracedNode]) -> bool:
    return len(nodes) <= MAX_NODES and _count_edges(nodes) <= MAX_EDGES


def _count_edges(nodes: list[TracedNode]) -> int:
    return sum(len(node.inputs) for node in nodes)


def render_graph(nodes: list[TracedNode], formatter: StepFormatter) -> str:
    """Render each node with its value and gradient. Edge "e5-1" is argument 1 of node "n5"."""
    if not can_render_graph(nodes):
        raise ValueError(
            f"a rendered graph can have at most {MAX_NODES} nodes and {MAX_EDGES} edges, but this "
            f"one has {len(nodes):,} nodes and {_count_edges(nodes):,} edges. Print the "
            "explanation, or explain a smaller graph"
        )
    labels = [_build_label(node, formatter) for node in nodes]
    sizes = [_measure_node(x, label, formatter) for x, label in zip(nodes, labels, strict=True)]

    graph = import_optional("pygraphviz").AGraph(
        directed=True, strict=False, ranksep=0.4, nodesep=0.22
    )
    graph.node_attr.update(shape="box", fixedsize=True, label="")
    for node, (width, height) in zip(nodes, sizes, strict=True):
        graph.add_node(node.index, width=width / 72, height=height / 72)  # in inches
        for i, parent in node.inputs.items():
            graph.add_edge(parent.index, node.index, id=f"e{node.index}-{i}", dir="none")
    graph.layout("dot")
    *_, right, top = (float(x) + MARGIN for x in graph.graph_attr["bb"].split(","))

    def parse_point(text: str) -> tuple[float, float]:
        x, y = map(float, text.split(","))
        return round(x + MARGIN, 1), round(top - y, 1)  # the y axis of Graphviz points up

    elements = []
    for edge in graph.edges():
        start, *curve = ("{} {}".format(*parse_point(text)) for text in edge.attr["pos"].split())
        path_data = f"M{start}C{' '.join(curve)}"
        elements.append(f'<path id="{edge.attr["id"]}" class="edge" d="{path_data}"/>')
    for node, label, (width, height) in zip(nodes, labels, sizes, strict=True):
        x, y = parse_point(graph.get_node(node.index).attr["pos"])
        elements.append(_render_node(node, label, x - width / 2, y - height / 2, width, height))
    width, height = round(right + MARGIN), round(top + MARGIN)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}"><style>{STYLESHEET}</style><defs>{ARROW_MARKERS}</defs>'
        f'<rect width="100%" height="100%" fill="white"/>{"".join(elements)}</svg>'
    )


def format_gradient_label(node: TracedNode, gradient: Array, formatter: StepFormatter) -> list[str]:
    """Return the lines of a node's label for `gradient`, which may be partially accumulated."""
    name = textwrap.shorten(formatter.format_derivative(node), 40, placeholder="…")
    lines = _format_array_label(gradient)
    return [f"{name} = {lines[0]}", *lines[1:]] if gradient.size == 1 else [f"{name} =", *lines]


def _format_array_label(x: Array) -> list[str]:
    lines = format_array(x, MAX_ARRAY_WIDTH, show_indices=False)
    if lines == [summarize_array(x)]:
        lines = lines[0].replace(", from", "\nfrom").splitlines()
    if non_finite := describe_non_finite(x):
        lines.append(f"⚠ {non_finite}")
    return lines


def _build_label(node: TracedNode, formatter: StepFormatter) -> Label:
    title_lines = textwrap.wrap(node.title, 40, max_lines=3, placeholder=" …")
    value_lines = _format_array_label(node.value) + textwrap.wrap(node.note, 40)
    label = [("title", line) for line in title_lines] + [("value", line) for line in value_lines]
    if node.gradient is not None:
        gradient_lines = format_gradient_label(node, node.gradient, formatter)
        label += [("gradient", line) for line in gradient_lines]
    return label


def _measure_node(node: TracedNode, label: Label, formatter: StepFormatter) -> tuple[float, float]:
    """Return a width and height that also fit each partially accumulated gradient on the page."""
    lines = [text for _, text in label]
    for step in node.incoming_steps[:-1]:
        lines += format_gradient_label(node, step.accumulated_grad, formatter)
    return max(map(len, lines)) * CHAR_WIDTH + 2 * MARGIN, len(label) * LINE_HEIGHT + MARGIN


def _render_node(
    node: TracedNode, label: Label, x: float, y: float, width: float, height: float
) -> str:
    classes = "node " + ("computed" if node.tensor is not None else node.node_type)
    if describe_non_finite(node.value) or describe_non_finite(np.asarray(node.gradient)):
        classes += " non-finite"
    rows = []
    for row, (css_class, text) in enumerate(label, start=1):
        # Names come from the user, so remove control characters and escape XML.
        text = html.escape("".join(c if c.isprintable() else " " for c in text))
        rows.append(f'<text class="{css_class}" x="{MARGIN}" y="{row * LINE_HEIGHT}">{text}</text>')
    return (
        f'<g id="n{node.index}" class="{classes}" transform="translate({x:.1f} {y:.1f})" '
        f'xml:space="preserve"><rect width="{width}" height="{height}" rx="6"/>{"".join(rows)}</g>'
    )
