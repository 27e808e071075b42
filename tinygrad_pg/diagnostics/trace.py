"""Record the computation graph of y and the backward pass through it, for `explain` to render."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..autodiff.core import Array, Operand, run_backward
from ..autodiff.tensor import Tensor
from .source_code import format_argument, format_call


@dataclass(eq=False)
class TracedNode:
    """A leaf, a constant array, or the output of an operation, with its name and gradient."""

    index: int
    name: str
    node_type: str  # "leaf", "constant", or the operation's name
    value: Array
    tensor: Any = None  # for the output of an operation: the Tensor, which holds the operation
    # By argument index. An unnamed scalar constant has no node.
    inputs: dict[int, "TracedNode"] = field(default_factory=dict)
    incoming_steps: list["BackwardStep"] = field(default_factory=list)  # they sum to its gradient
    gradient: Array | None = None
    note: str = ""

    @property
    def arg_names(self) -> list[str]:
        """The name of each argument, or its formatted value if it has no node."""
        return [
            self.inputs[i].name if i in self.inputs else format_argument(value)
            for i, value in enumerate(self.tensor.saved_inputs)
        ]

    @property
    def title(self) -> str:
        if self.tensor is None:
            return f"{self.name} ({self.node_type})"
        return f"{self.name} = {format_call(self.tensor, self.arg_names)}"


@dataclass(eq=False)
class BackwardStep:
    """One call of a VJP, which propagates the gradient from `node` to one of its parents."""

    node: TracedNode
    arg_index: int
    g: Array  # the upstream gradient
    broadcast_grad: Array  # the VJP's result
    parent_grad: Array  # broadcast_grad, summed to the parent's shape
    previous_grad: Array | None  # what the parent had accumulated before this step
    accumulated_grad: Array  # previous_grad + parent_grad

    @property
    def parent(self) -> TracedNode:
        return self.node.inputs[self.arg_index]


def record_trace(
    y: Tensor, names: Mapping[str, Operand]
) -> tuple[list[TracedNode], list[BackwardStep]]:
    """Return the nodes in topological order, and the steps in the order of the backward pass."""
    hook_calls: list[Any] = []
    with np.errstate(all="ignore"):
        gradients = run_backward(y, retain_grad={y}, hook=lambda *args: hook_calls.append(args))

    tensor_names = {x: name for name, x in names.items() if isinstance(x, Tensor)}
    constants = {name: x for name, x in names.items() if not isinstance(x, Tensor)}
    name_counters = {"x": 0, "c": 0, "v": 0}  # for unnamed leaves, constants and outputs
    nodes: list[TracedNode] = []
    # The key is the node's Tensor, or the name and value of a named constant.
    nodes_by_key: dict[Any, TracedNode] = {}

    def add_node(key: Any, name: str | None, prefix: str, *fields: Any) -> TracedNode:
        if key not in nodes_by_key:
            while name is None:
                name_counters[prefix] += 1
                generated_name = f"{prefix}{name_counters[prefix]}"
                name = None if generated_name in names else generated_name
            nodes_by_key[key] = TracedNode(len(nodes), name, *fields)
            nodes.append(nodes_by_key[key])
        return nodes_by_key[key]

    def add_input(arg: Operand, saved_value: Any) -> TracedNode | None:
        if isinstance(
            arg, Tensor
        ):  # a leaf is shown with its value at the time of the forward pass
            return add_node(arg, tensor_names.get(arg), "x", "leaf", saved_value)
        name = _find_constant_name(arg, saved_value, constants)
        if name is None and not isinstance(saved_value, np.ndarray):
            return None  # an unnamed scalar is inlined in the formula
        value = np.asarray(saved_value)
        key = (name, value.shape, value.tobytes()) if name else object()
        return add_node(key, name, "c", "constant", value)

    for x in sorted({x for x, *_ in hook_calls}, key=lambda x: x.sequence_number):
        input_nodes = map(add_input, x.inputs, x.saved_inputs)
        inputs = {i: node for i, node in enumerate(input_nodes) if node}
        name = tensor_names.get(x, "y" if x is y and "y" not in names else None)
        add_node(x, name, "v", x.operation.name, x.data, x, inputs)
    add_input(y, y.data)  # in case y is itself a leaf

    steps = []
    for x, arg_index, *arrays in hook_calls:
        node = nodes_by_key[x]
        parent = node.inputs[arg_index]
        g, broadcast_grad, parent_grad, accumulated_grad = map(np.asarray, arrays)
        step = BackwardStep(
            node, arg_index, g, broadcast_grad, parent_grad, parent.gradient, accumulated_grad
        )
        steps.append(step)
        parent.incoming_steps.append(step)
        parent.gradient = accumulated_grad
    nodes_by_key[y].gradient = gradients[y]
    return nodes, steps


def _find_constant_name(arg: Any, saved_value: Any, constants: Mapping[str, Any]) -> str | None:
    matches = [name for name, x in constants.items() if x is arg]
    if not isinstance(saved_value, np.ndarray):
        # Python interns small integers, so a named 2 may be the same object as the 2 in x ** 2.
        is_float = isinstance(saved_value, float | np.floating)
        return matches[0] if len(matches) == 1 and is_float else None
    if not matches:  # compare by value: a float32 network, for example, uses a rounded copy
        matches = [name for name, x in constants.items() if _is_copy_of(saved_value, np.asarray(x))]
    return " or ".join(matches) or None


def _is_copy_of(copy: Array, x: Array) -> bool:
    return np.array_equal(x.astype(np.float32) if copy.dtype == np.float32 else x, copy)
