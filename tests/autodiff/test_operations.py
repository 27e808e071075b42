"""Every operation against NumPy's value and finite differences, over generated inputs."""

import inspect
import operator

import numpy as np
import pytest
from helpers import find_builtin_primitives
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import tinygrad_pg as tg
from tinygrad_pg.autodiff.functions import affine
from tinygrad_pg.nn.distributions import normal_log_density

AXIS_SIZES = st.sampled_from([2, 3, 1, 2, 3, 0])


def generate_shapes(min_dims=0, axis_sizes=AXIS_SIZES):
    return st.lists(axis_sizes, min_size=min_dims, max_size=3).map(tuple)


def generate_axes(ndim):
    if ndim == 0:
        return st.sampled_from([None, (), 0, -1])
    return st.none() | st.integers(-ndim, ndim - 1) | hnp.valid_tuple_axes(ndim)


def generate_broadcastable_shapes(n):
    axis_sizes = st.sampled_from([0, 1, 1, 1])
    return axis_sizes.flatmap(
        lambda low: hnp.mutually_broadcastable_shapes(
            num_shapes=n, max_dims=3, min_side=low, max_side=2
        )
    )


# Each case draws (the tinygrad_pg function, its NumPy equivalent, the input shapes).


def make_elementwise_case(tg_function, np_function=None, n=1):
    return lambda draw: (
        tg_function,
        np_function or tg_function,
        draw(generate_broadcastable_shapes(n)).input_shapes,
    )


def make_reduction_case(tg_function, np_function=None, axis_sizes=AXIS_SIZES):
    def draw_case(draw):
        shape = draw(generate_shapes(axis_sizes=axis_sizes))
        kwargs = {"axis": draw(generate_axes(len(shape))), "keepdims": draw(st.booleans())}
        return (
            lambda x: tg_function(x, **kwargs),
            lambda x: (np_function or tg_function)(x, **kwargs),
            [shape],
        )

    return draw_case


def make_method_caller(name):
    return lambda x, **kwargs: getattr(x, name)(**kwargs)


def np_logsumexp(x, axis, keepdims):
    return np.log(np.sum(np.exp(x), axis, keepdims=keepdims))


def make_softmax_case(tg_function, transform):
    def draw_case(draw):
        shape = draw(generate_shapes(1))
        axis = draw(generate_axes(len(shape)))

        def compute_expected(x):
            return transform(np.exp(x) / np.exp(x).sum(axis, keepdims=True))

        return lambda x: tg_function(x, axis), compute_expected, [shape]

    return draw_case


def draw_matmul_case(draw):
    strategy = hnp.mutually_broadcastable_shapes(
        signature=np.matmul.signature, max_dims=2, max_side=2
    )
    return operator.matmul, np.matmul, draw(strategy).input_shapes


def make_matmul_case(*input_shapes):
    return lambda draw: (operator.matmul, np.matmul, input_shapes)


def draw_affine_case(draw):
    n, i, o = draw(AXIS_SIZES), draw(POSITIVE_SIZES), draw(POSITIVE_SIZES)
    return affine, lambda x, W, b: x @ W + b, [(n, i), (i, o), (o,)]


def draw_where_case(draw):
    mask, *rest = draw(generate_broadcastable_shapes(3)).input_shapes
    condition = draw(hnp.arrays(bool, mask))
    return lambda a, b: tg.where(condition, a, b), lambda a, b: np.where(condition, a, b), rest


def draw_index_case(draw):
    shape = draw(generate_shapes(1, st.integers(1, 3)))
    repeats = hnp.integer_array_indices(shape, result_shape=st.just((4,)))
    mixed = st.lists(st.integers(0, shape[-1] - 1), max_size=4).map(lambda i: (..., i))
    i = draw(
        hnp.basic_indices(shape, allow_newaxis=True) | repeats | mixed | hnp.arrays(bool, shape)
    )
    return lambda x: x[i], lambda x: x[i], [shape]


