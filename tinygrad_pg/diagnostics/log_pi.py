"""Explain ∇log π(a|s) at one state, and check it against a closed form and finite differences."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..autodiff.checks import as_read_only
from ..autodiff.core import Array, Operand
from ..autodiff.grad import grad
from ..autodiff.gradcheck import finite_differences
from ..autodiff.operators import detach
from ..autodiff.tensor import Tensor
from ..nn.distributions import Categorical, Gaussian
from ..nn.layers import ACTIVATIONS
from .explain import Explanation, explain
from .formatting import format_index, format_number, summarize_array
from .trace import TracedNode


@contextmanager
def use_float64(policy: Any) -> Iterator[None]:
    """Temporarily cast the parameters to float64, since float32 rounding hides a small change."""
    original_data = {p: p.data for p in policy.parameters()}
    try:
        for p, data in original_data.items():
            p._data = as_read_only(data.astype(np.float64))
        yield
    finally:
        for p, data in original_data.items():
            p._data = data


def abbreviate_parameter_names(policy: Any) -> dict[str, Tensor]:
    """Return the parameters by short name, as W1 for "network.layers.0.W", unless names collide."""
    named_parameters, abbreviated = policy.named_parameters(), {}
    for path, p in named_parameters.items():
        path = re.sub(r"^(inner\.)?(network\.)?", "", path)
        path = re.sub(r"^layers\.(\d+)\.([Wb])$", lambda m: f"{m[2]}{int(m[1]) + 1}", path)
        abbreviated[{"log_std": "logσ", "theta": "θ", "log_std.theta": "θ_σ"}.get(path, path)] = p
    return abbreviated if len(abbreviated) == len(named_parameters) else dict(named_parameters)


def explain_log_pi(policy: Any, state: Array, rng: np.random.Generator) -> Explanation:
    """Sample an action at `state`, of shape (1, d), and explain the gradient of its log π."""
    with use_float64(policy):
        return _explain_log_pi(policy, state, rng)


def _explain_log_pi(policy: Any, state: Array, rng: np.random.Generator) -> Explanation:
    pi = policy(state)
    action = pi.sample(rng)
    log_pi = pi.log_prob(action)

    pi_inputs, closed_forms, formulas = _compute_closed_forms(pi, action)
    rows = [["∂logπ/∂", "autodiff", "closed form", "finite differences"]]
    for name, x in pi_inputs.items():

        def compute_log_pi(value: Operand, name: str = name) -> Operand:
            """Return log π as a function of one input of the distribution, with the rest fixed."""
            inputs = {key: Tensor(detach(y)) for key, y in pi_inputs.items()} | {name: value}
            return type(pi)(*inputs.values()).log_prob(action).sum()

        leaf = Tensor(detach(x))
        (g,) = grad(compute_log_pi(leaf), [leaf])
        columns = g, closed_forms[name], finite_differences(compute_log_pi, leaf.data)
        for index, *values in zip(np.ndindex(x.shape), *map(np.ravel, columns), strict=True):
            rows.append([name + format_index(index), *(f"{value:.7f}" for value in values)])

    named_parameters, nonzero_elements = abbreviate_parameter_names(policy), []
    for name, p in named_parameters.items():
        (g,) = grad(log_pi, [p])
        index = tuple(map(int, np.unravel_index(np.abs(g).argmax(), g.shape)))
        if g.any():
            nonzero_elements.append((name, index))
        numerical = _estimate_derivative(lambda: policy(state).log_prob(action).item(), p, index)
        rows.append([name + format_index(index), f"{g[index]:.7f}", "", f"{numerical:.7f}"])

    other_names = {"s": state, "a": action, "logπ": log_pi}
    explanation = explain(log_pi, named_parameters, pi_inputs, other_names)
    _name_intermediate_nodes(explanation.nodes)
    explanation.title = "How autodiff computes ∇log π(a|s)"
    explanation.introduction = _format_introduction(pi, action, log_pi.item())
    description = (
        f"The closed form is {formulas}. A finite difference perturbs one element, and measures "
        "how log π changes. Each parameter array is checked at its largest gradient."
    )
    explanation.gradient_check = description, rows
    if nonzero_elements:
        name, index = nonzero_elements[0]
        explanation.example = f"One element, in full:\n{explanation.element(name, *index)}"
    return explanation


def _format_introduction(pi: Any, action: Array, log_pi: float) -> str:
    if isinstance(pi, Categorical):
        probabilities = summarize_array(detach(pi.probs())[0], 16)
        distribution, quantity = f"the probabilities π = {probabilities}", "probability"
    else:
        mean, std = (summarize_array(detach(x).ravel()) for x in (pi.mean, pi.std))
        distribution, quantity = f"a Gaussian with μ = {mean} and σ = {std}", "density"
    return (
        f"At the state s, the policy gives {distribution}. The action "
        f"a = {summarize_array(action[0])} was sampled. Its {quantity} is "
        f"π(a|s) = {format_number(np.exp(log_pi))}, so log π = {format_number(log_pi)}."
    )


def _name_intermediate_nodes(nodes: list[TracedNode]) -> None:
    """Give the intermediate nodes of the built-in policies conventional names, as z1 and h1."""
    names = {}
    for node in nodes:
        operation, input_names = node.node_type, [x.name for x in node.inputs.values()]
        if operation == "affine" and re.fullmatch(r"W\d+", input_names[1]):
            names[node] = "z" + input_names[1][1:]
        elif operation in ACTIVATIONS and re.fullmatch(r"z\d+", names.get(node.inputs[0], "")):
            names[node] = "h" + names[node.inputs[0]][1:]
        elif operation == "matmul" and input_names[1].startswith("θ"):
            names[node.inputs[0]] = "x(s)"  # the feature vector
        elif operation == "exp" and input_names == ["logσ"]:
            names[node] = "σ"
        elif operation == "log_softmax":
            names[node] = "log_probs"
            node.note = f"so π = {summarize_array(np.exp(node.value[0]), 16)}"
    for node, name in names.items():
        if re.fullmatch(r"[vc]\d+", node.name):  # replace only a generated name
            node.name = name
    nodes[-1].note = f"so π(a|s) = {format_number(np.exp(nodes[-1].value.item()))}"


def _compute_closed_forms(
    pi: Any, action: Array
) -> tuple[dict[str, Tensor], dict[str, Array], str]:
    """Return the distribution's inputs, the gradient of log π for each, and their formulas."""
    if isinstance(pi, Categorical):
        e = np.exp(pi.logits.data - pi.logits.data.max())
        gradient = (np.arange(e.size) == action) - e / e.sum()
        return {"logits": pi.logits}, {"logits": gradient}, "∂logπ/∂logits = onehot(a) − π"
    if isinstance(pi, Gaussian):
        sigma = np.exp(detach(pi.log_std))
        z = (action - detach(pi.mean)) / sigma
        formulas = "∂logπ/∂μ = (a − μ)/σ² and ∂logπ/∂logσ = (a − μ)²/σ² − 1"
        return {"μ": pi.mean, "logσ": pi.log_std}, {"μ": z / sigma, "logσ": z**2 - 1}, formulas
    raise TypeError(
        f"the policy returned a {type(pi).__name__}, but only Categorical and Gaussian have a "
        "closed form. Call tg.explain on its log_prob"
    )


def _estimate_derivative(f: Callable[[], float], p: Tensor, index: tuple[int, ...]) -> float:
    """Return ∂f/∂p[index] by finite differences."""
    original_data = p.data

    def evaluate_perturbed(value: Array) -> float:
        data = original_data.copy()
        data[index] = value
        p.data = data
        return f()

    derivative = float(finite_differences(evaluate_perturbed, np.array(original_data[index])))
    p.data = original_data
    return derivative
