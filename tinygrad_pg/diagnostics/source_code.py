"""The source code of an operation and of its VJPs, read from the functions that were executed."""

import ast
import inspect
import linecache
from collections.abc import Mapping, Sequence
from functools import lru_cache
from types import CodeType
from typing import Any

import numpy as np

from ..autodiff.core import VJP
from ..autodiff.grad_mode import set_grad_enabled
from ..autodiff.operators import gather
from ..autodiff.tensor import Tensor
from .formatting import format_number, parenthesize_negative
from .formulas import OPERATOR_FORMATS


def format_call(x: Tensor, arg_names: Sequence[str]) -> str:
    """Return the expression that computed x, such as "w * x" or "sum(v, axis=1)"."""
    assert x.operation is not None
    if x.operation in OPERATOR_FORMATS:
        return OPERATOR_FORMATS[x.operation].format(*map(parenthesize_negative, arg_names))
    if x.operation is gather:
        return f"{arg_names[0]}[{_format_subscript(x.kwargs['index'])}]"
    kwargs = [
        f"{name}={format_argument(value)}"
        for name, value in x.kwargs.items()
        if value is not None and value is not False
    ]
    return f"{x.operation.name}({', '.join([*arg_names, *kwargs])})"


def _format_subscript(index: Any) -> str:
    if isinstance(index, np.ndarray) and index.dtype == bool and index.sum() == 1:
        index = tuple(np.argwhere(index)[0])  # a boolean mask that selects one element
    return ", ".join(map(format_argument, index if isinstance(index, tuple) else [index]))


def format_argument(value: Any) -> str:
    """Format an argument that is not a node in Python syntax, or a large array by its shape."""
    if isinstance(value, tuple):
        return f"({', '.join(map(format_argument, value))}{',' * (len(value) == 1)})"
    if isinstance(value, slice):
        parts = [value.start, value.stop] + [value.step] * (value.step is not None)
        return ":".join("" if part is None else str(part) for part in parts)
    if isinstance(value, np.ndarray | list):
        is_small = np.size(value) <= 4
        return str(np.asarray(value).tolist()) if is_small else f"array{np.shape(value)}"
    return "..." if value is ... else format_number(value)


def get_parameter_names(vjp: VJP) -> tuple[str, ...]:
    """Return a VJP's named positional parameters: g, out, and then the operation's arguments."""
    code = getattr(inspect.unwrap(vjp), "__code__", None)
    return tuple(code.co_varnames[: code.co_argcount]) if code else ()


def rename_parameters(vjp: VJP, new_names: Mapping[str, str]) -> tuple[str, set[str]] | None:
    """Return the VJP's body with its parameters renamed, and the parameters whose values it uses.

    Return None if the source is not available.
    """
    vjp = inspect.unwrap(vjp)
    source = _find_function_body(vjp.__code__) if inspect.isfunction(vjp) else None
    if source is None:
        return None
    tree, used_parameters = ast.parse(source), set()
    shape_lookups = [
        x.value for x in ast.walk(tree) if isinstance(x, ast.Attribute) and x.attr == "shape"
    ]
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id in new_names:
            if node not in shape_lookups:  # x.shape does not use the values of x
                used_parameters.add(node.id)
            node.id = new_names[node.id]
    return ast.unparse(tree).removeprefix("return "), used_parameters


@lru_cache(maxsize=256)
def _find_function_body(code: CodeType) -> str | None:
    """Find the function in its source file. Column offsets distinguish lambdas on the same line."""
    try:
        tree = _parse_source("".join(linecache.getlines(code.co_filename)))
    except SyntaxError:
        return None
    # The source position of each instruction, except those that the compiler generated.
    positions = [(line, start) for line, _, start, end in code.co_positions() if end]
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            body = node.body
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            if any(start <= position < end for position in positions):
                return ast.unparse(body)
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            first_line = min([node.lineno, *(x.lineno for x in node.decorator_list)])
            if first_line == code.co_firstlineno:
                statements = node.body[ast.get_docstring(node) is not None :]
                return "\n".join(map(ast.unparse, statements))
    return None


_parse_source = lru_cache(maxsize=8)(ast.parse)


def reconstruct_code(vjp: VJP, x: Tensor, arg_names: Sequence[str]) -> str:
    """Call the VJP on Tensors and format its graph, because one defined in a REPL has no source.

    `arg_names` are the names of g, out, and then each of x's arguments.
    """
    args = [
        Tensor(saved) if isinstance(arg, Tensor) else saved
        for arg, saved in zip(x.inputs, x.saved_inputs, strict=True)
    ]
    args = [Tensor(np.ones_like(x.data)), Tensor(x.data), *args]
    names_by_id = {id(arg): name for arg, name in zip(args, arg_names, strict=True)}

    def format_expression(value: Any, is_nested: bool = True) -> str:
        if not isinstance(value, Tensor):
            return format_argument(value)
        if value.operation is None:
            return names_by_id.get(id(value), "a Tensor")
        operands = [
            format_expression(arg if isinstance(arg, Tensor) else saved)
            for arg, saved in zip(value.inputs, value.saved_inputs, strict=True)
        ]
        call = format_call(value, operands)
        return f"({call})" if is_nested and value.operation in OPERATOR_FORMATS else call

    try:
        with set_grad_enabled(True), np.errstate(all="ignore"):
            return format_expression(vjp(*args, **x.kwargs), is_nested=False)
    except (TypeError, AttributeError):  # the VJP calls NumPy, which does not accept Tensors
        return "(a NumPy VJP whose source is not available)"
