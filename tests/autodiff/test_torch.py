"""PyTorch as an oracle."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_pg as tg

dev, extended = pytest.mark.dev, pytest.mark.extended


@pytest.fixture(scope="module")
def torch():
    import torch

    return torch


def assert_close(actual, expected):
    assert_allclose(tg.detach(actual), expected.detach().numpy(), rtol=1e-9, atol=1e-9, strict=True)


def sample_operation(rng, torch, shapes):
    """Return an operation on earlier results: (tg function, torch function, input indices)."""

    def choose(options):
        return options[rng.integers(len(options))]

    def is_broadcastable(shape):
        return all(m == n or 1 in (m, n) for m, n in zip(shape[::-1], a[::-1], strict=False))

    i = max(rng.integers(len(shapes), size=2))  # biased to recent results, for depth
    a = shapes[i]
    j = choose([k for k, shape in enumerate(shapes) if is_broadcastable(shape)])
    c, mask = rng.normal(size=a), rng.random(a) < 0.5
    tc, tmask = torch.tensor(c), torch.tensor(mask)

    def make_pair(f, *inputs):
        return lambda *x: f(tg, *x), lambda *x: f(torch, *x), inputs

    name = choose(["sin", "cos", "tanh", "sigmoid", "relu", "abs"])
    arithmetic = choose([operator.add, operator.sub, operator.mul])
    extreme = choose(["maximum", "minimum"])
    options = [
        make_pair(lambda m, x: getattr(m, name)(x), i),
        make_pair(lambda m, x: m.exp(m.sin(x)) - m.log(1 + x**2) * m.sqrt(x * x + 1), i),
        make_pair(lambda m, x: -m.clip(x, -0.7, 0.9), i),
        make_pair(lambda m, x, y: arithmetic(x, y), i, j),
        make_pair(lambda m, x, y: arithmetic(y, x), i, j),
        make_pair(lambda m, x, y: x / (1.5 + m.cos(y)), i, j),
        make_pair(lambda m, x, y: (1.5 + m.sin(x)) ** m.tanh(y), i, j),
        # The shift avoids near-ties, which rounding could break differently in the two.
        make_pair(lambda m, x, y: getattr(m, extreme)(x, y + 0.123), i, j),
        (tg.softplus, lambda x: torch.nn.functional.softplus(x, threshold=100), [i]),
        (lambda x: arithmetic(c, x), lambda x: arithmetic(tc, x), [i]),
        (lambda x, y: tg.where(mask, x, y), lambda x, y: torch.where(tmask, x, y), [i, j]),
    ]
    if a:
        axis, keepdims = int(rng.integers(-len(a), len(a))), bool(rng.integers(2))
        rows, soft = rng.integers(a[0], size=3).tolist(), choose(["softmax", "log_softmax"])
        order = rng.permutation(len(a)).tolist()
        options += [
            make_pair(lambda m, x: x.sum(axis, keepdims), i),
            make_pair(lambda m, x: x.mean(axis, keepdims), i),
            make_pair(lambda m, x: m.logsumexp(x, axis, keepdims), i),
            make_pair(lambda m, x: getattr(m, soft)(x, axis), i),
            make_pair(lambda m, x: x[rows], i),
            make_pair(lambda m, x: x.reshape(a[::-1])[..., ::2], i),
            (lambda x: (x + c).max(axis, keepdims), lambda x: (x + tc).amax(axis, keepdims), [i]),
            (lambda x: (x + c).min(axis, keepdims), lambda x: (x + tc).amin(axis, keepdims), [i]),
            (lambda x: x.transpose(order), lambda x: x.permute(order), [i]),
        ]
        if np.prod(a) < 30:
            options.append(make_pair(lambda m, x: m.concatenate([x, 2 * x, x], axis), i))
            options.append(make_pair(lambda m, x: m.stack([x, x * x], axis), i))
        for k, b in enumerate(shapes):
            if 0 < len(b) < 3 and b[0] == a[-1]:
                options.append(make_pair(lambda m, x, y: x @ y, i, k))
    return choose(options)


@pytest.mark.parametrize(
    "first_seed",
    [pytest.param(seed, marks=extended if seed else dev) for seed in range(0, 2000, 500)],
)
def test_random_graphs_match_torch_in_value_gradient_and_hessian_vector_product(torch, first_seed):
    for seed in range(first_seed, first_seed + 500):
        rng = np.random.default_rng(seed)
        arrays = [rng.normal(size=rng.integers(1, 4, rng.integers(4))) for _ in range(3)]
        actual = [tg.Tensor(x) for x in arrays]
        expected = [torch.tensor(x, requires_grad=True) for x in arrays]
        for _ in range(rng.integers(3, 15)):
            f, torch_f, inputs = sample_operation(rng, torch, [x.shape for x in actual])
            actual.append(f(*(actual[i] for i in inputs)))
            expected.append(torch_f(*(expected[i] for i in inputs)))
            assert_close(actual[-1], expected[-1])

        y, ty = sum(tg.sin(x).mean() for x in actual), sum(torch.sin(x).mean() for x in expected)
        g = tg.grad(y, actual[:3], create_graph=True)
        torch_g = torch.autograd.grad(ty, expected[:3], create_graph=True)
        v = [rng.normal(size=x.shape) for x in arrays]
        Hv = tg.grad(sum((a * b).sum() for a, b in zip(g, v, strict=True)), actual[:3])
        torch_Hv = torch.autograd.grad(torch_g, expected[:3], [torch.tensor(x) for x in v])
        results = [*tg.grad(y, actual[:3]), *g, *Hv], [*torch_g, *torch_g, *torch_Hv]
        for a, b in zip(*results, strict=True):
            assert_close(a, b)


@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 4, 1)])
@pytest.mark.parametrize("head", ["categorical", "gaussian"])
@dev
def test_distributions_match_torch(torch, head, shape):
    D, rng = torch.distributions, np.random.default_rng(0)
    arrays = rng.normal(size=(4, *shape))
    x = [tg.Tensor(a) for a in arrays]
    tx = [torch.tensor(a, requires_grad=True) for a in arrays]
    if head == "categorical":
        p, q = tg.Categorical(x[0]), tg.Categorical(x[2])
        tp, tq = D.Categorical(logits=tx[0]), D.Categorical(logits=tx[2])
    else:
        p, q = tg.Gaussian(*x[:2]), tg.Gaussian(*x[2:])
        tp, tq = (D.Independent(D.Normal(tx[i], tx[i + 1].exp()), 1) for i in (0, 2))
    a = p.sample(rng)
    assert_allclose(p.mode(), tp.mode.detach().numpy())
    for actual, expected in [
        (p.log_prob(a), tp.log_prob(torch.tensor(a))),
        (p.entropy(), tp.entropy()),
        (p.kl(q), D.kl_divergence(tp, tq)),
    ]:
        assert_close(actual, expected)
        torch_gradients = torch.autograd.grad(
            expected.sum(), tx, retain_graph=True, materialize_grads=True
        )
        for g, torch_g in zip(tg.grad(actual.sum(), x), torch_gradients, strict=True):
            assert_close(g, torch_g)


@pytest.mark.parametrize("maximize", [False, True])
@pytest.mark.parametrize(
    ("name", "options"), [("SGD", {}), ("Adam", {}), ("Adam", {"betas": (0.5, 0.9), "eps": 1e-3})]
)
@dev
def test_optimizers_match_torch_over_100_steps(torch, name, options, maximize):
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=shape) for shape in [(3, 2), (2,), ()]]
    x, tx = [tg.Tensor(a) for a in arrays], [torch.tensor(a, requires_grad=True) for a in arrays]
    optimizer = getattr(tg, name)(x, lr=0.03, maximize=maximize, **options)
    torch_optimizer = getattr(torch.optim, name)(tx, lr=0.03, maximize=maximize, **options)
    for _ in range(100):
        data = rng.normal(size=(4, 3))
        optimizer.step(tg.grad(tg.sin(data @ x[0] * x[2] + x[1]).mean(), x))
        torch_optimizer.zero_grad()
        torch.sin(torch.tensor(data) @ tx[0] * tx[2] + tx[1]).mean().backward()
        torch_optimizer.step()
        for a, b in zip(x, tx, strict=True):
            assert_close(a, b)