def draw_reshape_case(draw):
    shape = draw(generate_shapes())
    order = draw(st.permutations(range(len(shape))))
    f = draw(
        st.sampled_from(
            [
                lambda x: x.transpose(*order),
                lambda x: x.transpose([i - len(shape) for i in order]),
                lambda x: x.T,
                lambda x: x.reshape(shape[::-1]),
                lambda x: x.reshape(1, x.size),
                lambda x: x.squeeze(),
                lambda x: x[None].squeeze(0),
                lambda x: x[None, None].mT,
            ]
        )
    )
    return f, f, [shape]


def draw_concatenate_case(draw):
    shape = draw(generate_shapes(1))
    k = draw(st.integers(0, len(shape) - 1))
    axis = draw(st.sampled_from([k, k - len(shape), None]))
    sizes = draw(st.lists(st.integers(0, 2), min_size=1, max_size=4))
    parts = [(*shape[:k], n, *shape[k + 1 :]) for n in sizes]
    return lambda *xs: tg.concatenate(xs, axis), lambda *xs: np.concatenate(xs, axis), parts


def draw_stack_case(draw):
    shape = draw(generate_shapes())[:2]
    axis = draw(st.integers(-len(shape) - 1, len(shape)))
    parts = [shape] * draw(st.integers(1, 3))
    return lambda *xs: tg.stack(xs, axis), lambda *xs: np.stack(xs, axis), parts


def draw_updated_leaf_case(draw):
    def compute_derivative(x):
        """Return d(x³)/dx, computed after x.data has been replaced."""
        y, before = (x**3).sum(), x.data
        if x.operation is None:
            x.data = before + 1
        (g,) = tg.grad(y, [x], create_graph=True)
        x.data = before
        return g

    return compute_derivative, lambda x: 3 * x**2, [draw(generate_shapes())]


