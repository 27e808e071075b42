"""Traverse the objects that a Python object references, which is how a Module finds parameters."""

import dis
import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache, partial
from types import CodeType, FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from ..autodiff.core import Node, Primitive

Children = Iterable[tuple[Any, Any]]  # (name or index, child) pairs


def get_children(obj: Any) -> Children:
    """Return the objects that `obj` references directly."""
    if isinstance(obj, Node | Primitive | type | ModuleType):
        return ()
    if isinstance(obj, list | tuple | deque):
        return enumerate(obj)
    if isinstance(obj, Mapping):
        return obj.items()
    if isinstance(obj, FunctionType):  # such as lambda s: 2 * tanh(network(s))
        return get_function_variables(obj).items()
    if inspect.ismethod(obj):  # such as network.mean
        return [("self", obj.__self__)]
    if isinstance(obj, partial):
        return [("function", obj.func), *enumerate(obj.args), *obj.keywords.items()]
    return _get_attributes(obj).items()


def walk_objects(
    root: Any, get_children: Callable[[Any], Children] = get_children
) -> Iterator[tuple[str, Any]]:
    """Yield (path, object) once for `root` and for each object reachable from it, depth first."""
    visited, stack = {}, [("", root)]
    while stack:
        path, obj = stack.pop()
        if id(obj) not in visited:
            visited[id(obj)] = obj  # kept alive, so that no later object can reuse its id
            yield path, obj
            prefix = f"{path}." if path else ""
            stack += reversed([(f"{prefix}{name}", child) for name, child in get_children(obj)])


def get_function_variables(f: FunctionType) -> dict[str, Any]:
    """Return the globals that f reads, its closure variables and its default arguments, by name."""
    code, namespace = f.__code__, f.__globals__
    variables = {name: namespace[name] for name in _get_global_names(code) if name in namespace}
    for name, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
        with suppress(ValueError):  # the variable is not assigned yet
            variables[name] = cell.cell_contents
    defaults = f.__defaults__ or ()
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    return variables | dict(zip(names, defaults, strict=True)) | (f.__kwdefaults__ or {})


@cache
def _get_global_names(code: CodeType) -> list[str]:
    # Not code.co_names, which includes the `value` of `cfg.value` and omits comprehensions.
    names = [op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"]
    nested_code = [x for x in code.co_consts if isinstance(x, CodeType)]
    return names + [name for x in nested_code for name in _get_global_names(x)]


def _get_attributes(obj: Any) -> dict[str, Any]:
    """Return the instance attributes, and also the class attributes if `obj` is callable."""
    attributes = dict(getattr(obj, "__dict__", {}))
    for cls in type(obj).__mro__[:-1] if callable(obj) else ():
        for name, value in vars(cls).items():
            if isinstance(value, MemberDescriptorType):  # a slot
                value = getattr(obj, name, None)
            # Methods are skipped, because their globals may be anything in the user's script.
            if not (name.startswith("__") or inspect.isroutine(value)):
                attributes.setdefault(name, value)
    return attributes
