"""Checks of exercises 1 to 3. Each takes the student's function f, and their class Node."""

from functools import partial

import numpy as np

import tinygrad_pg as tg

from . import reference
from .assertions import (
    RETURNS_NONE,
    AnyOf,
    CheckError,
    assert_close,
    assert_true,
    call_without_mutation,
    format_array,
    require_node,
)

MISSING_UPSTREAM_GRADIENT = (
    "This is only the local derivative. The chain rule multiplies it by the upstream gradient g."
)


def _run_forward(f, inputs):
    """Return the Node f(*inputs), and a list of its VJP for each input."""
    out = require_node(call_without_mutation(f, *inputs))
    try:
        vjps_by_input = [[vjp for parent, vjp in out.parents if parent is x] for x in inputs]
    except (TypeError, ValueError):
        raise CheckError("`parents` must be a list of (parent, vjp) pairs, as in `add`.") from None
    assert_true(
        all(len(vjps) == 1 and callable(vjps[0]) for vjps in vjps_by_input),
        "Each input must appear in `parents` once, as the Node itself, paired with its VJP, which "
        "is a function of g.",
    )
    return out, [vjp for (vjp,) in vjps_by_input]


def _check_elementwise(f, Node, forward, point, mistakes_by_input):
    """Compare f's VJPs with finite differences: at `point` with g = 10, and then on arrays."""
    context = "At " + " and ".join(f"{name} = {x:g}" for name, x in point.items())
    out, vjps = _run_forward(f, [Node(x) for x in point.values()])
    assert_close(f"{context}, the value", out.value, forward(*point.values()))
    for index, name in enumerate(point):
        expected = 10 * _estimate_derivative(forward, list(point.values()), index)
        mistakes = mistakes_by_input.get(name, {}) | {
            MISSING_UPSTREAM_GRADIENT: expected / 10,
            "The sign is wrong.": -expected,
        }
        label = f"{context}, with g = 10, the VJP for {name}"
        assert_close(label, vjps[index](np.array(10.0)), expected, mistakes)

    arrays, g = [np.array([x, x / 4]) for x in point.values()], np.array([1.0, -2.0])
    context = "For " + " and ".join(map(format_array, arrays))
    _, vjps = _run_forward(f, [Node(x) for x in arrays])
    for index, name in enumerate(point):
        actual = call_without_mutation(vjps[index], g.copy())
        expected = g * _estimate_derivative(forward, arrays, index)
        assert_close(f"{context}, with g = [1, -2], the VJP for {name}", actual, expected)


def _estimate_derivative(forward, inputs, index):
    """Return the elementwise derivative of `forward` for inputs[index], by finite differences."""

    def sum_outputs(x):
        return np.sum(forward(*inputs[:index], x, *inputs[index + 1 :]))

    return tg.finite_differences(sum_outputs, np.array(inputs[index], float))


def check_subtract(f, Node):
    mistakes = {"The minus sign is missing: a larger b makes a − b smaller.": 10}
    _check_elementwise(f, Node, np.subtract, {"a": 3, "b": 2}, {"b": mistakes})


def check_multiply(f, Node):
    same_factor = (
        "The derivative of a · b for one factor is the other factor, and you used the same one."
    )
    mistakes_by_input = {"a": {same_factor: 30}, "b": {same_factor: 20}}
    _check_elementwise(f, Node, np.multiply, {"a": 3, "b": 2}, mistakes_by_input)


def check_divide(f, Node):
    mistakes = {
        "The minus sign is missing: a larger b makes a / b smaller.": 7.5,
        "This is the derivative of 1/b, and a / b is a times that.": -2.5,
        "This divides by b, and not by b².": -15,
    }
    _check_elementwise(f, Node, np.divide, {"a": 3, "b": 2}, {"b": mistakes})


def check_log(f, Node):
    mistakes = {"The derivative of log x is 1/x, and this is 1/out.": 10 / np.log(2)}
    _check_elementwise(f, Node, np.log, {"x": 2}, {"x": mistakes})


