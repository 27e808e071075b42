"""Format each step of the backward pass, with the user's names for the nodes."""

from string import Formatter

from ..autodiff.core import Array
from .formatting import describe_non_finite, parenthesize_negative
from .formulas import DEFINITIONS, VJP_FORMULAS
from .source_code import format_argument, get_parameter_names, reconstruct_code, rename_parameters
from .trace import BackwardStep, TracedNode


class StepFormatter:
    """Produces the strings that the text report and the HTML page share."""

    def __init__(self, nodes: list[TracedNode]) -> None:
        self.y = nodes[-1]
        self.g_name = "g"  # the name of the upstream gradient, distinct from each node's name
        while any(node.name == self.g_name for node in nodes):
            self.g_name += "′"

    def format_derivative(self, node: TracedNode) -> str:
        return f"∂{self.y.name}/∂{node.name}"

    def format_formula(self, step: BackwardStep) -> str:
        """Return a formula such as "∂y/∂W = xᵀ g", with += if the parent accumulates gradients."""
        if formulas := VJP_FORMULAS.get(step.node.tensor.operation):
            term = formulas[step.arg_index].format_map(self._map_parameter_names(step))
        else:  # a custom primitive has only the general form of a VJP
            term = f"{self.g_name} · ∂{step.node.name}/∂{step.parent.name}"
        if step.broadcast_grad.shape != step.parent_grad.shape:
            term = f"Σ ({term})" if " " in term else f"Σ {term}"
        operator = "+=" if len(step.parent.incoming_steps) > 1 else "="
        return f"{self.format_derivative(step.parent)} {operator} {term}"

    def format_code(self, step: BackwardStep) -> str:
        """Return the body of the VJP that was executed."""
        out = step.node.tensor
        vjp = out.operation.vjps[step.arg_index]
        if renamed := rename_parameters(vjp, self._map_parameter_names(step)):
            return renamed[0]
        return reconstruct_code(vjp, out, self._get_vjp_arg_names(step.node))

    def get_saved_values(self, step: BackwardStep) -> dict[TracedNode, Array]:
        """Return the values from the forward pass that the formula or the code uses."""
        node, operation = step.node, step.node.tensor.operation
        vjp = operation.vjps[step.arg_index]
        renamed = rename_parameters(vjp, self._map_parameter_names(step))
        parameters = get_parameter_names(vjp)
        used_parameters = renamed[1] if renamed else set(parameters)
        if operation in VJP_FORMULAS:
            fields = Formatter().parse(VJP_FORMULAS[operation][step.arg_index])
            used_parameters |= {name for _, name, _, _ in fields if name}
        values = {node: node.value} if used_parameters & set(parameters[1:2]) else {}
        for i, x in node.inputs.items():
            if used_parameters & set(parameters[i + 2 : i + 3]):
                # A leaf's data may have been replaced between two of its uses.
                values[x] = node.tensor.saved_inputs[i] if x.node_type == "leaf" else x.value
        return values

    def describe_broadcasting(self, step: BackwardStep) -> str:
        if step.broadcast_grad.shape == step.parent_grad.shape:
            return ""
        return (
            f"{step.parent.name} was broadcast, so the VJP's result is summed from shape "
            f"{step.broadcast_grad.shape} to {step.parent_grad.shape}."
        )

    def format_definition(self, node: TracedNode) -> str:
        """Return the definition of the node's operation, or "" if its name is self-explanatory."""
        operation = node.tensor.operation if node.tensor is not None else None
        if operation not in DEFINITIONS:
            return ""
        parameters = get_parameter_names(operation.vjps[0])
        names = dict(zip(parameters, self._get_vjp_arg_names(node), strict=False))
        return f"{node.name} = {DEFINITIONS[operation].format_map(names)}"

    def describe_notation(self) -> str:
        return (
            f"At each node, {self.g_name} is the upstream gradient: the gradient of {self.y.name} "
            "with respect to that node. Each formula is a vector-Jacobian product (VJP). A dot "
            "multiplies elementwise, two names side by side are a matrix product, ᵀ is a "
            "transpose, and += accumulates one of several terms."
        )

    def find_non_finite(self, nodes: list[TracedNode], steps: list[BackwardStep]) -> list[str]:
        """Return a warning for the first inf or NaN in each of the forward and backward passes."""
        forward = (
            f"The first non-finite value is in {node.title}: {description}."
            for node in nodes
            if (description := describe_non_finite(node.value))
        )
        backward = (
            f"The first non-finite gradient is {self.format_derivative(step.parent)}, "
            f"from {step.node.title}: {description}."
            for step in steps
            if (description := describe_non_finite(step.accumulated_grad))
        )
        return [first for warnings in (forward, backward) if (first := next(warnings, None))]

    def _get_vjp_arg_names(self, node: TracedNode) -> list[str]:
        """Return the display names of (g, out, a, b, …) for this node's VJPs."""
        return [self.g_name, node.name, *map(parenthesize_negative, node.arg_names)]

    def _map_parameter_names(self, step: BackwardStep) -> dict[str, str]:
        """Map each parameter of the step's VJP to its display name."""
        out = step.node.tensor
        parameters = get_parameter_names(out.operation.vjps[step.arg_index])
        names = dict(zip(parameters, self._get_vjp_arg_names(step.node), strict=False))
        return names | {name: format_argument(value) for name, value in out.kwargs.items()}
