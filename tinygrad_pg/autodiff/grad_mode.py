"""Gradient mode: whether operations record a computation graph."""

from contextvars import ContextVar, Token

# A context variable, so that no_grad() in one thread does not affect the others.
grad_enabled = ContextVar("grad_enabled", default=True)


class set_grad_enabled:
    """Enable or disable recording inside a `with` block, like PyTorch's class of this name."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self.tokens: list[Token[bool]] = []  # a stack, so that one instance can be nested

    def __enter__(self) -> None:
        self.tokens.append(grad_enabled.set(self.enabled))

    def __exit__(self, *exception_info: object) -> None:
        grad_enabled.reset(self.tokens.pop())


def no_grad() -> set_grad_enabled:
    """Inside `with no_grad():`, operations record no graph and return ndarrays, not Tensors."""
    return set_grad_enabled(False)
