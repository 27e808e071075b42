"""Display formulas for the built-in operations. The VJPs that are executed are in autodiff/.

A name in braces is a parameter of the VJP, and is replaced by the name of that node in the graph.
"""

from ..autodiff import functions as f
from ..autodiff import operators as op
from ..autodiff.core import Primitive, _saved_leaf_value, add, multiply
from ..nn.distributions import normal_log_density

# The operations that are not written as name(arguments).
OPERATOR_FORMATS: dict[Primitive, str] = {
    add: "{0} + {1}",
    op.subtract: "{0} - {1}",
    multiply: "{0} * {1}",
    op.divide: "{0} / {1}",
    op.negative: "-{0}",
    op._constant_power: "{0} ** {1}",
    op._general_power: "{0} ** {1}",
    f.affine: "{0} @ {1} + {2}",
    **dict.fromkeys([*op._MATMUL_BY_NDIM.values(), op._batched_matmul], "{0} @ {1}"),
}

_MATMUL_FORMULAS = ("{g} {B}ᵀ", "{A}ᵀ {g}")
_SUM_FORMULAS = ("{g}, copied to each element that was summed",)
_EXTREMUM_FORMULAS = ("{g} where {x} equals {out}, shared among ties; else 0",)

# The VJP g · ∂out/∂x for each argument x, or "" if that argument is not differentiable.
VJP_FORMULAS: dict[Primitive, tuple[str, ...]] = {
    add: ("{g}", "{g}"),
    op.subtract: ("{g}", "−{g}"),
    multiply: ("{g} · {b}", "{g} · {a}"),
    op.divide: ("{g} / {b}", "−{g} · {a} / {b}²"),
    op.negative: ("−{g}",),
    op.absolute: ("{g} · sign({x})",),
    op.log: ("{g} / {x}",),
    op.where: ("", "{g} where {condition} holds; else 0", "0 where {condition} holds; else {g}"),
    op._constant_power: ("{g} · {n} · {x}^({n} − 1)",),
    op._general_power: ("{g} · {b} · {a}^({b} − 1)", "{g} · {out} · log({a})"),
    op._MATMUL_BY_NDIM[2, 2]: _MATMUL_FORMULAS,
    op._MATMUL_BY_NDIM[2, 1]: ("{g} {v}ᵀ", "{A}ᵀ {g}"),
    op._MATMUL_BY_NDIM[1, 2]: ("{g} {B}ᵀ", "{u}ᵀ {g}"),  # a vector on the left is a row
    op._MATMUL_BY_NDIM[1, 1]: ("{g} · {v}", "{g} · {u}"),
    op._batched_matmul: _MATMUL_FORMULAS,
    op._sum: _SUM_FORMULAS,
    op._sum_dropping_axes: _SUM_FORMULAS,
    op.amax: _EXTREMUM_FORMULAS,
    op.amin: _EXTREMUM_FORMULAS,
    op.reshape: ("{g}, in the shape of {x}",),
    op.transpose: ("{g}, with its axes permuted back",),
    op.cast: ("{g}",),
    op.gather: ("{g} at the selected indices; else 0",),
    op.scatter_add: ("the elements of {g} that {x} was added to",),
    f.exp: ("{g} · {out}",),
    f.sqrt: ("{g} / (2 · {out})",),
    f.sin: ("{g} · cos({x})",),
    f.cos: ("−{g} · sin({x})",),
    f.tanh: ("{g} · (1 − {out}²)",),
    f.softplus: ("{g} · sigmoid({x})",),
    f.sigmoid: ("{g} · {out} · (1 − {out})",),
    f.relu: ("{g} where {x} > 0; else 0",),
    f.maximum: (
        "{g} where {a} > {b}, {g}/2 at a tie; else 0",
        "{g} where {b} > {a}, {g}/2 at a tie; else 0",
    ),
    f.minimum: (
        "{g} where {a} < {b}, {g}/2 at a tie; else 0",
        "{g} where {b} < {a}, {g}/2 at a tie; else 0",
    ),
    f._clip: (
        "{g} where {low} ≤ {x} ≤ {high}; else 0",
        "{g} where {x} < {low}; else 0",
        "{g} where {x} > {high}; else 0",
    ),
    f.affine: ("{g} {W}ᵀ", "{x}ᵀ {g}", "the sum of the rows of {g}"),
    f._log_softmax: ("{g} − exp({out}) · Σ{g}",),
    f._logsumexp: ("{g} · softmax({x})",),
    f._concatenate_pair: (
        "the part of {g} that came from {a}",
        "the part of {g} that came from {b}",
    ),
    normal_log_density: ("−{g} · {z}",),
    _saved_leaf_value: ("{g}",),
}

# In these, the derivative for each of the first two arguments is an element of the other one.
BILINEAR_OPERATIONS = {multiply, f.affine, op._batched_matmul, *op._MATMUL_BY_NDIM.values()}

# The definition of each operation whose name is not self-explanatory.
DEFINITIONS: dict[Primitive, str] = {
    f._log_softmax: "{x} − log Σ exp({x})",
    f._logsumexp: "log Σ exp({x})",
    f.softplus: "log(1 + exp({x}))",
    f.sigmoid: "1 / (1 + exp(−{x}))",
    f.relu: "max({x}, 0)",
    normal_log_density: "−{z}²/2 − ½ log 2π",
}
