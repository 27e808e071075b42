"""Assertions that compare a student's result with the expected one, and with common wrong ones."""

from copy import copy

import numpy as np

from .reference import compute_gradients

DETACHED = (
    "The result is detached from the computation graph, so no gradient flows back. That happens "
    "when you compute with `.value` or NumPy."
)
RETURNS_NONE = "Your function returns None. Is `return` missing?"


class CheckError(Exception):
    """A failed check. Its message is shown to the student."""


class AnyOf:
    """Several wrong results that have the same diagnosis."""

    def __init__(self, *alternatives):
        self.alternatives = alternatives


def assert_true(condition, message):
    if not condition:
        raise CheckError(message)


def format_array(x):
    x = np.asarray(x, float)
    return f"[{', '.join(map(format_array, x))}]" if x.ndim else f"{round(float(x), 4) + 0:g}"


def is_close(actual, expected):
    if isinstance(expected, AnyOf):
        return any(is_close(actual, alternative) for alternative in expected.alternatives)
    return np.shape(actual) == np.shape(expected) and np.allclose(
        actual, expected, rtol=1e-5, atol=1e-7, equal_nan=True
    )


def assert_close(label, actual, expected, mistakes=None):
    """Raise CheckError unless `actual` is an array that is close to `expected`.

    `label` is the subject of the message. `mistakes` maps each diagnosis to the wrong result that
    it explains.
    """
    if actual is None:
        raise CheckError(f"{label} should be {format_array(expected)}, but yours is None.")
    assert_true(
        not hasattr(actual, "parents"),
        f"{label} should be a NumPy array, but yours is a Node. Compute with `.value` here.",
    )
    if is_close(actual, expected):
        return
    diagnosis = next(
        (text for text, wrong in (mistakes or {}).items() if is_close(actual, wrong)), ""
    )
    if np.shape(actual) != np.shape(expected):
        mismatch = f"should have shape {np.shape(expected)}, but yours has {np.shape(actual)}"
    else:
        mismatch = f"should be {format_array(expected)}, but yours is {format_array(actual)}"
    raise CheckError(f"{diagnosis} {label} {mismatch}.")


def call_without_mutation(f, *args):
    """Return f(*args), and raise CheckError if f modified an array argument in place."""
    original_values = [copy(getattr(x, "value", x)) for x in args]
    result = f(*args)
    for x, original in zip(args, original_values, strict=True):
        assert_true(
            not isinstance(original, np.ndarray) or is_close(getattr(x, "value", x), original),
            "You modified an argument in place, and the caller still needs that array. Create a "
            "new one: write x = x + y and not x += y, or start from np.zeros.",
        )
    return result


def require_node(result):
    """Return `result` if it is a Node, and otherwise raise CheckError."""
    assert_true(result is not None, RETURNS_NONE)
    assert_true(
        hasattr(result, "parents"),
        "You return an array or a number, which has no gradient. Return a Node.",
    )
    return result


def require_gradient_list(result, parameters):
    """Return `result` if it has one item per parameter, and otherwise raise CheckError."""
    assert_true(result is not None, RETURNS_NONE)
    assert_true(
        isinstance(result, list | tuple) and len(result) == len(parameters),
        "Return a list with a gradient for each parameter, as `grad` does.",
    )
    return result


def compute_gradient(out, x, g=1.0):
    """Return the gradient of Σ g · out with respect to the Node x, using the graph's VJPs."""
    return compute_gradients(out, g * np.ones(out.value.shape)).get(x, np.zeros(x.value.shape))
