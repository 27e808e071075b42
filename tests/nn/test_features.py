"""Radial basis function features."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.envs.rbf_grid import create_rbf_features


def test_radial_features_match_hand_computed_values():
    # The spacings are 1 and 2, so b is 0.5 and 1.
    first, second = np.exp([0, -2]), np.exp([-0.5, -0.5, -4.5])
    x = np.outer(first, second).ravel()
    actual = tg.radial_features(np.array([[0, 1]]), [0, 0], [1, 4], [2, 3], width=0.5)
    assert_allclose(actual, [x / np.sqrt(x @ x)])


def test_radial_features_are_periodic_in_angles():
    x = tg.radial_features(np.array([[10], [370], [350], [100]]), [0], [360], [4], angles=[0])
    assert_allclose(x[1:], [x[0], x[0, [0, 3, 2, 1]], np.roll(x[0], 1)])


def test_radial_features_far_outside_grid_select_nearest_center():
    assert_allclose(tg.radial_features(np.array([[1e4]]), [0], [1], [3]), [[0, 0, 1]])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"states": [0.5]}, r"s\[None\]"),
        ({"states": [[0.5, 0.5]]}, "each have length 2"),
        ({"bumps": 3}, "each have length 1"),
        ({"high": [np.inf]}, "finite"),
        ({"bumps": [2.5]}, "positive integers"),
        ({"angles": 0}, "list of indices"),
        ({"angles": [1]}, "from 0 to 0"),
    ],
)
def test_radial_features_reject_invalid_grid(overrides, message):
    with pytest.raises(ValueError, match=message):
        tg.radial_features(**{"states": [[0.5]], "low": [0], "high": [1], "bumps": [3]} | overrides)


def test_rbf_feature_cache_detects_in_place_changes():
    x = create_rbf_features("CartPole-v1", tg.Envs("CartPole-v1").spaces, (2, 2, 2, 2), 0.8)
    state = np.zeros((1, 4))
    for value in 0.0, 0.0, 0.1, 0.1, 0.0:
        state[:] = value
        actual = x(state)
        assert_allclose(actual, x(np.full((2, 4), value))[:1])
        actual[:] = 0
