"""Tell whether two functions are the same code with the same values. Their names cannot.

`gae(0)` and `gae(1)` have one name, and so has an env before and after its reward is edited. So
follow a function to all that it reads: its variables, the functions and classes that those hold,
and the envs whose ids it mentions. An installed package is not followed further than its name.
"""

import copyreg
import dis
import hashlib
import random
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..envs import registry
from ..nn.traversal import get_function_variables

LIBRARIES = {*sys.stdlib_module_names, "numpy", "gymnasium", "tinygrad_pg"}
PRIMITIVE_TYPES = (str, bytes, bytearray, int, float, complex, type(None))
# A generator's state changes with every use, and is no part of what the code is.
RNG_TYPES = (np.random.Generator, np.random.RandomState, random.Random)


def compute_fingerprint(root: Any) -> str:
    digest = hashlib.sha256()
    for x, index in walk_dependencies(root):
        text = (
            x if type(x) is bytes else repr(x if type(x) in PRIMITIVE_TYPES else [index]).encode()
        )
        digest.update(text + b"\0")
    return digest.hexdigest()[:16]


def walk_dependencies(root: Any) -> Iterator[tuple[Any, int]]:
    """Yield each use of each object that `root` depends on, with the index of its first use."""
    queue, first_indices, env_ids = [root], dict[int, int](), set()
    for index, x in enumerate(queue):  # which grows, and keeps each object alive with its id
        # Python may or may not share equal constants, so their identity must not count.
        constant = isinstance(x, (*PRIMITIVE_TYPES, tuple, frozenset, CodeType, np.dtype))
        first = index if constant else first_indices.setdefault(id(x), index)
        yield x, first
        if first == index and (children := _get_dependencies(x)):
            queue += [len(children), *children]
        if isinstance(x, str) and registry.is_registered(x) and x not in env_ids:
            env_ids.add(x)
            queue += registry.get_spec_fields(x)


def _get_dependencies(x: Any) -> list[Any]:
    if type(x) in PRIMITIVE_TYPES:
        return []
    if type(x) in (list, tuple):
        return [type(x).__name__, *x]
    if isinstance(x, set | frozenset):
        return ["set", *sorted(x, key=repr)]
    if type(x) is dict:  # a space makes its generator when it is first used
        return ["dict", *((k, v) for k, v in x.items() if k != "_np_random")]
    if isinstance(x, CodeType):  # without its lines, so that comments do not count
        return [x.co_code, x.co_consts, x.co_names]
    if isinstance(x, FunctionType | type | ModuleType):
        return _get_definition(x)
    if isinstance(x, property):
        return [x.fget, x.fset]
    if hasattr(type(x), "__get__") and hasattr(x, "__wrapped__"):  # a static or cached function
        return [x.__wrapped__]
    try:
        if not isinstance(x, RNG_TYPES):
            reduce = copyreg.dispatch_table.get(type(x))
            state = reduce(x) if reduce else x.__reduce_ex__(4)  # what pickle would save
            return [list(part) if isinstance(part, Iterator) else part for part in state]
    except Exception:  # an open file, a lock or a window has no state that can be read
        pass
    return [type(x)]


def _get_definition(x: Any) -> list[Any]:
    name = get_module_name(x)
    if is_user_module(name):
        if isinstance(x, FunctionType):
            return [x.__code__, get_function_variables(x), vars(x), find_imported_modules(x)]
        attributes = {
            k: v for k, v in vars(x).items() if k[:2] != "__" or isinstance(v, FunctionType)
        }
        return [attributes, getattr(x, "__bases__", ())]
    identity = [name, getattr(x, "__qualname__", ""), vars(x).get("__wrapped__")]
    if isinstance(x, FunctionType) and "<locals>" in x.__qualname__:  # such as gae(0.9)
        identity += [cell.cell_contents for cell in x.__closure__ or ()]
    if name.split(".")[0] not in LIBRARIES:
        # Users reinstall packages that they edit.
        identity.append(Path(_get_module_path(name)).read_bytes())
    return identity


def find_imported_modules(f: FunctionType) -> list[ModuleType]:
    """Return the user modules that a function imports when called. This imports them."""
    modules, codes = [], [f.__code__]
    for code in codes:
        codes += [x for x in code.co_consts if isinstance(x, CodeType)]
        instructions = [
            instruction
            for instruction in dis.get_instructions(code)
            if instruction.opname != "EXTENDED_ARG"
        ]
        for level, members, instruction in zip(
            instructions, instructions[1:], instructions[2:], strict=False
        ):
            if instruction.opname != "IMPORT_NAME":
                continue
            with suppress(Exception):  # a plotting module may need a package that is missing
                name = resolve_name(
                    "." * level.argval + instruction.argval, f.__globals__.get("__package__")
                )
                if is_user_module(top := name.split(".")[0]):
                    __import__(name, fromlist=members.argval)
                    modules += [sys.modules[name], sys.modules[top]]
    return modules


def get_module_name(x: Any) -> str:
    """Return the name of the module that defines a function or class, or a module's name."""
    if isinstance(x, FunctionType):
        return str(x.__globals__.get("__name__"))
    return str(x.__name__ if isinstance(x, ModuleType) else x.__module__)


def is_user_module(module: str) -> bool:
    """Return whether this is a script, a notebook or a user's file, not an installed package."""
    if module.split(".")[0] in LIBRARIES:
        return False
    installed = {"site-packages", "dist-packages"} & set(Path(_get_module_path(module)).parts)
    return module == "__main__" or not installed


def _get_module_path(module: str) -> str:
    if module in sys.modules:
        return getattr(sys.modules[module], "__file__", None) or ""
    spec = find_spec(module) if module.isidentifier() else None  # without importing it
    return (spec and spec.origin) or ""
