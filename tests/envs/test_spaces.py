"""Flattening of observations, and conversion of samples to valid actions."""

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal

import tinygrad_pg as tg


@pytest.mark.parametrize(
    ("space", "scale_actions", "sample", "expected"),
    [
        (spaces.Discrete(3, start=-1), False, 0, -1),
        (spaces.Box(-1, 1, (2, 2)), False, [3, 0.5, 0, -3], [[1, 0.5], [0, -1]]),
        (spaces.Box(10, 20, ()), True, [0.5], 17.5),
        (spaces.Box(0, np.inf, (2,)), True, [-1, 7], [0, 7]),
        (spaces.Box(0, 4, (1,), int), True, [0.4], [3]),
        (spaces.Box(0, np.inf, (3,), np.int64), True, [0, 1, 2], [0, 1, 2]),
        (spaces.Box(0, 2**31 - 1, (3,), np.int32), True, [0, 1, 2], [0, 1, 2]),
    ],
)
def test_rescale_and_clip_actions_returns_valid_actions(space, scale_actions, sample, expected):
    env_spaces = tg.Spaces(spaces.Discrete(1), space, scale_actions)
    actual = env_spaces.get_action_at(env_spaces.rescale_and_clip_actions(np.array([sample])), 0)
    assert space.contains(actual)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("space", "observation"),
    [
        (spaces.Box(0, 1, (2,)), 0.5),
        (spaces.Discrete(3), -1),
        (spaces.Discrete(3), 0.5),
        (spaces.Discrete(3), np.array([0, 1, 0])),
        (spaces.MultiDiscrete([3, 3]), [1, -1]),
        (spaces.MultiDiscrete([3, 3]), [3, 0]),
        (spaces.MultiDiscrete([3, 3]), [1]),
        (spaces.Tuple([spaces.Discrete(3)] * 2), (1, -1)),
        (spaces.Dict(x=spaces.Discrete(3)), {"y": 1}),
    ],
)
def test_flatten_rejects_observation_outside_space(space, observation):
    with pytest.raises(ValueError, match="is not from"):
        tg.Spaces(space, spaces.Discrete(2)).flatten(observation)


def test_flatten_matches_gymnasium_without_rounding():
    grid = spaces.MultiDiscrete([[2, 3], [4, 2]], start=[[1, -1], [0, 0]])
    pair = spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary([2, 2])])
    space = spaces.Dict([("z", grid), ("a", pair), ("m", spaces.Box(0, 9, (2, 2)))], seed=0)
    for x in (space.sample() for _ in range(20)):
        assert_array_equal(tg.Spaces(space, grid).flatten(x), spaces.flatten(space, x))
    integer_spaces = tg.Spaces(spaces.Dict(x=spaces.Box(0, 1, (2,), np.int64)), grid)
    assert_array_equal(integer_spaces.flatten({"x": np.array([0.25, 0.75])}), [0.25, 0.75])


def test_flatten_batch_accepts_mixed_shapes_and_names_invalid_observation():
    env_spaces = tg.Spaces(spaces.Discrete(3), spaces.Discrete(2))
    assert_array_equal(env_spaces.flatten_batch([0, np.array([1]), 2.0]), np.eye(3))
    with pytest.raises(ValueError, match="the observation 7 is not"):
        env_spaces.flatten_batch([0, 7, 1])
