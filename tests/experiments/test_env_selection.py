"""`train` uses exactly the requested env, and a reward threshold applies only to its own env."""

import json
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from helpers import ScriptedEnv

import tinygrad_pg as tg
from tinygrad_pg.cli import main

train_briefly = partial(tg.train, progress=False, steps=100, eval_episodes=2)


def make_env_that_reads_spec():
    env = gym.make("CartPole-v1")
    assert env.spec.id == "CartPole-v1"
    return gym.wrappers.TransformReward(env, np.negative)


def make_time_aware_env():
    env = gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"))
    return gym.wrappers.TransformReward(env, np.negative)


@pytest.mark.parametrize("name", ["Negated-v0", "Negated", "helpers:Negated-v0"])
@pytest.mark.parametrize("factory", [make_env_that_reads_spec, make_time_aware_env])
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_train_does_not_replace_registered_wrapper_with_cartpole(factory, name, register, tmp_path):
    register("Negated-v0", factory)
    run = train_briefly(name, out=tmp_path)
    assert (run.history["return"] < 0).all()
    assert (run.status, run.score.mean < 0) == ("finished", True)
    assert tg.load(tmp_path).evaluate(2).mean < 0


ENV_KWARGS_CASES = [
    {"goal": (2, 2)},
    {"prizes": {3: 1.5, (0, 1): None}},
    {"walls": {(1, 1), "é"}, "source": [[1, (2,)]]},
    {"plain": [1, {"a": True}]},
]


@pytest.mark.parametrize("kwargs", ENV_KWARGS_CASES)
def test_env_kwargs_are_unchanged_by_training_and_saving(kwargs, tmp_path):
    def make_env(**received_kwargs):
        assert received_kwargs == kwargs
        for value in received_kwargs.values():
            if isinstance(value, list):
                value.clear()  # which must not reach the next sub-environment
        return ScriptedEnv()

    train_briefly(make_env, env_kwargs=kwargs, out=tmp_path)
    assert tg.load(tmp_path, make_env).settings.env_kwargs == kwargs
    assert train_briefly(make_env, config=tmp_path).score.mean == 2


@pytest.mark.parametrize("value", [np.zeros(2), (np.inf,), print, float("nan")])
def test_train_rejects_unserializable_env_kwargs(value):
    with pytest.raises(ValueError, match="pass a function that creates the env"):
        train_briefly(ScriptedEnv, env_kwargs={"x": value})


def test_config_does_not_execute_env_kwargs(tmp_path):
    code = f"dict(g=open({str(tmp_path / 'ran')!r}, 'w'))"
    (tmp_path / "a.json").write_text(json.dumps({"env_kwargs": code}))
    with pytest.raises(ValueError, match="env_kwargs must be"):
        train_briefly("Pendulum-v1", config=tmp_path / "a.json")
    assert not (tmp_path / "ran").exists()


def test_env_kwargs_can_set_max_episode_steps():
    run = train_briefly("CartPole-v1", env_kwargs={"max_episode_steps": 5})
    assert (run.score.mean, run.status) == (5, "finished")
    with pytest.raises(ValueError, match="given twice"):
        train_briefly("CartPole-v1", env_kwargs={"max_episode_steps": 5}, max_episode_steps=6)


def test_config_drops_solved_at_when_env_changes(tmp_path):
    train_briefly("Acrobot-v1", batch_episodes=1, out=tmp_path / "acrobot")
    command = ["train", "CartPole-v1", "--config", tmp_path / "acrobot", "--out", tmp_path / "new"]
    assert main(list(map(str, command))) == 0
    run = tg.load(tmp_path / "new")
    assert (run.settings.solved_at, run.status) == (475, "not solved")

    train_briefly("Pendulum-v1", batch_episodes=1, solved_at=-250, out=tmp_path / "pendulum")
    train_from_config = partial(train_briefly, config=tmp_path / "pendulum")
    assert train_from_config(seed=1).settings.solved_at == -250
    assert (
        train_from_config(max_episode_steps=20).status
        == train_from_config(env_kwargs={"g": 1}).status
        == "finished"
    )
    assert train_from_config(lambda: gym.make("Pendulum-v1", g=1)).status == "finished"
    assert train_from_config(max_episode_steps=20, solved_at=-9).settings.solved_at == -9


def test_config_matches_solved_at_by_env_fingerprint_not_name(tmp_path):
    train_briefly(tg.tiny_mdp().env, solved_at=5, out=tmp_path)
    assert train_briefly(tg.tiny_mdp().env, config=tmp_path).settings.solved_at == 5
    assert train_briefly(tg.short_corridor().env, config=tmp_path).settings.solved_at is None


def test_config_without_env_applies_solved_at_to_any_env(tmp_path):
    (tmp_path / "a.json").write_text('{"solved_at": 7}')
    assert train_briefly("CartPole-v1", config=tmp_path / "a.json").settings.solved_at == 7


def test_train_does_not_truncate_long_terminating_episodes(tmp_path):
    env = partial(ScriptedEnv, np.zeros(1201), [0] * 1199 + [7])
    run = train_briefly(env, batch_episodes=2)
    assert (run.history["return"][0], run.score.mean) == (7, 7)
    assert "truncated" not in str(run)


def test_train_supports_env_that_raises_on_masked_actions():
    class RestrictedActionEnv(ScriptedEnv):
        def step(self, action):
            assert action == 0
            return super().step(action)

    def create_masked_policy(spaces, rng):
        network = tg.Linear(1, 2, rng)
        return tg.SoftmaxPolicy(lambda states: network(states) + np.array([0, -np.inf]))

    assert train_briefly(RestrictedActionEnv, policy=create_masked_policy).score.mean == 2


class ContinuingEnv(ScriptedEnv):
    def step(self, action):
        return self.get_observation(), float(action), False, False, {}


@pytest.mark.slow
def test_continuing_task_trains_and_score_reports_truncation(tmp_path):
    run = train_briefly(ContinuingEnv, "actor-critic", steps=5000, copies=4, out=tmp_path)
    assert run.score.mean > 600  # of 1,000, where an untrained policy gets half
    for score in (run.score, tg.load(tmp_path, ContinuingEnv).score, run.evaluate(2)):
        assert "2 truncated at 1,000 steps" in str(score)
    result = tg.compare(
        ContinuingEnv, seeds=1, workers=1, batch_episodes=1, **train_briefly.keywords
    )
    assert "truncated at 1,000 steps" in str(result)
