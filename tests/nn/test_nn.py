"""Layers, distributions, policies and optimizers, against closed forms."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg

INF = np.inf


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def softmax(z):
    return np.exp(z) / np.exp(z).sum(-1, keepdims=True)


def test_softmax_score_is_onehot_minus_pi(rng):
    z, a = tg.Tensor(rng.normal(size=(5, 3))), rng.integers(3, size=5)
    log_pi = tg.Categorical(z).log_prob(a)
    assert_allclose(np.exp(log_pi.data), softmax(z.data)[range(5), a])
    assert_allclose(tg.grad(log_pi.sum(), [z])[0], np.eye(3)[a] - softmax(z.data))


def test_linear_softmax_score(rng):
    x = rng.normal(size=(1, 3, 4))
    policy = tg.SoftmaxPolicy(tg.LinearFeatures(lambda s: x, 4))
    (theta,) = policy.parameters()
    theta.data = rng.normal(size=4)
    (score,) = tg.grad(policy(None).log_prob([2]).sum(), [theta])
    assert_allclose(score, x[0, 2] - softmax(x[0] @ theta.data) @ x[0])


def test_mlp_gaussian_score(rng):
    network = tg.MLP([3, 5, 4], rng, output_gain=1)
    s = rng.normal(size=(1, 3))
    mu, log_sigma = np.split(network(s).data, 2, axis=1)
    pi = tg.GaussianPolicy(network)(s)
    a = pi.sample(rng)
    z = (a - mu) / np.exp(log_sigma)
    density = np.prod(np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi) / np.exp(log_sigma))
    assert_allclose(pi.log_prob(a).data, [np.log(density)])
    (score,) = tg.grad(pi.log_prob(a).sum(), [network.layers[-1].b])
    assert_allclose(score, np.append(z / np.exp(log_sigma), z**2 - 1))


def test_linear_gaussian_score(rng):
    x_mu, x_sigma = rng.normal(size=(1, 3)), rng.normal(size=(1, 2))
    mean, log_std = (
        tg.LinearFeatures(lambda s: x_mu, (3, 1)),
        tg.LinearFeatures(lambda s: x_sigma, (2, 1)),
    )
    mean.theta.data, log_std.theta.data = rng.normal(size=(3, 1)), rng.normal(size=(2, 1))
    policy = tg.GaussianPolicy(mean, log_std)
    mu, sigma = x_mu @ mean.theta.data, np.exp(x_sigma @ log_std.theta.data)
    d_mu, d_sigma = tg.grad(policy(None).log_prob([[0.7]]).sum(), policy.parameters())
    assert_allclose(d_mu, x_mu.T * (0.7 - mu) / sigma**2)
    assert_allclose(d_sigma, x_sigma.T * ((0.7 - mu) ** 2 / sigma**2 - 1))


def test_free_log_std_score():
    layer = tg.Linear(1, 1, gain=0)
    layer.b.data = [1]
    policy = tg.GaussianPolicy(layer, log_std=[np.log(2)])
    log_pi = policy(np.zeros((1, 1))).log_prob([[2]])
    assert_allclose(tg.grad(log_pi.sum(), [layer.b, policy.log_std]), [[0.25], [-0.75]])
    assert len(policy.parameters()) == 3


def test_gaussian_policy_bounds_std_and_mean():
    outputs = np.array([[0.0, 0.0], [2.5 * np.pi / 2, 1e6], [-1.5 * np.pi / 2, -1e6], [1.0, 4.0]])
    options = {"std_range": (0.5, 1.5), "bound_mean": True}
    pi, sigma = tg.GaussianPolicy(lambda s: s, **options)(outputs), 0.5 + 1 / (1 + np.exp(-1))
    assert_allclose(pi.std[:, 0], [1, 1.5, 0.5, sigma])
    assert_allclose(pi.mean[:, 0], [0, 2.5, -1.5, (1 + sigma) * np.sin(1 / (1 + sigma))])
    tg.gradcheck(
        lambda x: tg.GaussianPolicy(lambda s: s, **options)(x).log_prob([[0.3]]), [[[1, 4]]]
    )
    with pytest.raises(ValueError, match="std_range"):
        tg.GaussianPolicy(lambda s: s, std_range=(1, 1))


def test_sample_follows_distribution(rng):
    n, p = 40_000, np.array([0.2, 0, 0.7, 0.1])
    samples = tg.Categorical(np.tile([*np.log([0.2]), -INF, *np.log([0.7, 0.1])], (n, 1))).sample(
        rng
    )
    assert (np.abs(np.bincount(samples) / n - p) <= 4 * np.sqrt(p * (1 - p) / n)).all()

    pi = tg.Gaussian(tg.Tensor(np.tile([1.0, -2.0], (n, 1))), tg.Tensor(np.log([0.5, 3])))
    samples = pi.sample(rng)
    assert type(samples) is np.ndarray
    z = (samples - [1, -2]) / [0.5, 3]
    assert_allclose(z.mean(0), 0, atol=4 / np.sqrt(n))
    assert_allclose(np.cov(z.T), np.eye(2), atol=6 / np.sqrt(n))


def test_rsample_is_differentiable(rng):
    mu, log_sigma = tg.Tensor([1.0]), tg.Tensor([0.5])
    a = tg.Gaussian(mu, log_sigma).rsample(rng)
    assert_allclose(tg.grad(a.sum(), [mu, log_sigma]), [[1], a.data - 1])


def test_entropy_and_kl_match_sums_and_integrals():
    p, q = np.array([0.2, 0.8]), np.array([0.6, 0.4])
    P, Q = tg.Categorical(np.log(p) + 3), tg.Categorical(np.log(q))
    assert_allclose([P.entropy(), P.kl(Q), P.mode()], [-p @ np.log(p), p @ np.log(p / q), 1])

    a, da = np.linspace(-15, 15, 3001, retstep=True)
    P, Q = tg.Gaussian(np.full((3001, 1), 0.5), [0.2]), tg.Gaussian(np.zeros((3001, 1)), -0.3)
    log_p, log_q = P.log_prob(a[:, None]), Q.log_prob(a[:, None])
    assert_allclose(P.entropy(), -np.exp(log_p) @ log_p * da)
    assert_allclose(P.kl(Q), np.exp(log_p) @ (log_p - log_q) * da)
    assert P.entropy().shape == P.kl(Q).shape == (3001,)


def test_log_prob_is_exact_for_rare_action():
    z = tg.Tensor([0, -800])
    log_pi = tg.Categorical(z).log_prob(1)
    assert log_pi.item() == -800
    assert_array_equal(tg.grad(log_pi, [z])[0], [-1, 1])


def test_gaussian_raises_when_std_underflows():
    narrow, wide = tg.Gaussian([0.0], -800), tg.Gaussian([0.0], np.log(2))
    assert_allclose(wide.std, 2)
    for invalid_call in (lambda: narrow.log_prob([0.0]), lambda: wide.kl(narrow)):
        with pytest.raises(FloatingPointError, match="log_std is -800, so σ underflows to 0"):
            invalid_call()


def test_categorical_handles_masked_action():
    z = tg.Tensor([0, -INF, 0])
    masked, unmasked = tg.Categorical(z), tg.Categorical(tg.Tensor([0, 0, 0]))
    results = [masked.entropy(), masked.log_prob(0), masked.kl(unmasked), masked.kl(masked)]
    assert_allclose([r.item() for r in results], [np.log(2), -np.log(2), np.log(1.5), 0])
    for result in results:
        (g,) = tg.grad(result, [z], create_graph=True)
        assert np.isfinite([g.data, tg.grad(g[0], [z])[0]]).all()
    assert unmasked.kl(masked).item() == INF
    assert tg.Categorical([0, -800, 0]).kl(masked).item() == INF


@pytest.mark.parametrize("row", [[np.nan, 0], [-INF, -INF], [INF, 0]])
def test_sample_names_non_finite_parameters(row, rng):
    with pytest.raises(FloatingPointError, match=r"logits\[1\] is .*(nan|inf)"):
        tg.Categorical([[0, 0], row]).sample(rng)
    with pytest.raises(
        FloatingPointError, match=r"mean and std must be finite.*sample\[0\] is -?(nan|inf)"
    ):
        tg.Gaussian(row, 0).sample(rng)


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: tg.Categorical(np.zeros((3, 2))).log_prob(np.zeros((3, 1), int)),
        lambda: tg.Gaussian(np.zeros((3, 1)), 0).log_prob(np.zeros(3)),
        lambda: tg.Gaussian(np.zeros((3, 1)), np.zeros(3)),
        lambda: tg.Gaussian(np.zeros((3, 1)), 0).kl(tg.Gaussian(np.zeros(3), 0)),
        lambda: tg.Categorical(np.zeros((3, 1))).kl(tg.Categorical(np.zeros(3))),
        lambda: tg.SGD([tg.Tensor(np.zeros(3))], 1).step([np.zeros((3, 1))]),
    ],
)
def test_shape_checks_reject_column_for_vector(invalid_call):
    with pytest.raises(ValueError, match=r"\(3,\).*\(3, 1\)|\(3, 1\).*\(3,\)"):
        invalid_call()


@pytest.mark.parametrize("action", [-1, 2, 0.5])
def test_log_prob_rejects_invalid_action(action):
    with pytest.raises(ValueError, match="from 0 to 1"):
        tg.Categorical([0, 0]).log_prob(action)


@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 5, 3)])
def test_mlp_matches_formula(shape, rng):
    network = pickle.loads(pickle.dumps(tg.MLP([3, 4, 2], rng, "relu", dtype=np.float32)))
    W1, b1, W2, b2 = (p.data for p in network.parameters())
    x = rng.normal(size=shape)
    assert_allclose(network(x).data, np.maximum(x @ W1 + b1, 0) @ W2 + b2, atol=1e-6)
    assert network(x).dtype == np.float32
    with pytest.raises(ValueError, match=r"\(\.\.\., 3\)"):
        network(np.zeros((3, 4)))


@pytest.mark.parametrize("shape", [(2,), (1, 2), (5, 2), (3, 4, 2)])
def test_linear_gradients_for_any_batch_shape(shape, rng):
    layer, x, g = tg.Linear(2, 3, rng), tg.Tensor(rng.normal(size=shape)), rng.normal(size=shape)
    g = g @ rng.normal(size=(2, 3))
    dx, dW, db = tg.grad((layer(x) * g).sum(), [x, layer.W, layer.b])
    assert_allclose(dx, np.einsum("...o,io->...i", g, layer.W.data))
    assert_allclose(dW, np.einsum("ni,no->io", x.data.reshape(-1, 2), g.reshape(-1, 3)))
    assert_allclose(db, np.einsum("no->o", g.reshape(-1, 3)))


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_mlp_initialization_preserves_scale_or_gives_zeros(activation, rng):
    x = rng.normal(size=(200, 100))
    assert 0.25 < tg.MLP([100] * 6, rng, activation, output_gain=1)(x).data.std() < 2
    assert not tg.MLP([100, 8, 2], rng, activation, output_gain=0)(x).data.any()


def test_sgd_handles_maximize_clipping_and_shared_parameter():
    w = tg.Tensor(1.0)
    tg.SGD([w, w], lr=0.1).step(tg.grad(w * 1, [w, w]))
    assert w.item() == 0.9

    a, b = tg.Tensor([0.0]), tg.Tensor(0.0)
    optimizer = tg.SGD([a, b], lr=1, maximize=True, max_norm=1)
    assert optimizer.step([np.array([3.0]), np.array(4.0)]) == 5
    optimizer.step([np.array([0.1]), np.array(0.0)])
    assert_allclose([a.item(), b.item()], [0.7, 0.8])


@pytest.mark.parametrize("size", [3, 5])
def test_optimizer_rejects_direction_of_wrong_size(size):
    class WrongSizeOptimizer(tg.Optimizer):
        def direction(self, g):
            return np.ones(size), (1,)

    optimizer = WrongSizeOptimizer([tg.Tensor([0, 0]), tg.Tensor([0, 0])], lr=1)
    with pytest.raises(ValueError, match="shape"):
        optimizer.step([np.ones(2), np.ones(2)])
    assert optimizer.state == ()
    assert not any(p.data.any() for p in optimizer.parameters)


@pytest.mark.parametrize(("clip_steps", "expected"), [(False, 1000**0.5), (True, 2)])
def test_adam_update_after_many_zero_gradients(clip_steps, expected):
    w = tg.Tensor(0.0)
    optimizer = tg.Adam([w], lr=1, betas=(0, 0.999), clip_steps=clip_steps)
    optimizer.state = (100_000, 0.0, 0.0)  # as after that many gradients of 0
    optimizer.ascend([np.array(5.0)])
    assert_allclose(w.item(), expected)


def test_adam_matches_hand_computed_updates():
    w = tg.Tensor(0.0)
    optimizer = tg.Adam([w], lr=0.1, betas=(0.5, 0.75), eps=1e-30)
    optimizer.step([np.array(2.0)])
    assert_allclose(w.item(), -0.1)
    optimizer.step([np.array(-4.0)])  # m = −1.5 and v = 4.75
    assert_allclose(w.item(), -0.1 + 0.1 * (1.5 / 0.75) / np.sqrt(4.75 / 0.4375))


@pytest.mark.parametrize(
    ("optimizer_class", "dtype", "lr", "invalid_gradient"),
    [
        (tg.SGD, np.float64, 0.1, np.nan),
        (tg.SGD, np.float32, 1e10, 1e30),
        (tg.SGD, np.float32, 1e21, 1e18),
        (tg.Adam, np.float64, 0.1, INF),
        (tg.Adam, np.float64, 0.1, 1e200),
        (tg.Adam, np.float32, 0.1, 1e30),
    ],
)
def test_optimizer_rejects_non_finite_update_and_changes_nothing(
    optimizer_class, dtype, lr, invalid_gradient
):
    results = []
    for inject_error in (False, True):
        parameters = [tg.Tensor(np.ones(1, dtype)) for _ in range(2)]
        optimizer = optimizer_class(parameters, lr)
        optimizer.step(np.array([[1], [2]], dtype))
        if inject_error:
            with pytest.raises(FloatingPointError, match="no update was applied"):
                optimizer.step(np.array([[5], [invalid_gradient]], dtype))
        optimizer.step(np.array([[-3], [1]], dtype))
        results.append([p.item() for p in parameters])
    assert results[0] == results[1]


@pytest.mark.parametrize(
    "options", [{"lr": -1}, {"lr": np.nan}, {"max_norm": 0}, {"betas": (1, 0)}]
)
def test_optimizer_rejects_invalid_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tg.Adam([tg.Tensor(1)], **options)


def test_gaussian_policy_rejects_output_without_batch_axis():
    policy = tg.GaussianPolicy(tg.LinearFeatures(lambda s: s, 2), log_std=0.0)
    with pytest.raises(ValueError, match=r"\(4, 2\).*\(4,\)"):
        policy(np.zeros((4, 2)))


def test_sgd_rejects_positional_momentum():
    with pytest.raises(TypeError, match="positional"):
        tg.SGD([tg.Tensor(1)], 0.1, 0.9)
