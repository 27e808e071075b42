"""The backward pass and Tensor, against hand-computed values."""

import copy
import gc
import math
import pickle
import re
import sys
import threading
import tracemalloc
import weakref

import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg
from tinygrad_pg.autodiff.core import Node, run_backward, sort_topologically
from tinygrad_pg.autodiff.kernels import SparseGradient


def compute_gradient(f, x):
    x = tg.Tensor(x)
    return tg.grad(f(x).sum(), [x])[0]


def compute_second_derivative(f, x):
    x = tg.Tensor(x)
    (g,) = tg.grad(f(x).sum(), [x], create_graph=True)
    return tg.grad(g.sum(), [x])[0]


def test_grad_accumulates_over_shared_node():
    x = tg.Tensor(2)
    h = x * x
    y = h * h + h
    assert tg.grad(y, [x, h, y]) == [36, 9, 1]


def test_sort_topologically_lists_each_non_leaf_once_after_its_parents():
    x = tg.Tensor(2)
    h = x * x
    unrelated, square = h + 1, h * h
    y = square + h
    assert [id(node) for node in sort_topologically(y)] == [id(h), id(square), id(y)]
    assert [id(node) for node in sort_topologically(unrelated)] == [id(h), id(unrelated)]


def test_run_backward_works_on_plain_nodes():
    h = Node(4.0)  # the example in core.py's docstring
    assert run_backward(h * h + h)[h] == 9


def test_backward_accumulates_into_grad_attribute_and_grad_is_stateless():
    x = tg.Tensor(3)
    h = 2 * x
    y = h * h
    y.backward()
    assert x.grad == 24
    y.backward()
    assert x.grad == 48
    assert h.grad is None
    assert tg.grad(y, [x]) == tg.grad(y, [x]) == [24]


def build_chain(n):
    x = y = tg.Tensor(1.0)
    for _ in range(n):
        y = y + x
    return x, y


@pytest.mark.slow
def test_grad_handles_deep_graph_and_frees_it():
    x, y = build_chain(100_000)
    assert tg.grad(y, [x]) == [100_001]
    leaf = weakref.ref(x)
    del x, y
    assert leaf() is None


