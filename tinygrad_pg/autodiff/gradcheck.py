"""Check VJPs against finite differences."""

from collections.abc import Callable, Sequence

import numpy as np

from .core import Array, Operand
from .grad import grad
from .grad_mode import set_grad_enabled
from .operators import detach
from .tensor import Tensor


def finite_differences(f: Callable[[Array], Operand], x: Array, h: float = 1e-6) -> Array:
    """Return (f(x + h eᵢ) − f(x − h eᵢ)) / 2h for each element i, of shape x.shape + f(x).shape."""
    jacobian = np.zeros(x.shape + detach(f(x)).shape)
    for i in np.ndindex(x.shape):
        offset = np.zeros(x.shape)
        offset[i] = h
        jacobian[i] = (detach(f(x + offset)) - detach(f(x - offset))) / (2 * h)
    return jacobian


def gradcheck(
    f: Callable[..., Operand], inputs: Sequence[Operand], order: int = 2, tolerance: float = 1e-5
) -> None:
    """Raise AssertionError unless f's derivatives at `inputs` match finite differences.

    f may return any shape: the scalar that is checked is Σ u·f, for fixed weights u. Its gradient
    is another function of the inputs, so checking it recursively checks the second derivatives.
    Everything runs in float64. Keep `inputs` away from points where f is not differentiable.
    """
    if order < 1 or isinstance(inputs, np.ndarray | Tensor):
        raise ValueError(
            "gradcheck requires a list of inputs and order >= 1, but got inputs of type "
            f"{type(inputs).__name__} and {order=}"
        )
    arrays = [detach(x).astype(np.float64) for x in inputs]
    with set_grad_enabled(True):
        if mismatch := _find_first_mismatch(f, arrays, "f", order, tolerance, None):
            # Random weights detect any mismatch, but constant ones give values that can be checked
            # by hand. u = 2 exposes a VJP that omits g.
            readable = (_find_first_mismatch(f, arrays, "f", order, tolerance, u) for u in (1, 2))
            raise AssertionError(next(filter(None, readable), mismatch))


def _find_first_mismatch(
    f: Callable[..., Operand],
    arrays: list[Array],
    name: str,
    order: int,
    tolerance: float,
    weight: int | None,
) -> str | None:
    """Describe the first wrong derivative of Σ u·f, if any. u is `weight`, or random for None."""
    shape = detach(f(*map(Tensor, arrays))).shape
    u = weight or np.random.default_rng(order).uniform(0.5, 1.5, shape)
    label = f"Σ {name}" if weight == 1 else f"Σ {weight or 'u'}·{name}"

    def compute_scalar(xs: Sequence[Tensor]) -> Tensor:
        y = (f(*xs) * np.asarray(u, float)).sum()
        return y if isinstance(y, Tensor) else Tensor(y)

    for k, array in enumerate(arrays):

        def evaluate_at(value: Array, k: int = k) -> Tensor:
            return compute_scalar([Tensor(value if i == k else x) for i, x in enumerate(arrays)])

        def compute_gradient(*xs: Tensor, k: int = k) -> Operand:
            try:
                return grad(compute_scalar(xs), [xs[k]], create_graph=True)[0]
            except (TypeError, AttributeError) as error:
                raise TypeError(
                    "the first derivative is correct, but the second calls each VJP on Tensors. "
                    "Write it with the library's functions (tg.cos, not np.cos), or pass order=1"
                ) from error

        xs, derivative = [Tensor(x) for x in arrays], f"∂({label})/∂x{k}"
        (autodiff,), numeric = (
            grad(compute_scalar(xs), [xs[k]]),
            finite_differences(evaluate_at, array),
        )
        is_mismatch = ~np.isclose(autodiff, numeric, rtol=tolerance, atol=tolerance / 10)
        if is_mismatch.any():
            i = tuple(np.argwhere(is_mismatch)[0].tolist())
            return (
                f"the {'higher' if '∂' in name else 'first'} derivative {derivative} differs at "
                f"element {i}, where x{k} is {array[i]:.8g}: autodiff gives {autodiff[i]:.8g}, "
                f"but finite differences give {numeric[i]:.8g}"
            )
        if order > 1 and (
            mismatch := _find_first_mismatch(
                compute_gradient, arrays, derivative, order - 1, tolerance, weight
            )
        ):
            return mismatch
    return None
