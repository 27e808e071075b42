"""The checks. Each runs one function on small inputs, and diagnoses a wrong result.

A function that fails is then replaced by a reference implementation, which calls tinygrad_pg. So
each mistake is reported once, and a later exercise can be done before an earlier one.
"""

import importlib
import itertools
import sys
import traceback
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from . import algorithms, autodiff, policies
from .assertions import CheckError
from .reference import REFERENCE_IMPLEMENTATIONS

NOT_IMPLEMENTED = "not implemented"
MAX_EXECUTED_LINES = 3_000_000  # of the student's code, per check. Correct code executes far fewer
# {exercise: (module of its checks, its functions)}, in dependency order: ex2 imports ex3.
EXERCISES = {
    "ex1_node": (autodiff, "subtract multiply divide log tanh"),
    "ex3_arrays": (autodiff, "unbroadcast matmul"),
    "ex2_sweep": (autodiff, "nodes_behind backward"),
    "ex4_network": (policies, "new_layer mlp"),
    "ex5_softmax": (policies, "log_softmax softmax_log_pi"),
    "ex6_gaussian": (policies, "gaussian_sample gaussian_log_pi"),
    "ex7_reinforce": (algorithms, "rewards_to_go reinforce_weights policy_gradient ascend"),
    "ex8_critic": (algorithms, "baseline_weights critic_gradient actor_critic_gradients"),
}
CHECKS = {
    (exercise, function_name): getattr(check_module, f"check_{function_name}")
    for exercise, (check_module, function_names) in EXERCISES.items()
    for function_name in function_names.split()
}

NODE_PASSED_TO_NUMPY = "NumPy does not accept a Node. Call your Node function, or pass `.value`."
NODE_USED_AS_ARRAY = "A Node is not an array. Its array is `.value`, and `total` sums it."
# {substring of an exception's type and message: its usual cause in these exercises}
EXCEPTION_HINTS = {
    "does not support ufuncs": NODE_PASSED_TO_NUMPY,
    "not 'Node'": NODE_PASSED_TO_NUMPY,
    "for **": "A Node has no ** operator, so write x * x for a square.",
    "for @": "A Node has no @ operator. Use matmul for Nodes, and `.value` inside a VJP.",
    "'Node' object has no attribute": NODE_USED_AS_ARRAY,
    "'Node' has no len": NODE_USED_AS_ARRAY,
    "'Node' object is not subscriptable": "A Node cannot be indexed. Multiply it by a mask.",
    "has no attribute 'value'": (
        "A NumPy array is being used as a Node. Your functions accept only Nodes, so for an "
        "array use NumPy's, such as np.exp or np.log."
    ),
    "'Node' object is not iterable": NODE_USED_AS_ARRAY,
    "between instances of 'Node'": (
        "Pass a sort key, such as the sequence number: key=lambda node: node.born."
    ),
    "'list' and": "That is a list of arrays. Do the arithmetic before you compute the gradient.",
    "RecursionError": (
        "This is infinite recursion: the function keeps calling itself. On Nodes, an operator such "
        "as * calls your function, so compute with `.value`."
    ),
    "'tuple' object has no attribute": "Each item of `parents` is a (parent, vjp) pair.",
    "mismatch in its core dimension": "The shapes of a matrix product must be (N, n) and (n, m).",
    "The truth value of an array": "An `if` cannot select elementwise. Use np.where.",
    "KeyError: <ex1_node.Node": (
        "That node has no gradient yet. Check the order of the backward pass, and that a node's "
        "first term initializes its gradient."
    ),
    "TimeoutError": "Is that line in an infinite loop?",
}


@contextmanager
def isolate_imports(source_directory):
    """Yield a function that imports from `source_directory`, and unload the exercises on exit."""
    original_path = sys.path.copy()
    sys.path[:0] = [str(source_directory), str(Path(__file__).parent.parent)]
    importlib.invalidate_caches()
    try:
        yield importlib.import_module
    finally:
        sys.path[:] = original_path
        for module_name in (*EXERCISES, "train"):
            sys.modules.pop(module_name, None)


@contextmanager
def limit_executed_lines():
    """Raise TimeoutError in the student's code once it has executed MAX_EXECUTED_LINES lines.

    Unlike a time limit, a line count does not depend on the speed of the computer.
    """
    line_counter = itertools.count()

    def trace_line(frame, event, arg):
        if frame.f_globals.get("__name__") not in EXERCISES:
            return None
        if next(line_counter) > MAX_EXECUTED_LINES:
            raise TimeoutError(f"still running after {MAX_EXECUTED_LINES:,} executed lines")
        return trace_line

    debugger_trace = sys.gettrace()
    sys.settrace(debugger_trace or trace_line)
    try:
        yield
    finally:
        sys.settrace(debugger_trace)


def grade_exercises(source_directory):
    """Return {(exercise, function name): failure message}, with "" for a function that passes."""
    failures = {}
    with isolate_imports(source_directory) as import_module, np.errstate(all="ignore"):
        for (exercise, name), check in CHECKS.items():
            module = None
            try:
                Node, module = import_module("ex1_node").Node, import_module(exercise)
                with limit_executed_lines():
                    check(getattr(module, name), Node)
                failures[exercise, name] = ""
            except Exception as error:
                failures[exercise, name] = _format_failure(error, exercise)
                if module and name in REFERENCE_IMPLEMENTATIONS:
                    setattr(module, name, partial(REFERENCE_IMPLEMENTATIONS[name], Node))
    return failures


def _format_failure(error, exercise):
    if isinstance(error, CheckError):
        return str(error).strip()
    if isinstance(error, NotImplementedError):
        return NOT_IMPLEMENTED
    if isinstance(error, SyntaxError):
        return f"Syntax error: {error}."
    summary = f"{type(error).__name__}: {error}".strip().rstrip(".:") + "."
    hint = next((hint for substring, hint in EXCEPTION_HINTS.items() if substring in summary), "")
    # Report the innermost line that the student wrote, in this exercise's file if there is one.
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if Path(frame.filename).stem in EXERCISES and not frame.name.endswith(("__", "as_node"))
    ]
    frames = [frame for frame in frames if Path(frame.filename).stem == exercise] or frames
    if not frames:
        return f"Your result is not of the type that the docstring gives. Using it raised {summary}"
    location = f"Line {frames[-1].lineno} of {Path(frames[-1].filename).name}"
    return f"{location} raised {summary} {hint}".strip()
