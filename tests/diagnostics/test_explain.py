import re
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import HTML_INJECTION, explain_shared_node, find_builtin_primitives
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.diagnostics.formulas import VJP_FORMULAS
from tinygrad_pg.diagnostics.log_pi import explain_log_pi
from tinygrad_pg.diagnostics.products import compute_products
from tinygrad_pg.diagnostics.source_code import get_parameter_names
from tinygrad_pg.diagnostics.step_formatter import StepFormatter
from tinygrad_pg.experiments.explain_run import explain_first_step


def normalize_whitespace(explanation):
    return " ".join(str(explanation).split())


def extract_svg_text(explanation):
    return "\n".join(ElementTree.fromstring(explanation.render_svg()).itertext())


def test_explain_records_gradient_accumulation_at_shared_node():
    explanation = explain_shared_node()
    steps = [
        (step.node.name, step.parent.name, step.g, step.parent_grad, step.accumulated_grad)
        for step in explanation.steps
    ]
    assert steps == [
        ("y", "v1", 1, 1, 1),
        ("y", "h", 1, 1, 1),
        ("v1", "h", 1, 4, 5),
        ("v1", "h", 1, 4, 9),
        ("h", "x", 9, 18, 18),
        ("h", "x", 9, 18, 36),
    ]
    text = normalize_whitespace(explanation)
    assert "∂y/∂x += g · x code: g * x with x 2 gives 18 accumulated 36" in text
    assert not re.search(
        r"\d", explanation.title
    )  # a number there could be mistaken for the result
    assert explanation.render_svg().count('class="edge"') == 6


def test_explain_substitutes_user_names_into_vjps():
    w, x, b = tg.Tensor(2.0), tg.Tensor(3.0), tg.Tensor(5.0)
    text = normalize_whitespace(tg.explain(w * x + b, w=w, x=x, b=b))
    assert "∂y/∂w = g · x code: g * x with x 3 gives 3" in text
    # The user's a is the VJP's parameter b, and the user's g collides with the upstream gradient.
    text = normalize_whitespace(tg.explain(w / x * b, b=w, a=x, g=b))
    assert "∂y/∂a = −g′ · b / a² code: -g′ * v1 / a" in text
    assert "∂y/∂w = g · (-2) · w^((-2) − 1)" in normalize_whitespace(tg.explain(w**-2, w=w))


def test_explain_preserves_names_of_constants():
    w, p, q, rate = tg.Tensor([1.0, 2.0]), np.ones(2), np.ones(2), 0.5
    y = (w * q + w / p + q * w * rate).sum() ** 2
    titles = [node.title for node in tg.explain(y, w=w, p=p, q=q, rate=rate, n=2).nodes]
    assert {"v1 = w * q", "v2 = w / p", "v4 = q * w", "v5 = v4 * rate", "y = v7 ** 2"} < set(titles)
    assert titles.count("q (constant)") == 1


def explain_every_operation():
    """Explain one graph that contains each built-in operation."""
    rng = np.random.default_rng(0)
    A, B, v = (tg.Tensor(rng.uniform(0.5, 2, shape)) for shape in [(2, 3), (3, 2), 3])
    unary_functions = [
        tg.exp,
        tg.log,
        tg.sqrt,
        tg.abs,
        tg.sin,
        tg.cos,
        tg.tanh,
        tg.sigmoid,
        tg.softplus,
    ]
    unary_functions += [
        tg.relu,
        tg.log_softmax,
        tg.logsumexp,
        lambda x: -x,
        lambda x: x**3,
        lambda x: x.T,
    ]
    outputs = [f(A) for f in unary_functions] + [
        A - v,
        A * v,
        A / v,
        A**v,
        A @ B,
        A @ v,
        v @ B,
        v @ v,
    ]
    outputs += [tg.maximum(A, v), tg.minimum(A, v), tg.clip(A, v / 2, v), tg.where(A > 1, A, v)]
    outputs += [A.max(0), A.min(1), A.sum(1), A[[0, 0], 1:], tg.stack([A, A]) @ B]
    outputs += [tg.Linear(3, 2, rng)(A), tg.Gaussian(v, 0.0).log_prob(np.ones(3))]
    outputs += [A.astype(np.float32), *tg.grad(v[1] ** 3, [v], create_graph=True)]
    return tg.explain(sum((x * rng.normal(size=x.shape)).sum() for x in outputs), A=A, B=B, v=v)


