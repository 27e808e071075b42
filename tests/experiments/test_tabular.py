"""Training on tabular states, which are indices and not one-hot rows."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Discrete
from helpers import measure_peak_megabytes
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.experiments.build import create_builtin_trainer
from tinygrad_pg.experiments.settings import ALGORITHMS

train_quietly = partial(tg.train, progress=False, eval_episodes=2)


class RingEnv(gym.Env):
    """A walk of 30 steps on a ring of n states, whose observations start at −2."""

    def __init__(self, n=5):
        self.observation_space, self.action_space = Discrete(n, start=-2), Discrete(2)
        self.n = n

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = int(self.np_random.integers(self.n)), 0
        return self.position - 2, {}

    def step(self, action):
        self.position, self.t = (self.position + 2 * action - 1) % self.n, self.t + 1
        return self.position - 2, self.position / self.n, False, self.t == 30, {}


@pytest.mark.parametrize("textbook", [False, True])
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_state_indices_and_one_hot_states_train_identically(algo, textbook):
    def train_on_one_hot(setup):  # a custom trainer receives one-hot states
        setup.envs.step = partial(check_step, setup.envs.step)
        return create_builtin_trainer(setup)

    def check_step(step, *args, **kwargs):
        transitions = step(*args, **kwargs)
        assert transitions.states.shape[1:] == (5,)
        return transitions

    settings = {"textbook": textbook, "steps": 200 if textbook else 2000}
    index_run, one_hot_run = (
        train_quietly(RingEnv, algo, **settings | custom)
        for custom in ({}, {"trainer": train_on_one_hot})
    )
    theta = index_run.model_state.named_parameters()
    assert all(p.data.any() for p in theta.values())
    for name, p in one_hot_run.model_state.named_parameters().items():
        assert_allclose(theta[name].data, p.data, atol=1e-7)
    # State indices would be ambiguous here: the observations start at −2, not at 0.
    with pytest.raises(ValueError, match="states must be one-hot rows"):
        index_run.agent.policy(np.array([0, 1]))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_large_table_does_not_allocate_one_hot_states(algo):
    # One-hot, the S and S′ of one step of 32 sub-environments take 26 MB, and a batch 770 MB.
    train_large_table = partial(
        train_quietly, partial(RingEnv, 50_000), algo, steps=900, eval_episodes=25
    )
    assert measure_peak_megabytes(train_large_table) < 20


def test_train_rejects_observation_outside_discrete_space():
    def make_shifted_env():
        return gym.wrappers.TransformObservation(
            RingEnv(), lambda state: state - 1, Discrete(5, start=-2)
        )

    with pytest.raises(tg.TrainingError, match="the observation -3 is not from"):
        train_quietly(make_shifted_env, steps=1000)
