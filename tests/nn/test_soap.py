"""SOAP, against Adam, closed forms and its defining invariance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg


def apply_updates(optimizer_class, gradient_lists, **kwargs):
    """Return the parameters, which start at 0, after one update for each list of gradients."""
    parameters = [tg.Tensor(np.zeros(np.shape(g))) for g in gradient_lists[0]]
    optimizer = optimizer_class(parameters, 0.1, **kwargs)
    for gradients in gradient_lists:
        optimizer.ascend(gradients)
    return [p.data for p in parameters]


def sample_gradients(*shapes, count=25):
    rng = np.random.default_rng(0)
    return [[rng.normal(size=shape) for shape in shapes] for _ in range(count)]


@pytest.mark.parametrize("beta1", [0, 0.9])
def test_soap_equals_adam_where_the_basis_is_the_identity(beta1):
    gradient_lists = sample_gradients((), (5,), (1, 3), (129, 2), (2, 2, 2))
    kwargs = {"betas": (beta1, 0.99), "clip_steps": True}
    expected = apply_updates(tg.Adam, gradient_lists, **kwargs)
    actual = apply_updates(tg.SOAP, gradient_lists, **kwargs)
    assert_array_equal(tg.flatten(actual), tg.flatten(expected))


def test_soap_first_update_follows_a_rank_one_gradient():
    # G = x δᵀ has the eigenvector x / ‖x‖, and Adam's first update is the sign of Qᵀ G.
    x, delta = np.array([3.0, 4.0]), np.array([2.0, -0.5, 7.0])
    _, W = apply_updates(tg.SOAP, [[np.ones(4), np.outer(x, delta)]])
    assert_allclose(W, 0.1 * np.outer([0.6, 0.8], [1, -1, 1]), atol=1e-6)


def test_soap_keeps_its_eigenbasis_for_the_interval():
    # A diagonal G gives Q = I. Update 21, counted from 0, is the first that reuses the last Q.
    gradient_lists = [[np.diag([1.0, 2.0])]] * 21 + [[np.array([[30.0, 10.0], [10.0, -10.0]])]]
    (adam,) = apply_updates(tg.Adam, gradient_lists, betas=(0, 0.99), clip_steps=True)
    (stale,) = apply_updates(tg.SOAP, gradient_lists)
    (fresh,) = apply_updates(tg.SOAP, gradient_lists, max_interval=1)
    assert_allclose(stale, adam)
    assert np.abs(fresh - adam).max() > 0.01


@pytest.mark.parametrize("beta1", [0, 0.9])
def test_soap_is_equivariant_to_a_rotation_of_the_inputs(beta1):
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4))).Q
    gradient_lists = sample_gradients((4, 6))
    kwargs = {"betas": (beta1, 0.99)}
    (W,) = apply_updates(tg.SOAP, gradient_lists, **kwargs)
    (rotated_W,) = apply_updates(tg.SOAP, [[rotation @ G] for (G,) in gradient_lists], **kwargs)
    assert_allclose(rotated_W, rotation @ W, atol=1e-9)


def test_soap_fits_correlated_inputs_sooner_than_adam():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(64, 1)) + 0.05 * rng.normal(size=(64, 4))
    Y = X @ rng.normal(size=(4, 2))
    losses = []
    for optimizer_class in (tg.Adam, tg.SOAP):
        W = tg.Tensor(np.zeros((4, 2)))
        optimizer = optimizer_class([W], betas=(0, 0.99))
        for t in range(200):
            optimizer.lr = 0.05 * (1 - t / 200)
            loss = ((X @ W - Y) ** 2).mean()
            optimizer.step(tg.grad(loss, [W]))
        losses.append(loss.item())
    assert losses[1] < losses[0] / 100


def test_soap_counts_a_repeated_parameter_once():
    b, W = tg.Tensor(np.zeros(3)), tg.Tensor(np.zeros((3, 2)))
    optimizer, gradient_lists = tg.SOAP([b, b, W], 0.1), sample_gradients((3,), (3, 2))
    for g_b, g_W in gradient_lists:
        optimizer.ascend([g_b, g_b, g_W])
    assert_array_equal(W.data, apply_updates(tg.SOAP, gradient_lists)[1])


def test_soap_failed_update_changes_no_state():
    W, gradient_lists = tg.Tensor(np.zeros((3, 2))), sample_gradients((3, 2))
    optimizer = tg.SOAP([W], 0.1)
    for gradients in gradient_lists:
        optimizer.lr = np.inf
        with pytest.raises(FloatingPointError, match="no update was applied"):
            optimizer.ascend([gradients[0][::-1]])
        optimizer.lr = 0.1
        optimizer.ascend(gradients)
    assert_array_equal(W.data, apply_updates(tg.SOAP, gradient_lists)[0])


def test_soap_rejects_invalid_interval():
    with pytest.raises(ValueError, match="max_interval must be at least 1, but is 0"):
        tg.SOAP([tg.Tensor(1)], max_interval=0)
