"""Validate the value of a setting against its declared type, choices and bounds."""

import ast
import difflib
import json
import math
from collections.abc import Iterable
from contextlib import suppress
from numbers import Integral, Real
from typing import Any

import numpy as np

from .settings import SETTING_FIELDS, Settings


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return ": did you mean …?" with the closest valid name, or "" if none is close."""
    name = name.lower().replace("-", "_").replace("learning_rate", "lr")
    matches = difflib.get_close_matches(name, list(valid_names), n=1)
    return f": did you mean {matches[0]!r}?" if matches else ""


def validate_setting(name: str, value: Any) -> Any:
    """Return `value` converted to the setting's type. Raise ValueError if it is invalid."""
    if name not in SETTING_FIELDS:
        raise ValueError(f"there is no setting {name!r}{format_suggestion(name, SETTING_FIELDS)}")
    value_type, choices = SETTING_FIELDS[name]["value_type"], SETTING_FIELDS[name]["choices"]
    if value is None and getattr(Settings, name) is None:
        return None
    if value_type in (int, float):
        return _validate_number(name, value, value_type)
    if value_type is tuple:
        if not isinstance(value, list | tuple) or len(value) > 16:
            raise ValueError(f"{name} must be a list of at most 16 sizes, but is {value!r}")
        return tuple(_validate_number(name, size, int) for size in value)
    if choices and value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, but is {value!r}")
    if value_type is bool and not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be true or false, but is {value!r}")
    return _validate_kwargs(name, value) if value_type is dict else value_type(value)


def _validate_kwargs(name: str, value: Any) -> Any:
    """Return a copy of a dict that survives a round trip through JSON or a Python literal."""
    with suppress(SyntaxError, TypeError, ValueError):
        value = ast.literal_eval(value) if isinstance(value, str) else value
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            if is_json_round_trippable(value):
                return json.loads(json.dumps(value))
            return ast.literal_eval(repr(value))
    raise ValueError(
        f"{name} must be a JSON object, or a dict of Python numbers, strings, tuples, lists, sets "
        f"and dicts, but is {value!r}. For other values, pass a function that creates the env"
    )


def is_json_round_trippable(value: Any) -> bool:
    """Return whether JSON preserves `value`. It turns tuples into lists, and keys into strings."""
    with suppress(TypeError, ValueError):
        return bool(json.loads(json.dumps(value, allow_nan=False)) == value)
    return False


def _is_finite(value: Any) -> bool:
    return bool(abs(value) < 1e300)  # math.isfinite overflows on a large enough integer


def _validate_number(name: str, value: Any, value_type: type) -> Any:
    low, high = SETTING_FIELDS[name]["bounds"]
    if isinstance(value, bool) or not isinstance(value, Real) or not _is_finite(value):
        raise ValueError(f"{name} must be a finite number, but is {value!r}")
    if value_type is int and not (isinstance(value, Integral) or float(value).is_integer()):
        raise ValueError(f"{name} must be an integer, but is {value!r}")
    if not low <= float(value) <= high:
        valid_range = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise ValueError(f"{name} must be {valid_range}, but is {value!r}")
    return value_type(value)
