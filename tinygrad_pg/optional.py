"""Packages of the [lab] extra, imported only by the features that use them."""

from importlib import import_module
from typing import Any


def import_optional(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this feature requires {error.name}. In the repository, run pip install ".[lab]"'
        ) from error