def check_tanh(f, Node):
    mistakes = {
        "This has 1 − x², and it needs the output: 1 − out².": 7.5,
        "This has 1 − out, and it needs 1 − out².": 10 * (1 - np.tanh(0.5)),
        "g must multiply all of 1 − out², so put that in parentheses.": 10 - np.tanh(0.5) ** 2,
    }
    _check_elementwise(f, Node, np.tanh, {"x": 0.5}, {"x": mistakes})


def check_unbroadcast(f, Node):
    g = np.array([[1.0, 2, 3], [4, 5, 6]])
    mean_not_sum = "This is a mean. Each use of an element adds a term, so sum them."
    mistakes_by_shape = {
        (3,): {
            mean_not_sum: g.mean(0),
            "This keeps only one row's terms.": g[0],
            "This sums over the last axis, but broadcasting prepends its new axes.": g.sum(1),
            "A prepended axis must be removed, so sum it without keepdims.": g.sum(0)[None],
        },
        (2, 1): {
            mean_not_sum: g.mean(1)[:, None],
            "An axis of size 1 was expanded, and you did not sum over it.": g,
            "Keep the expanded axis, with keepdims=True.": g.sum(1),
        },
        (1, 3): {},
        (): {"There can be more than one prepended axis, and you summed only one.": g.sum(0)},
        (1, 1): {"More than one axis can be expanded, and you summed only one.": g.sum(0)[None]},
        (1,): {"An input can have both a prepended axis and an expanded one.": g.sum(0)},
    }
    for shape, mistakes in mistakes_by_shape.items():
        expected = reference.unbroadcast(Node, g, shape)
        actual = call_without_mutation(f, g, shape)
        assert_close(f"[[1, 2, 3], [4, 5, 6]] summed to {shape}", actual, expected, mistakes)
    g = np.arange(8.0).reshape(2, 2, 2)
    label = "np.arange(8).reshape(2, 2, 2) summed to (1, 2)"
    assert_close(label, call_without_mutation(f, g, (1, 2)), reference.unbroadcast(Node, g, (1, 2)))


def check_matmul(f, Node):
    # Square matrices first, so that a wrong transpose gives a result to diagnose, not an exception.
    A, B, g = np.array([[[1.0, 2], [3, 4]], [[5, 6], [7, 9]], [[0, 1], [0, 0]]])
    out, (vjp_A, vjp_B) = _run_forward(f, [Node(A), Node(B)])
    context = "For A = [[1, 2], [3, 4]] and B = [[5, 6], [7, 9]]"
    elementwise = "In NumPy * is elementwise, and not a matrix product. Use @."
    assert_close(f"{context}, the value", out.value, A @ B, {elementwise: A * B})
    wrong_order = "The factors are in the wrong order."
    transposed = "This is the transpose of the answer. Transpose the other factor, and not g."
    context += ", with g = [[0, 1], [0, 0]],"
    mistakes = {
        "B must be transposed.": g @ B,
        wrong_order: B.T @ g,
        "This is the VJP for B.": A.T @ g,
        elementwise: AnyOf(g * B.T, g * B),
        transposed: B @ g.T,
    }
    assert_close(f"{context} the VJP for A", vjp_A(g), [[6, 9], [0, 0]], mistakes)
    mistakes = {
        "A must be transposed.": A @ g,
        wrong_order: g @ A.T,
        elementwise: AnyOf(A.T * g, A * g),
        transposed: g.T @ A,
    }
    assert_close(f"{context} the VJP for B", vjp_B(g), [[0, 1], [0, 2]], mistakes)

    A, B, g = (
        np.random.default_rng(0).integers(4, size=shape) for shape in [(2, 3), (3, 4), (2, 4)]
    )
    _, reference_vjps = _run_forward(partial(reference.matmul, Node), [Node(A), Node(B)])
    _, vjps = _run_forward(f, [Node(A), Node(B)])
    for name, vjp, reference_vjp in zip("AB", vjps, reference_vjps, strict=True):
        assert_close(f"For shapes (2, 3) and (3, 4), the VJP for {name}", vjp(g), reference_vjp(g))