def test_every_built_in_vjp_has_formula():
    built_ins = find_builtin_primitives()
    assert len(built_ins) > 40
    for p in built_ins:
        assert {i for i, formula in enumerate(VJP_FORMULAS[p]) if formula} == p.vjps.keys(), p
    covered = {node.node_type for node in explain_every_operation().nodes}
    assert {p.name for p in VJP_FORMULAS} - covered == {"saved_value"}


def test_symbolic_formulas_evaluate_to_vjp_results():
    to_python = {"} {": "} @ {", "ᵀ {": "ᵀ @ {", "ᵀ": ".swapaxes(-1, -2)", "·": "*", "−": "-"}
    to_python |= {"²": "**2", "^": "**", "Σ{g}": "{g}.sum(-1, keepdims=True)", "{": "", "}": ""}
    checked_count = 0
    for step in explain_every_operation().steps:
        x = step.node.tensor
        formula = VJP_FORMULAS[x.operation][step.arg_index]
        if re.search(r"[;,]|the ", formula):  # prose, which cannot be evaluated
            continue
        names = get_parameter_names(x.operation.vjps[step.arg_index])
        values = dict(zip(names, [step.g, x.data, *x.saved_inputs], strict=False))
        if "ᵀ" in formula:  # a vector is a row on the left of a product, and a column on the right
            shape = (-1, 1) if "v" in values else (1, -1)
            values = {k: a.reshape(shape) if a.ndim == 1 else a for k, a in values.items()}
        for symbol, code in to_python.items():
            formula = formula.replace(symbol, code)
        value = eval(formula, vars(tg) | {"sign": np.sign} | values)
        assert_allclose(np.ravel(value), step.broadcast_grad.ravel(), rtol=1e-6, err_msg=formula)
        checked_count += 1
    assert checked_count > 100


def test_products_sum_to_each_gradient_element():
    explanation = explain_every_operation()
    formatter = StepFormatter(explanation.nodes)
    assert "{" not in str(explanation)
    for step in explanation.steps:
        products = compute_products(step, formatter)
        for j, term in enumerate(step.parent_grad.flat):
            values = [float(p.g) * float(p.derivative) for p in products[j]]
            assert abs(sum(values) - term) <= 2e-3 * np.abs(values).sum(), step.node.title


def test_element_lists_expected_products_and_validates_arguments():
    x, W = np.array([[1.0, 2.0], [0.0, 4.0]]), tg.Tensor(np.ones((2, 2)))
    explanation = tg.explain(((x @ W) * [[5, 6], [-7, 8]]).sum() + W[0, 0], x=x, W=W)
    assert normalize_whitespace(explanation.element("W", 1, 0)) == (
        "∂y/∂W[1, 0] = 0 + (-18) = -18 0 comes from v4 = W[0, 0]: "
        "The output does not depend on this element, so each derivative is 0. "
        "-18 comes from v1 = x @ W: "
        "g[0, 0] × x[0, 1] = 5 × 2 = 10 g[1, 0] × x[1, 1] = -7 × 4 = -28"
    )
    assert "g[1, 0] × x[1, 0] = -7 × 0 = 0" in explanation.element("W", 0, 0)
    with pytest.raises(ValueError, match="only for W, v1"):
        explanation.element("x", 0, 0)
    with pytest.raises(ValueError, match=r"needs 2 indices, but index is \(0,\)"):
        explanation.element("W", 0)


def test_explain_names_module_parameters_and_does_not_set_grad():
    rng = np.random.default_rng(0)
    first, second = tg.MLP([300, 200, 1], rng), tg.Linear(1, 1, rng)
    scale = tg.Tensor([2.0])
    y = (second(first(np.ones((5, 300)))) * scale).sum()
    explanation = tg.explain(y, first, second, scale=scale)
    leaves = {node.name: node.gradient for node in explanation.nodes if node.node_type == "leaf"}
    np.testing.assert_array_equal(leaves["layers.0.W"], tg.grad(y, first.parameters())[0])
    text = normalize_whitespace(explanation)
    assert "scale was broadcast, so the VJP's result is summed from shape (5, 1) to (1,)" in text
    assert all(
        code in text for code in ("g @ W.T", "∂y/∂W = v3ᵀ g code: v3.T @ g", "g.sum(axis=0)")
    )
    assert max(map(len, str(explanation).splitlines())) <= 80
    assert scale.grad is None
    assert len(explanation.render_html()) < 3_000_000


def test_explain_reports_no_broadcasting_for_vector_matrix_product():
    rng = np.random.default_rng(0)
    assert "broadcast" not in str(tg.explain(tg.Linear(3, 2, rng)(tg.Tensor(np.ones(3))).sum()))