def build_fan_in(n):
    x = tg.Tensor(1.0)
    return x, tg.stack([x * 2 for _ in range(n // 3)]).sum()


@pytest.mark.slow
@pytest.mark.parametrize("build_graph", [build_chain, build_fan_in])
def test_grad_cost_is_linear_in_node_count(build_graph):
    def measure_cost(n):
        call_count = 0

        def count_call(*_):
            nonlocal call_count
            call_count += 1

        tracemalloc.start()
        x, y = build_graph(n)
        sys.setprofile(count_call)
        tg.grad(y, [x])
        sys.setprofile(None)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return np.array([call_count, peak])

    assert (measure_cost(30_000) < 12 * measure_cost(3_000)).all()


@pytest.mark.parametrize("create_graph", [False, True])
def test_graph_is_freed_without_cycle_collector(create_graph):
    gc.disable()
    try:
        x = tg.Tensor([1.0, 2.0])
        h = tg.exp(x)
        y = (h * h).sum()
        g = tg.grad(y, [x], create_graph)
        inner = weakref.ref(h)
        del h, y, g
        assert inner() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("index", [[2, 2, 0, 2], np.array([-1, 2, 0, 2]), ((2, 2, 0, 2),)])
def test_getitem_accumulates_gradient_of_repeated_index(index):
    assert_array_equal(compute_gradient(lambda x: x[index], [5, 6, 7]), [1, 0, 3])


def test_matmul_gradient_of_matrix_and_vector():
    A, v = tg.Tensor([[1, 2], [3, 4]]), tg.Tensor([5, 6])
    dA, dv = tg.grad(((A @ v) * [1, 10]).sum(), [A, v])
    assert_array_equal(dA, [[5, 6], [50, 60]])
    assert_array_equal(dv, [31, 42])


@pytest.mark.parametrize("constant", [np.array([6, 8]), [6, 8], (6, 8)])
def test_reflected_operators_accept_constants(constant):
    assert isinstance(constant / tg.Tensor([2, 4]), tg.Tensor)
    assert_array_equal(compute_gradient(lambda x: constant / x, [2, 4]), [-1.5, -0.5])
    assert compute_gradient(lambda x: np.float32(3) * x, 1) == 3


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda t: np.dot(np.ones(2), t),
        lambda t: np.ones(2).dot(t),
        lambda t: np.where([True, False], t, 0),
        lambda t: np.exp(t),
        lambda t: np.sum(t),
        lambda t: np.array([t, t]),
        lambda t: np.array([t[0], t[1]], dtype=object),
        lambda t: np.stack([t, t]),
        lambda t: math.exp(t[0]),
        lambda t: tg.Tensor(t),
        lambda t: t * [t[0], t[1]],
    ],
)
def test_numpy_functions_reject_tensor(invalid_call):
    with pytest.raises(TypeError, match=r"tg\.exp"):
        invalid_call(tg.Tensor([1.0, 2.0]))


def test_tensor_and_grad_dtypes():
    assert compute_gradient(lambda x: x / 4, 7) == 0.25
    assert tg.Tensor([True]).dtype == tg.Tensor(np.float16(1)).dtype == np.float64
    x = tg.Tensor(np.ones(2, np.float32))
    assert (2.0 * tg.tanh(x).mean()).dtype == np.float32
    for create_graph in (False, True):
        assert tg.grad((x * np.ones(2)).sum(), [x], create_graph)[0].dtype == np.float32
    for bad in (lambda: tg.Tensor(1j), lambda: tg.Tensor("1"), lambda: x * 1j):
        with pytest.raises(TypeError, match="real numbers"):
            bad()
    with pytest.raises(TypeError, match="float32 or float64"):
        x.astype(int)


@pytest.mark.parametrize("create_graph", [False, True])
def test_grad_ignores_writes_after_forward_pass(create_graph):
    start, c, index, index_list = np.array([1.0, 2.0]), np.array([3.0, 4.0]), np.array([0, 0]), [1]
    w = tg.Tensor(start)
    y = (w * w * c).sum() + w[index].sum() + w[..., index_list].sum()
    start[:], c[:], index[:], index_list[0] = 0, 0, 1, 0
    tg.SGD([w], lr=1).step([np.ones(2)])
    (g,) = tg.grad(y, [w], create_graph)
    assert_array_equal(tg.detach(g), [6 + 2, 16 + 1])
    if create_graph:
        assert_array_equal(tg.grad(g.sum(), [w])[0], [6, 8])


def test_tensor_data_is_read_only_and_assignable():
    x = tg.Tensor([1.0, 2.0])
    for array in (x.data, (x * 2).data, tg.detach(x), copy.deepcopy(x).data):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    new = np.array([3.0, 4.0])
    x.data = new
    new[0] = 0
    assert_array_equal(pickle.loads(pickle.dumps(x)).data, [3, 4])
    with pytest.raises(ValueError, match=r"\(3,\).*\(2,\)"):
        x.data = np.zeros(3)
    with pytest.raises(ValueError, match="leaf"):
        (x * 2).data = new
    with pytest.raises(TypeError, match="leaf"):
        copy.deepcopy(x * 2)


def test_gradients_share_no_memory():
    a, b = tg.Tensor([1.0]), tg.Tensor([1.0])
    (a + b).sum().backward()
    da, db = tg.grad((a + b).sum(), [a, b])
    a.grad *= 5
    da *= 5
    assert b.grad == db == 1

    h = a * 2
    for xs in ([a, a], [h, b]):
        first, second = tg.grad((h + b.reshape(1)).sum(), xs)
        assert not np.shares_memory(first, second)
        first[0] = second[0] = 0  # and both are writable


def test_vjp_cannot_modify_upstream_gradient():
    double = tg.primitive("double", lambda x: 2 * x, lambda g, out, x: np.multiply(g, 2, out=g))
    a, b = tg.Tensor([1.0]), tg.Tensor([1.0])
    with pytest.raises(ValueError, match="read-only"):
        tg.grad((double(a) + b).sum(), [a, b])


def test_max_and_min_split_gradient_among_ties():
    assert_array_equal(compute_gradient(lambda x: x.max(), [4, 1, 4]), [0.5, 0, 0.5])
    assert_array_equal(compute_gradient(lambda x: x.min(1), [[1, 1], [2, 3]]), [[0.5, 0.5], [1, 0]])
    for f in (tg.maximum, tg.minimum):
        assert compute_gradient(lambda x, f=f: f(x, x), 3) == 1
        assert (
            compute_gradient(lambda x, f=f: f(x, 3), 3)
            == compute_gradient(lambda x, f=f: f(3, x), 3)
            == 0.5
        )


def test_subgradients_at_non_differentiable_points():
    assert (
        compute_gradient(tg.relu, 0) == compute_gradient(tg.abs, 0) == compute_gradient(abs, 0) == 0
    )
    assert_array_equal(compute_gradient(lambda x: tg.clip(x, -1, 1), [-2, -1, 1, 2]), [0, 1, 1, 0])
    assert_array_equal(compute_gradient(lambda x: tg.clip(x, high=1), [-2, 2]), [1, 0])


@pytest.mark.parametrize(
    "rectifier", [tg.relu, lambda x: tg.maximum(x, 0), lambda x: tg.clip(x, 0)]
)
def test_piecewise_functions_block_infinite_gradient(rectifier):
    with np.errstate(divide="ignore"):
        assert_array_equal(compute_gradient(lambda x: tg.sqrt(rectifier(x)), [-1, 4]), [0, 0.25])


def test_relu_blocks_infinite_gradient_in_second_derivative():
    x, w = tg.Tensor([[-1, -2], [1, 2]]), tg.Tensor([3, 4])
    (g,) = tg.grad((tg.relu(x) * w).sum(), [x], create_graph=True)
    with np.errstate(divide="ignore", invalid="ignore"):
        assert_allclose(tg.grad(tg.sqrt((g * g).sum(1)).sum(), [w])[0], [0.6, 0.8])


def test_power_gradient_at_zero():
    assert [compute_gradient(lambda x, n=n: x**n, 0) for n in range(4)] == [0, 1, 0, 0]
    assert [compute_second_derivative(lambda x, n=n: x**n, 0) for n in range(4)] == [0, 0, 2, 0]
    assert_array_equal(
        compute_gradient(lambda x: x ** np.arange(3, dtype=np.uint8), [0, 0, 0]), [0, 1, 0]
    )
    assert compute_gradient(lambda n: 0**n, 2) == 0
    tg.gradcheck(lambda a, b: a**b, [2.0, 0.0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("f", "values", "derivatives"),
    [
        (tg.sigmoid, [0, 1], [0, 0]),
        (tg.tanh, [-1, 1], [0, 0]),
        (tg.softplus, [0, 800], [0, 1]),
        (tg.logsumexp, 800, [0, 1]),
        (tg.softmax, [0, 1], [0, 0]),
        (tg.log_softmax, [-1600, 0], [1, -1]),
    ],
)
def test_exponential_functions_do_not_overflow(f, values, derivatives, dtype):
    x = np.array([-800, 800], dtype)
    assert_array_equal(f(x), values)
    assert_array_equal(compute_gradient(f, x), derivatives)
    assert_array_equal(compute_second_derivative(f, x), [0, 0])


def test_log_softmax_keeps_precision_for_large_logits():
    assert_allclose(tg.log_softmax(np.float32([1e8, 1e8])), np.log([0.5, 0.5]), rtol=1e-6)


def test_grad_raises_instead_of_dropping_gradient():
    x, unused = tg.Tensor([1.0, 2.0]), tg.Tensor([[1.0]])
    scale = tg.primitive("scale", lambda x, k=1: k * x, lambda g, out, x, k=1: k * g)
    with tg.no_grad():
        constant = (x * x).sum()
    for invalid_call, message in [
        (lambda: scale(x, x), "scale has no VJP for argument 1"),
        (lambda: scale(x, k=x), "no VJP"),
        (lambda: tg.where(x, 1, 0), "where has no VJP for argument 0"),
        (lambda: x[x], "no VJP"),
        (lambda: tg.grad(x, [x]), r"scalar.*\(2,\)"),
        (x.backward, "scalar"),
        (lambda: tg.grad(constant, [x]), "no_grad"),
        (lambda: tg.grad(x.sum(), x), r"\[x\]"),
        (lambda: tg.grad(x.sum(), [x.data]), "constant"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            invalid_call()
    assert_array_equal(tg.grad(x.sum(), [unused])[0], [[0]])


def test_grad_rejects_non_leaf_outside_graph():
    W = tg.Tensor([[1.0, 2.0]])
    y = (W * W).sum()
    for new_node in (W[0, 0], W.T, W * 1):
        with pytest.raises(ValueError, match="index the result"):
            tg.grad(y, [new_node])
    assert tg.grad(y, [W])[0][0, 1] == 4


@pytest.mark.parametrize("vjp", [lambda g, out, x: g.T, lambda g, out, x: g.sum(), lambda *_: None])
def test_grad_names_vjp_that_returns_wrong_shape(vjp):
    with pytest.raises(ValueError, match="argument 0 of custom"):
        compute_gradient(tg.primitive("custom", lambda x: x, vjp), np.ones((2, 3)))


def test_no_grad_handles_nesting_exceptions_and_threads():
    x, thread_results = tg.Tensor([1.0]), []
    block = tg.no_grad()
    with block:
        with block:
            pass
        thread = threading.Thread(target=lambda: thread_results.append(x * 2))
        thread.start()
        thread.join()
        assert type(x * 2) is np.ndarray
    with pytest.raises(KeyError), tg.no_grad():
        raise KeyError
    assert type(thread_results[0]) is type(x * 2) is tg.Tensor


def test_create_graph_always_returns_tensors():
    x = tg.Tensor(3.0)
    linear, cubic = 2 * x, x**3
    assert tg.grad(tg.grad(linear, [x], create_graph=True)[0], [x]) == [0]
    with tg.no_grad():
        (g,) = tg.grad(cubic, [x], create_graph=True)
    assert tg.grad(g, [x]) == [18]


def test_comparisons_and_detach_return_constants():
    x = tg.Tensor([1.0, 2.0, 3.0])
    results = [x < 2, x <= 2, x == 2, x != 2, x >= x[1], np.array(2) < x]
    assert all(type(r) is np.ndarray for r in results)
    assert_array_equal(results, [[1, 0, 0], [1, 1, 0], [0, 1, 0], [1, 0, 1], [0, 1, 1], [0, 0, 1]])
    assert_array_equal(compute_gradient(lambda x: x * tg.detach(x), [2, 3]), [2, 3])


def test_gradcheck_reports_first_mismatch():
    def make_cube(vjp):
        return tg.primitive("cube", lambda x: x**3, vjp)

    x = np.array([0.5, 2.0])
    tg.gradcheck(make_cube(lambda g, out, x: g * 3 * x**2), [x], order=3)
    expected_message = r"first .*\(0,\), where x0 is 0.5: autodiff gives 0.5, but .* give 0.75$"
    with pytest.raises(AssertionError, match=expected_message):
        tg.gradcheck(make_cube(lambda g, out, x: g * 2 * x**2), [x])
    with pytest.raises(AssertionError, match=r"first .*Σ 2·f.* gives 0.75, but .* give 1.5$"):
        tg.gradcheck(make_cube(lambda g, out, x: 3 * x**2), [x])  # omits g
    with pytest.raises(AssertionError, match=r"higher .* gives 0, but .* give 3$"):
        tg.gradcheck(make_cube(lambda g, out, x: g * 3 * tg.detach(x) ** 2), [x])
    with pytest.raises(AssertionError, match="first"):
        tg.gradcheck(lambda x: tg.detach(x) ** 3, [x])


def test_transpose_gradient_inverts_permutation():
    c = np.arange(8.0).reshape(2, 2, 2)
    assert_array_equal(
        compute_gradient(lambda x: x.transpose(1, 2, 0) * c, c), np.einsum("jki->ijk", c)
    )


def test_in_place_operator_rejects_parameter_update_but_allows_running_total():
    p, total = tg.Tensor(1.0), tg.Tensor(0.0)
    with pytest.raises(TypeError, match=r"p\.data"):
        p -= 0.1
    for step in (0.1 * (np.array(2.0) + 0.01 * p), p):
        with pytest.raises(TypeError, match=r"p\.data"):
            p -= step
    total += p
    total *= 3
    assert tg.grad(total, [p]) == [3]


def test_gradcheck_explains_numpy_only_vjp():
    sine = tg.primitive("sine", np.sin, lambda g, out, x: g * np.cos(x))
    tg.gradcheck(sine, [[0.3]], order=1)
    with pytest.raises(TypeError, match=r"tg\.cos.*order=1"):
        tg.gradcheck(sine, [[0.3]])


def test_primitive_copies_reused_buffers():
    out_buffer, grad_buffer = np.zeros(5), np.zeros(5)
    square = tg.primitive(
        "square",
        lambda x: np.multiply(x, x, out=out_buffer[:1]),
        lambda g, out, x: np.multiply(g, 2 * x, out=grad_buffer[:1]),
    )
    a, b = tg.Tensor([2.0]), tg.Tensor([3.0])
    y = (square(a) * square(b)).sum()
    assert (y.item(), *tg.grad(y, [a, b])) == (36, 36, 24)


def test_std_gradient_is_zero_for_equal_elements():
    assert tg.Tensor([5, 5, 5]).std().item() == 0
    assert_array_equal(
        compute_gradient(lambda x: x.std(1), [[5, 5], [1, 3]]), [[0, 0], [-0.5, 0.5]]
    )


def test_where_propagates_nan_gradient_unless_input_is_masked():
    with np.errstate(all="ignore"):
        assert np.isnan(compute_gradient(lambda x: tg.where(x > 1, tg.log(x), 3 * x), 0))
    assert compute_gradient(lambda x: tg.where(x > 1, tg.log(tg.where(x > 1, x, 1)), 3 * x), 0) == 3


def test_documented_single_weight_update_works():
    page = (ROOT / "docs/conventions.md").read_text(encoding="utf-8")
    W = tg.Tensor(np.zeros((1, 2)))
    exec(re.search(r"Changing one weight .*`(.*)`", page)[1], {"W": W})
    assert_array_equal(W.data, [[0.1, 0]])


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sparse_and_dense_gradients_accumulate_together(dtype, create_graph):
    a = np.linspace(1, 2, 2000, dtype=dtype)
    x = tg.Tensor(a)
    h = x * x
    y = h.sum() + h[3] + h[[3, 3, 7]].sum() + (2 * h).sum() + h[5:8].sum() + x[0] * x[1]
    expected_h = np.full(2000, 3.0)
    expected_h[[3, 5, 6, 7]] += [3, 1, 1, 2]
    expected_x = 2 * a * expected_h
    expected_x[:2] += a[1::-1]
    for actual, expected in zip(
        tg.grad(y, [h, x], create_graph), [expected_h, expected_x], strict=True
    ):
        assert type(actual) is (tg.Tensor if create_graph else np.ndarray)
        assert actual.dtype == dtype
        assert_allclose(tg.detach(actual), expected, rtol=1e-6)
    y.backward()
    y.backward()
    assert_allclose(x.grad, 2 * expected_x, rtol=1e-6)
    assert "x" in str(tg.explain(y, x=x))


def test_element_loop_densifies_gradient_once(monkeypatch):
    x = tg.Tensor(np.arange(3000.0))
    y = sum(element * element for element in x) + x.sum()
    dense_calls, to_dense = [], SparseGradient.__array__
    monkeypatch.setattr(
        SparseGradient, "__array__", lambda *a, **k: dense_calls.append(1) or to_dense(*a, **k)
    )
    assert_array_equal(tg.grad(y, [x])[0], 2 * x.data + 1)
    assert len(dense_calls) == 1
