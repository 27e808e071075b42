"""A module is an object that holds parameters."""

from copy import deepcopy
from reprlib import recursive_repr
from typing import Any, Self

from ..autodiff.tensor import Tensor
from .traversal import walk_objects


class Module:
    """Subclass this, keep Tensors in attributes, and define `__call__`.

    The parameters are all the leaf Tensors that are reachable through attributes, lists, tuples,
    dicts and the variables of functions. Nothing is registered, and a shared Tensor counts once.
    """

    def named_parameters(self) -> dict[str, Tensor]:
        """Return each parameter under its path, such as "network.layers.0.W"."""
        return {
            path: x for path, x in walk_objects(self) if isinstance(x, Tensor) and not x.operation
        }

    def parameters(self) -> list[Tensor]:
        return list(self.named_parameters().values())

    def __call__(self, x: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define __call__")

    @recursive_repr()
    def __repr__(self) -> str:
        """Return the class name, with the submodules, parameters and options."""
        fields = [
            f"{name}={text}" for name, x in vars(self).items() if (text := _format_attribute(x))
        ]
        return f"{type(self).__name__}({', '.join(fields)})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the module, or raise if a parameter would be shared: deepcopy skips functions."""
        copy = memo[id(self)] = object.__new__(type(self))
        vars(copy).update(deepcopy(vars(self), memo))
        originals = set(self.parameters())
        for path, p in copy.named_parameters().items():
            if p in originals:
                raise TypeError(
                    f"a copy would share {path} with the original, because a function or class "
                    "references it. Write a tg.Module that stores its networks in attributes, "
                    "with methods in place of lambdas"
                )
        return copy


def _format_attribute(x: Any) -> str:
    if isinstance(x, list | tuple):
        items = [text for item in x if (text := _format_attribute(item))]
        return f"[{', '.join(items)}]" if items else ""
    if isinstance(x, Tensor):
        return f"Tensor of shape {x.shape}"
    if isinstance(x, float):
        return f"{x:g}"
    if isinstance(x, Module | str | int):
        return repr(x) if x is not False else ""
    return str(getattr(x, "__name__", ""))  # a function's name