def test_explain_shows_code_of_custom_vjp():
    def compute_incorrect_vjp(g, out, x):
        """Ignore g. This docstring must not appear in the displayed code."""
        return 7 * x

    w = tg.Tensor(2.0)
    y = 3 * tg.primitive("exp", lambda x: x**3, compute_incorrect_vjp)(w)
    explanation = tg.explain(y, w=w)
    assert "∂y/∂w = g · ∂v1/∂w code: 7 * w with w 2 gives 14" in normalize_whitespace(explanation)
    assert "This VJP is incorrect" in explanation.element("w")

    repl_vjp = eval(compile("lambda g, out, x: g * (1 + tg.cos(x))", "<stdin>", "eval"))
    y = tg.primitive("sine", np.sin, repl_vjp)(w)
    assert "code: g * (1 + cos(w))" in normalize_whitespace(tg.explain(y, w=w))


def test_explain_locates_first_non_finite_value_and_gradient():
    x = tg.Tensor(np.arange(100.0).reshape(10, 10) - 23)
    with np.errstate(all="ignore"):
        explanation = tg.explain((1 / x).sum(), x=x)
    text = normalize_whitespace(explanation)
    assert "first non-finite value is in v1 = 1 / x: inf at [2, 3]." in text
    assert "⚠ inf at [2, 3]" in extract_svg_text(explanation)

    x = tg.Tensor([1.0, 0.0])
    explanation = tg.explain(tg.sqrt(x * 2).sum(), x=x)
    assert "is ∂y/∂v1, from v2 = sqrt(v1): inf at [1]." in normalize_whitespace(explanation)
    assert explanation.render_svg().count(' non-finite"') == 2  # x and v1
    assert "nan" not in explanation.element("v1", 1)


def test_large_graph_is_elided_in_text_and_not_rendered(tmp_path):
    y = tg.Tensor(1.0)
    for _ in range(3000):
        y = -y
    explanation = tg.explain(y)
    assert len(str(explanation).splitlines()) < 1500
    assert explanation._repr_html_() is None
    with pytest.raises(ValueError, match="at most 300 nodes"):
        explanation.save(tmp_path / "graph.svg")
    assert not list(tmp_path.iterdir())


def test_explain_supports_empty_arrays_and_single_leaf():
    x = tg.Tensor(np.zeros((0, 3)))
    for y in (x.sum(), x.T.sum(), tg.Tensor(1.0)):
        assert "RESULT" in str(tg.explain(y)) and "<svg" in tg.explain(y).render_html()


def test_svg_escapes_node_names():
    explanation = explain_shared_node(HTML_INJECTION[:9] + "\\N&amp;{g}")
    assert "</script>\\N&amp;{g} (leaf)" in extract_svg_text(explanation)
    assert explain_shared_node()._repr_html_().startswith("<iframe")


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "Acrobot-v1", "FrozenLake-v1"])
def test_explain_first_step_svg_contains_every_value_and_gradient(env):
    explanation = explain_first_step(env)
    tokens = extract_svg_text(explanation).replace("[", " ").replace("]", " ").split()
    for node in explanation.nodes:
        for array in [node.value] + [node.gradient] * (node.gradient is not None):
            assert {f"{x + 0:.4g}" for x in array.flat} <= set(tokens), node.title
    assert f"π(a|s) = {np.exp(explanation.nodes[-1].value.item()):.4g}" in explanation.introduction


@pytest.mark.parametrize(
    "make_policy",
    [
        tg.SoftmaxPolicy,
        tg.GaussianPolicy,
        lambda network: tg.GaussianPolicy(network, np.ones(4)),
        lambda network: tg.GaussianPolicy(network, std_range=(0.1, 2), bound_mean=True),
    ],
)
def test_autodiff_closed_form_and_finite_differences_agree(make_policy):
    rng = np.random.default_rng(0)
    policy = make_policy(tg.MLP([3, 8, 4], rng, output_gain=1, dtype=np.float32))
    original_data = [p.data for p in policy.parameters()]
    _, (_, *table) = explain_log_pi(policy, rng.normal(size=(1, 3)), rng).gradient_check
    rows = [[float(x) for x in row[1:] if x] for row in table]
    assert sum(len(row) == 3 for row in rows) >= 4
    assert all(np.ptp(row) < 1e-6 for row in rows)
    assert all(p.data is data for p, data in zip(policy.parameters(), original_data, strict=True))