def check_nodes_behind(f, Node):
    x = Node(2.0)
    u = x + 1
    y = u + u
    result = f(y)
    assert_true(result is not None, RETURNS_NONE)
    nodes, context = list(result), "For u = x + 1 and y = u + u,"
    assert_true(
        all(isinstance(node, Node) for node in nodes), "List only the nodes, without their VJPs."
    )
    assert_true(y in nodes, f"{context} y itself is missing.")
    assert_true(
        u in nodes and x in nodes, f"{context} x is missing. Visit the parents' parents too."
    )
    assert_true(len(set(nodes)) == len(nodes), f"{context} u is used twice, and you list it twice.")
    assert_true(
        len(nodes) == 4,
        f"{context} there are 4 nodes, including the constant 1. You list {len(nodes)}.",
    )
    assert_true(
        list(f(x)) == [x],
        "A second call returns nodes from the first. Start each call with a new set and list.",
    )


def check_backward(f, Node):
    def run_backward(y, x):
        """Return ∂y/∂x from the student's backward pass."""
        gradients = f(y)
        assert_true(isinstance(gradients, dict), "Return a dict, from each node to its gradient.")
        assert_true(
            x in gradients, "x is not in your dict. The backward pass must reach every leaf."
        )
        return gradients[x]

    x = Node(2.0)
    y = 3 * x
    mistakes = {
        "Start from ∂y/∂y = 1, and not from 0.": 0,
        "Start from ∂y/∂y = 1, and not from y.": 18,
    }
    assert_close("For y = 3 * x, ∂y/∂x", run_backward(y, x), 3, mistakes)
    assert_close("For y = 3 * x, ∂y/∂y", f(y).get(y), 1)
    mistakes = {
        "The upstream gradient of a VJP must be its own node's gradient.": 3,
        "Visit the nodes from y back to x, and not forwards.": 0,
    }
    assert_close("For y = 5 * (3 * x), ∂y/∂x", run_backward(5 * y, x), 15, mistakes)
    overwritten = "x is used twice, and you kept only one of its terms. Accumulate their sum."
    assert_close("For y = x + x, ∂y/∂x", run_backward(x + x, x), 2, {overwritten: 1})

    wrong_order = (
        "The gradient of u was propagated before it was fully accumulated. Visit the nodes in "
        "reverse topological order, from the largest sequence number (`born`) to the smallest."
    )
    visited_twice = (
        "A part of the gradient of u was propagated, and later all of it. Visit each node once."
    )
    mistakes = {wrong_order: AnyOf(3, 30), visited_twice: AnyOf(36, 63, 66)}
    u = 3 * x
    outputs = {"2 * (5 * u) + u": 2 * (5 * u) + u, "u + 2 * (5 * u)": u + 2 * (5 * u)}
    for formula, y in outputs.items():
        assert_close(f"For u = 3 * x and y = {formula}, ∂y/∂x", run_backward(y, x), 33, mistakes)

    x, b, c = Node([1.0, 2.0]), Node(5.0), Node([0.0, 0.0])
    y = Node(0.0, [(x + b + x, lambda g: g * np.ones(2))])
    label = "For y = sum(x + b + x), with two elements in x and a scalar b, ∂y/∂b"
    still_broadcast = "Apply the VJPs with the function that is given, which calls `unbroadcast`."
    assert_close(label, run_backward(y, b), 2, {still_broadcast: [1, 1]})
    y = Node(0.0, [(x + c + x, lambda g: g * np.ones(2))])
    aliased = "Two gradients share one array, and += modified both in place. Write a = a + b."
    assert_close("For y = sum(x + c + x), ∂y/∂c", run_backward(y, c), [1, 1], {aliased: [2, 2]})

    vjp_calls = []
    x = y = Node(1.0, [(Node(1.0), lambda g: vjp_calls.append(g) or g)])
    for _ in range(8):
        y = y + y
    assert_close(
        "After y = y + y eight times, the gradient of the first y", run_backward(y, x), 256
    )
    assert_true(
        len(vjp_calls) == 1,
        f"Your gradients are correct, but after y = y + y eight times one VJP ran {len(vjp_calls)} "
        "times. You follow every path through the graph. Accumulate a node's whole gradient first, "
        "and then visit it once.",
    )