POSITIVE_SIZES = st.integers(1, 3)
CASES = {
    "add": make_elementwise_case(operator.add, n=2),
    "subtract": make_elementwise_case(operator.sub, n=2),
    "multiply": make_elementwise_case(operator.mul, n=2),
    "divide": make_elementwise_case(operator.truediv, n=2),
    "power": make_elementwise_case(lambda a, b: abs(a) ** b, n=2),
    "integer power": make_elementwise_case(lambda x: x**3 + x**-2),
    "negative": make_elementwise_case(operator.neg),
    "abs": make_elementwise_case(tg.abs, np.abs),
    "exp": make_elementwise_case(tg.exp, np.exp),
    "log": make_elementwise_case(lambda x: tg.log(x * x), lambda x: np.log(x * x)),
    "sqrt": make_elementwise_case(lambda x: tg.sqrt(x + 3), lambda x: np.sqrt(x + 3)),
    "sin": make_elementwise_case(tg.sin, np.sin),
    "cos": make_elementwise_case(tg.cos, np.cos),
    "tanh": make_elementwise_case(tg.tanh, np.tanh),
    "sigmoid": make_elementwise_case(tg.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    "softplus": make_elementwise_case(tg.softplus, lambda x: np.log(1 + np.exp(x))),
    "relu": make_elementwise_case(tg.relu, lambda x: x * (x > 0)),
    "maximum": make_elementwise_case(tg.maximum, np.maximum, n=2),
    "minimum": make_elementwise_case(tg.minimum, np.minimum, n=2),
    "clip": make_elementwise_case(tg.clip, np.clip, n=3),
    "where": draw_where_case,
    "sum": make_reduction_case(make_method_caller("sum")),
    "mean": make_reduction_case(
        make_method_caller("mean"), lambda x, **k: x.mean(**k) if x.ndim else x, POSITIVE_SIZES
    ),
    "var": make_reduction_case(
        make_method_caller("var"), lambda x, **k: x.var(**k) if x.ndim else 0 * x, POSITIVE_SIZES
    ),
    "std": make_reduction_case(
        make_method_caller("std"), lambda x, **k: x.std(**k) if x.ndim else 0 * x, POSITIVE_SIZES
    ),
    "max": make_reduction_case(make_method_caller("max"), axis_sizes=POSITIVE_SIZES),
    "min": make_reduction_case(make_method_caller("min"), axis_sizes=POSITIVE_SIZES),
    "logsumexp": make_reduction_case(tg.logsumexp, np_logsumexp, POSITIVE_SIZES),
    "softmax": make_softmax_case(tg.softmax, lambda p: p),
    "log_softmax": make_softmax_case(tg.log_softmax, np.log),
    "normal_log_density": make_elementwise_case(
        normal_log_density, lambda z: np.log(np.exp(-z * z / 2) / np.sqrt(2 * np.pi))
    ),
    "matmul": draw_matmul_case,
    "matrix @ matrix": make_matmul_case((2, 3), (3, 2)),
    "matrix @ vector": make_matmul_case((2, 3), (3,)),
    "vector @ matrix": make_matmul_case((3,), (3, 2)),
    "vector @ vector": make_matmul_case((3,), (3,)),
    "stack @ stack": make_matmul_case((2, 1, 3), (1, 3, 2)),
    "stack @ vector": make_matmul_case((2, 2, 3), (3,)),
    "vector @ stack": make_matmul_case((3,), (2, 3, 2)),
    "empty product": make_matmul_case((2, 0), (0, 3)),
    "affine": draw_affine_case,
    "index": draw_index_case,
    "reshape": draw_reshape_case,
    "astype": make_elementwise_case(lambda x: x.astype(np.float64)),
    "transpose": make_elementwise_case(lambda x: x.T),
    "concatenate": draw_concatenate_case,
    "stack": draw_stack_case,
    "updated leaf": draw_updated_leaf_case,
}


def check_operation(name, data):
    tg_function, np_function, input_shapes = CASES[name](data.draw)
    # Values far from each other and from 0, so that none is near a non-differentiable point.
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    sizes = [int(np.prod(shape)) for shape in input_shapes]
    pool = rng.permutation(np.linspace(0.4, 1.6, sum(sizes))) * rng.choice([-1, 1], sum(sizes))
    parts = zip(np.split(pool, np.cumsum(sizes)), input_shapes, strict=False)
    arrays = [part.reshape(shape) for part, shape in parts]
    tracked = sorted(data.draw(st.sets(st.integers(0, len(arrays) - 1), min_size=1)))

    def apply_operation(*tensors):
        tensor_at = dict(zip(tracked, tensors, strict=True))
        return tg_function(*(tensor_at.get(i, array) for i, array in enumerate(arrays)))

    inputs = [arrays[i] for i in tracked]
    out = apply_operation(*map(tg.Tensor, inputs))
    np.testing.assert_allclose(out.data, np_function(*arrays), rtol=1e-12, atol=1e-14, strict=True)
    # Through sin, so that each VJP's upstream gradient is a Tensor in the second derivative.
    tg.gradcheck(lambda *xs: tg.sin(apply_operation(*xs) / 4), inputs)


@pytest.mark.parametrize("name", CASES)
@settings(max_examples=10)
@given(data=st.data())
def test_operation_value_and_first_two_derivatives(name, data):
    check_operation(name, data)


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@settings(max_examples=200)
@given(data=st.data())
def test_operation_on_many_inputs(name, data):
    check_operation(name, data)


@pytest.mark.slow
def test_every_vjp_has_a_case(monkeypatch):
    primitives = find_builtin_primitives()
    unused = set()

    def wrap_with_spy(key, vjp):
        unused.add(key)
        return lambda *args, **kwargs: (unused.discard(key), vjp(*args, **kwargs))[1]

    for p in primitives:
        monkeypatch.setattr(p, "vjps", {i: wrap_with_spy((p, i), vjp) for i, vjp in p.vjps.items()})
    for name in CASES:
        settings(max_examples=8)(given(st.data())(lambda data: check_operation(name, data)))()  # noqa: B023
    assert len(primitives) > 30
    assert not unused

    public = {name: getattr(tg, name) for name in tg.__all__}
    composed = {
        k for k, f in public.items() if inspect.isfunction(f) and "functions" in f.__module__
    }
    assert composed <= CASES.keys()
