"""Expand one element of a gradient into its chain-rule products.

Element j of a VJP's result is Σ_k g[k] · ∂out[k]/∂x[j]. The VJP never builds the Jacobian ∂out/∂x.
But it is linear in g, so for a g that is one-hot at k, it returns row k of the Jacobian.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..autodiff.core import Array, unbroadcast
from ..autodiff.grad_mode import no_grad
from .formatting import format_index, format_number
from .formulas import BILINEAR_OPERATIONS
from .step_formatter import StepFormatter
from .trace import BackwardStep

NO_PRODUCTS_MESSAGE = "The output does not depend on this element, so each derivative is 0."
NONLINEAR_VJP_MESSAGE = "This VJP is incorrect, because its result is not linear in g."
TOO_MANY_PRODUCTS_MESSAGE = (
    "There are too many products to list. In Python, explanation.element returns them."
)


class Product(NamedTuple):
    """The names and formatted values of g[k] · ∂out[k]/∂x[j]."""

    g_name: str
    derivative_name: str
    g: str
    derivative: str
    product: str


def estimate_cost(step: BackwardStep) -> int:
    """Estimate how many elements `compute_products` computes. A VJP call counts as 1,000."""
    return step.g.size * (step.g.size + step.broadcast_grad.size + 1000)


def compute_products(
    step: BackwardStep,
    formatter: StepFormatter,
    flat_index: int | None = None,
    max_products: float = np.inf,
) -> dict[int, list[Product]] | str:
    """Return the products for each flat index j of the parent, or only for `flat_index`.

    Zero derivatives are omitted. If the products cannot be listed, return a message that says why.
    """
    node, x, inputs = step.node, step.parent, step.node.tensor.saved_inputs
    size = step.parent_grad.size
    requested = np.arange(size) if flat_index is None else np.array([flat_index])

    # In a bilinear operation, each derivative is an element of the other factor. To identify it,
    # call the VJP again with that factor's elements replaced by their 1-based flat indices.
    is_bilinear = node.tensor.operation in BILINEAR_OPERATIONS and step.arg_index < 2
    factor = node.inputs.get(1 - step.arg_index) if is_bilinear else None
    index_inputs = list(inputs)
    if factor:
        factor_indices = np.arange(1.0, factor.value.size + 1).reshape(factor.value.shape)
        index_inputs[1 - step.arg_index] = factor_indices

    # An infinite derivative in one row gives 0 · inf = NaN in all the other rows.
    nan_mask = np.isnan(_compute_jacobian_row(step, None, inputs)[requested])
    products, sums, absolute_sums = defaultdict(list), np.zeros(size), np.zeros(size)
    for k, out_index in enumerate(np.ndindex(step.g.shape)):
        derivatives = _compute_jacobian_row(step, k, inputs)
        sparsity_pattern = _compute_jacobian_row(step, k, index_inputs) if factor else derivatives
        entries = sparsity_pattern[requested]
        for j in requested[(entries != 0) & ~(nan_mask & np.isnan(entries))].tolist():
            if factor:
                name = factor.name + _format_flat_index(int(sparsity_pattern[j]) - 1, factor.value)
            else:
                x_element = x.name + _format_flat_index(j, step.parent_grad)
                name = f"∂{node.name}{format_index(out_index)}/∂{x_element}"
            g, derivative = float(step.g[out_index]), float(derivatives[j])
            sums[j] = float(sums[j]) + g * derivative
            absolute_sums[j] += abs(g * derivative)
            values = map(format_number, (g, derivative, g * derivative))
            products[j].append(Product(formatter.g_name + format_index(out_index), name, *values))
            if (max_products := max_products - 1) < 0:
                return TOO_MANY_PRODUCTS_MESSAGE

    with np.errstate(invalid="ignore"):
        tolerance = 1e-3 * absolute_sums + 1e-6 * np.abs(step.g).sum()
        is_mismatch = np.abs(sums - step.parent_grad.ravel()) > tolerance
    return NONLINEAR_VJP_MESSAGE if is_mismatch[requested].any() else products


def _compute_jacobian_row(step: BackwardStep, k: int | None, inputs: list[Array]) -> Array:
    """Return the step's VJP, flattened, for a g that is one-hot at k, or all zeros if k is None."""
    out, g = step.node.tensor, np.zeros(step.g.shape)
    if k is not None:
        g.flat[k] = 1
    vjp = out.operation.vjps[step.arg_index]
    with no_grad(), np.errstate(all="ignore"):
        broadcast_grad = np.asarray(vjp(g, out.data, *inputs, **out.kwargs))
        return np.ravel(unbroadcast(broadcast_grad, step.parent_grad.shape))


def _format_flat_index(flat_index: int, x: Array) -> str:
    return format_index(np.unravel_index(flat_index, x.shape))
