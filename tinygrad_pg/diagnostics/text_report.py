"""Render a trace as text, 80 columns wide."""

import textwrap
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from ..autodiff.core import Array
from ..text import format_table
from .formatting import (
    describe_non_finite,
    format_array,
    format_index,
    format_number,
    format_sum,
    parenthesize_negative,
)
from .products import NO_PRODUCTS_MESSAGE, compute_products, estimate_cost
from .step_formatter import StepFormatter
from .trace import BackwardStep, TracedNode

T = TypeVar("T")
LINE_WIDTH, LABEL_WIDTH = 80, 30
MAX_ITEMS = 200  # nodes or steps in one section. The middle of a longer section is elided
MAX_COST = 10**9  # for the products of one element, in the units of estimate_cost: a few seconds


def wrap_paragraph(text: str, indent: int = 0) -> list[str]:
    margin = " " * indent
    return textwrap.wrap(text, LINE_WIDTH, initial_indent=margin, subsequent_indent=margin)


def format_forward_pass(nodes: list[TracedNode], formatter: StepFormatter) -> list[str]:
    def format_node(node: TracedNode) -> list[str]:
        notes = wrap_paragraph(formatter.format_definition(node), 2) + wrap_paragraph(node.note, 2)
        return _format_labeled_array(node.title, node.value) + notes

    return _format_heading("FORWARD PASS") + _format_items(nodes, format_node)


def format_backward_pass(steps: list[BackwardStep], formatter: StepFormatter) -> list[str]:
    def format_step(step: BackwardStep) -> list[str]:
        node, lines = step.node, []
        first_arg_index = min(i for i, x in node.inputs.items() if x.node_type != "constant")
        if step.arg_index == first_arg_index:
            g_label = f"  {formatter.g_name} = {formatter.format_derivative(node)}"
            lines += ["", *wrap_paragraph(node.title), *_format_labeled_array(g_label, step.g)]
        code = f"code: {formatter.format_code(step)}"
        lines += _format_vjp(f"  {formatter.format_formula(step)}", code)
        for x, value in formatter.get_saved_values(step).items():
            lines += _format_labeled_array(f"    with {x.name}", value)
        lines += _format_labeled_array("    gives", step.parent_grad)
        lines += wrap_paragraph(formatter.describe_broadcasting(step), 4)
        if step.previous_grad is not None:
            lines += _format_labeled_array("    accumulated", step.accumulated_grad)
        return lines

    notation = wrap_paragraph(formatter.describe_notation())
    return _format_heading("BACKWARD PASS") + notation + _format_items(steps, format_step)


def format_leaf_gradients(nodes: list[TracedNode], formatter: StepFormatter) -> list[str]:
    def format_leaf(leaf: TracedNode) -> list[str]:
        return _format_labeled_array(formatter.format_derivative(leaf), np.asarray(leaf.gradient))

    leaves = [node for node in nodes if node.node_type == "leaf"]
    return _format_heading("RESULT") + _format_items(leaves, format_leaf)


def format_element(node: TracedNode, index: tuple[int, ...], formatter: StepFormatter) -> list[str]:
    """Format one element of a node's gradient as the sum of its chain-rule products."""
    gradient = np.asarray(node.gradient)
    j = int(np.arange(gradient.size).reshape(gradient.shape)[index])
    name = formatter.format_derivative(node) + format_index(np.unravel_index(j, gradient.shape))
    terms = [format_number(step.parent_grad.flat[j]) for step in node.incoming_steps]
    sum_text = f" = {format_sum(terms)}" if len(terms) > 1 else ""
    lines = wrap_paragraph(f"{name}{sum_text} = {format_number(gradient.flat[j])}")
    if sum(map(estimate_cost, node.incoming_steps)) > MAX_COST:
        raise ValueError(
            f"the gradient of {node.name} has too many products to list. Explain a smaller batch"
        )
    for step, term in zip(node.incoming_steps, terms, strict=True):
        lines += wrap_paragraph(f"{term} comes from {step.node.title}:", 2)
        products = compute_products(step, formatter, flat_index=j) or NO_PRODUCTS_MESSAGE
        if isinstance(products, str):
            lines += wrap_paragraph(products, 4)
            continue
        for p in products[j]:
            values = f"{p.g} × {parenthesize_negative(p.derivative)} = {p.product}"
            lines += wrap_paragraph(f"{p.g_name} × {p.derivative_name} = {values}", 4)
    return lines


def format_gradient_check(description: str, rows: list[list[str]]) -> list[str]:
    table = format_table(rows, "<>>>")
    return [*_format_heading("GRADIENT CHECK"), *wrap_paragraph(description), "", table]


def _format_heading(title: str) -> list[str]:
    return [title, "─" * LINE_WIDTH]


def _format_vjp(formula: str, code: str) -> list[str]:
    """Put the formula and the code on one line if they fit."""
    line = f"{formula:{LABEL_WIDTH - 2}}  {code}"
    if len(line) <= LINE_WIDTH and "\n" not in line:
        return [line]
    code_lines = [line for statement in code.splitlines() for line in wrap_paragraph(statement, 4)]
    return wrap_paragraph(formula.lstrip(), 2) + code_lines


def _format_labeled_array(label: str, x: Array) -> list[str]:
    lines = format_array(x, LINE_WIDTH - LABEL_WIDTH)
    is_summarized = len(lines) == 1 and x.size > 4
    if is_summarized and (full_width_lines := format_array(x, LINE_WIDTH - 8))[1:]:
        return _join_columns(label, []) + [f"{'':8}{line}".rstrip() for line in full_width_lines]
    if is_summarized and (non_finite := describe_non_finite(x)):
        lines.append(f"but {non_finite}")
    return _join_columns(label, lines)


def _join_columns(label: str, lines: list[str]) -> list[str]:
    """Put `lines` to the right of `label`, or below it if the label is too long."""
    indent = len(label) - len(label.lstrip())
    label_lines = wrap_paragraph(label.lstrip(), indent)
    width = LINE_WIDTH - LABEL_WIDTH
    right = [part for line in lines for part in textwrap.wrap(line, width, drop_whitespace=False)]
    inline_label = label_lines.pop() if right and len(label_lines[-1]) < LABEL_WIDTH - 1 else ""
    left = [inline_label, *[""] * len(right)]
    rows = [f"{a:{LABEL_WIDTH}}{b}".rstrip() for a, b in zip(left, right, strict=False)]
    return label_lines + rows


def _format_items(items: list[T], format_item: Callable[[T], list[str]]) -> list[str]:
    """Return the lines of each item. Beyond MAX_ITEMS, elide the items in the middle."""
    if len(items) <= MAX_ITEMS:
        return [line for item in items for line in format_item(item)]
    head, tail = items[: MAX_ITEMS // 2], items[-MAX_ITEMS // 2 :]
    ellipsis = f"… {len(items) - MAX_ITEMS:,} more …"
    return [*_format_items(head, format_item), ellipsis, *_format_items(tail, format_item)]
