"""Staggered episodes, with the vectorized and the sequential backend."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import ScriptedEnv
from numpy.testing import assert_array_equal

import tinygrad_pg as tg


def take_steps(envs, step_count):
    """Return the (length, terminated) of each sub-environment's episodes, and every transition."""
    episodes, transitions = [[] for _ in range(envs.n)], []
    envs.reset()
    for _ in range(step_count):
        indices = envs.playing
        shape = (len(indices), *envs.spaces.action_space.shape)
        step = envs.step(np.zeros(shape, envs.spaces.action_space.dtype))
        for row in np.flatnonzero(step.terminated | step.truncated):
            episodes[indices[row]].append((step.t[row] + 1, step.terminated[row]))
        transitions.append(step)
    return episodes, tg.Step(*map(np.concatenate, zip(*transitions, strict=True)))


@pytest.mark.parametrize("is_vectorized", [True, False])
@pytest.mark.parametrize("env_id", ["Pendulum-v1", "CartPole-v1"])
def test_stagger_spreads_first_episodes_over_the_time_limit(env_id, is_vectorized):
    env = env_id if is_vectorized else partial(gym.make, env_id)
    envs = tg.Envs(env, 4, max_episode_steps=7, stagger=True)  # a pole takes 8 steps to fall
    episodes, transitions = take_steps(envs, 23)
    assert episodes == [[(first, False), (7, False), (7, False)] for first in (7, 2, 4, 6)]
    assert len(envs.take_returns()) == 9 and set(envs.recent_episode_lengths) == {7}
    # Each episode starts from a reset, where the speed is small, and not from the truncated state.
    max_speed = 1 if env_id == "Pendulum-v1" else 0.05
    assert np.abs(transitions.states[transitions.t == 0, -1]).max() <= max_speed


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
def test_stagger_measures_the_episode_length_of_an_env_with_no_time_limit(ending):
    envs = tg.Envs(partial(ScriptedEnv, range(9), [1] * 8, ending), 4, stagger=True)
    episodes, transitions = take_steps(envs, 26)
    complete = (8, ending == "terminated")
    assert episodes == [[complete] * 3, *([complete, (n, False), complete] for n in (2, 4, 6))]
    assert envs.take_returns() == [8] * 9
    assert_array_equal(transitions.states[:, 0], transitions.t)


def test_stagger_keeps_episodes_of_one_step():
    envs = tg.Envs(partial(ScriptedEnv, [0, 1], [1]), 4, stagger=True)
    _, transitions = take_steps(envs, 3)
    assert envs.take_returns() == [1] * 12 and not transitions.truncated.any()


def test_stagger_does_not_shorten_the_episodes_of_collect():
    envs = tg.Envs(partial(ScriptedEnv, range(9), [1] * 8), 4, max_episode_steps=8, stagger=True)
    batch = tg.collect(envs, lambda S: tg.Categorical(S * [0, 0]), np.random.default_rng(0))
    assert_array_equal(batch.t, np.tile(range(8), 4))


def test_train_reports_stagger_and_logs_only_complete_returns():
    env = partial(ScriptedEnv, range(41), [1] * 40)
    run = tg.train(env, "actor-critic", max_episode_steps=40, steps=3000, progress=False)
    returns = run.history["return"]
    assert set(returns[~np.isnan(returns)]) == {40}
    assert len(set(run.history["episodes"] % run.settings.copies)) > 1  # they end out of phase
    assert "staggered episodes" in repr(run) and "SOAP" in repr(run)
