"""Convert a trace to the JSON data that pages/explain.js displays."""

from typing import Any

from ..autodiff.core import Array
from .graph_svg import format_gradient_label
from .page import MAX_ARRAY_CELLS, serialize_array
from .products import (
    NO_PRODUCTS_MESSAGE,
    TOO_MANY_PRODUCTS_MESSAGE,
    compute_products,
    estimate_cost,
)
from .step_formatter import StepFormatter
from .trace import BackwardStep, TracedNode

# Budgets for one page, so that it is fast to build and to load.
MAX_PAGE_CELLS, MAX_COST, MAX_PRODUCTS = 400_000, 2 * 10**7, 60_000


def build_frames(
    nodes: list[TracedNode], steps: list[BackwardStep], formatter: StepFormatter
) -> dict[str, Any]:
    """Return the data for the page's frames: one for each node, and one for each backward step."""
    arrays: dict[int, tuple[int, Array]] = {}

    def register_array(x: Array | None) -> int | None:
        """Return x's index in the page's list of arrays. Steps share arrays, so store each once."""
        return None if x is None else arrays.setdefault(id(x), (len(arrays), x))[0]

    node_data = [
        {
            "name": node.name,
            "title": node.title,
            "type": node.node_type if node.tensor is None else "computed",
            "derivative": formatter.format_derivative(node),
            "notes": [text for text in (formatter.format_definition(node), node.note) if text],
            "inputs": [x.index for x in node.inputs.values()],
            "value": register_array(node.value),
            "gradient": register_array(node.gradient),
        }
        for node in nodes
    ]
    products_by_step = _compute_products_within_budget(steps, formatter)
    step_data = [
        {
            "node": step.node.index,
            "parent": step.parent.index,
            "edge": f"e{step.node.index}-{step.arg_index}",
            "formula": formatter.format_formula(step),
            "code": formatter.format_code(step),
            "g": register_array(step.g),
            "savedValues": [
                (x.name, register_array(value))
                for x, value in formatter.get_saved_values(step).items()
            ],
            "broadcastNote": formatter.describe_broadcasting(step),
            "parentGrad": register_array(step.parent_grad),
            "previousGrad": register_array(step.previous_grad),
            "accumulatedGrad": register_array(step.accumulated_grad),
            "gradientLabel": format_gradient_label(step.parent, step.accumulated_grad, formatter),
            "products": products_by_step.get(step, TOO_MANY_PRODUCTS_MESSAGE),
        }
        for step in steps
    ]
    max_cells = MAX_ARRAY_CELLS
    while sum(min(x.size, max_cells) for _, x in arrays.values()) > MAX_PAGE_CELLS:
        max_cells //= 2
    return {
        "nodes": node_data,
        "steps": step_data,
        "arrays": [serialize_array(x, max_cells) for _, x in arrays.values()],
        "gName": formatter.g_name,
        "notation": formatter.describe_notation(),
        "warnings": formatter.find_non_finite(nodes, steps),
        "noProductsMessage": NO_PRODUCTS_MESSAGE,
    }


def _compute_products_within_budget(
    steps: list[BackwardStep], formatter: StepFormatter
) -> dict[BackwardStep, Any]:
    """Compute each step's products, cheapest first, until MAX_COST or MAX_PRODUCTS is reached."""
    products_by_step: dict[BackwardStep, Any] = {}
    total_cost = product_count = 0
    for step in sorted(steps, key=estimate_cost):
        total_cost += estimate_cost(step)
        if total_cost > MAX_COST:
            break
        products = compute_products(step, formatter, max_products=MAX_PRODUCTS - product_count)
        products_by_step[step] = products
        if products == TOO_MANY_PRODUCTS_MESSAGE:
            break
        product_count += 0 if isinstance(products, str) else sum(map(len, products.values()))
    return products_by_step
