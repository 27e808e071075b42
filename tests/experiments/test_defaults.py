"""The defaults are one merge of tables, in which a few settings select the rows."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import ScriptedEnv

import tinygrad_pg as tg
from tinygrad_pg.experiments.build import build_setup, create_builtin_trainer
from tinygrad_pg.experiments.config import create_config
from tinygrad_pg.experiments.settings import ALGORITHMS

train_quietly = partial(tg.train, progress=False, eval_episodes=2)


def create_env_factory(episode_length):
    return partial(ScriptedEnv, np.zeros(episode_length + 1), [1] * episode_length)


def get_settings(env="CartPole-v1", **overrides):
    return create_config(env, overrides).settings


def find_changed_settings(before, after):
    return {name for name, value in vars(before).items() if getattr(after, name) != value}


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("budget", [{"steps": 100}, {"steps": 10**7}, {"episodes": 30_000}])
def test_budget_changes_no_other_setting(algo, budget):
    env = create_env_factory(1)
    before, after = get_settings(env, algo=algo), get_settings(env, algo=algo, **budget)
    assert find_changed_settings(before, after) == {*budget, "max_steps"}  # which it replaces


@pytest.mark.parametrize(
    "overrides",
    [
        {"batch_episodes": 3},
        {"min_batch_steps": 7},
        {"max_steps": 30_000},
        {"hidden": (5,)},
        {"optimizer": "adam"},
        {"trainer": create_builtin_trainer},
    ],
)
def test_override_changes_no_other_setting(overrides):
    changed = find_changed_settings(get_settings(), get_settings(**overrides))
    assert changed == overrides.keys() - {"trainer"}


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_defaults_ignore_episode_length_and_have_no_entry_for_cartpole(algo):
    expected = get_settings(algo=algo, solved_at=None)
    for env in (partial(gym.make, "CartPole-v1"), create_env_factory(1), create_env_factory(50)):
        assert get_settings(env, algo=algo) == expected


@pytest.mark.parametrize(("episode_length", "expected_steps"), [(10, 500), (100, 800)])
def test_default_batch_has_at_least_8_episodes_and_500_steps(episode_length, expected_steps):
    setup = build_setup(create_config(create_env_factory(episode_length), {}))
    assert next(create_builtin_trainer(setup)).steps == expected_steps


def test_batch_has_exactly_batch_episodes_without_min_batch_steps():
    run = train_quietly(create_env_factory(10), steps=1, batch_episodes=3, min_batch_steps=None)
    assert run.steps == 30


@pytest.mark.parametrize("overrides", [{"algo": "baseline"}, {"optimizer": "sgd"}, {"hidden": ()}])
def test_config_takes_the_defaults_of_a_new_preset(overrides, tmp_path):
    train_quietly("CartPole-v1", "actor-critic", steps=1, gamma=0.5, out=tmp_path)
    expected = {"algo": "actor-critic", "steps": 1, "gamma": 0.5, "eval_episodes": 2} | overrides
    assert create_config(None, overrides, config=tmp_path).settings == get_settings(**expected)


def test_config_keeps_a_requested_network_when_algo_changes(tmp_path):
    train_quietly("FrozenLake-v1", hidden=(5,), steps=1, out=tmp_path)
    settings = create_config(None, {"algo": "reinforce"}, config=tmp_path).settings
    assert (settings.hidden, settings.table) == ((5,), False)


def test_partial_config_file_takes_the_defaults_of_settings_that_it_lacks(tmp_path):
    path = tmp_path / "settings.json"
    path.write_text('{"algo": "actor-critic", "copies": 4}')
    assert create_config("CartPole-v1", {}, config=path).settings.stagger


def test_batch_episodes_overrides_saved_batch_steps(tmp_path):
    train_quietly("CartPole-v1", steps=1, batch_steps=50, out=tmp_path)
    settings = create_config(None, {"batch_episodes": 3}, config=tmp_path).settings
    assert (settings.batch_episodes, settings.batch_steps) == (3, None)
