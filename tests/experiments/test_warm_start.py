"""A warm start (`start_from`) begins with exactly the policy of its source run."""

import json
from functools import partial
from itertools import permutations

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg
from tinygrad_pg.cli import main
from tinygrad_pg.experiments.settings import ALGORITHMS

train_quietly = partial(tg.train, progress=False)
train_briefly = partial(train_quietly, steps=1500, eval_episodes=2)
ZERO_LR = {"lr": 0, "steps": 1500}


def evaluate_returns(run):
    return run.evaluate(5, seed=7).returns


def evaluate_on_env(run, env):
    return tg.evaluate(run.agent, env, 2).returns


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1", "FrozenLake-v1"])
@pytest.mark.slow
def test_warm_start_with_zero_lr_reproduces_source_policy(env, algo, tmp_path):
    source = train_briefly(env, algo, out=tmp_path / "source")
    new = train_quietly(start_from=tmp_path / "source", out=tmp_path / "new", **ZERO_LR)
    for run in new, tg.load(tmp_path / "new"):
        assert_array_equal(evaluate_returns(run), evaluate_returns(source))
        for name, p in source.model_state.named_parameters().items():
            if name.startswith("policy"):
                assert_array_equal(run.model_state.named_parameters()[name].data, p.data)
        assert (
            f"warm-started from {tmp_path / 'source'}, which had trained for {source.steps:,}"
            in str(run)
        )


@pytest.mark.parametrize("source_algo", ALGORITHMS)
@pytest.mark.parametrize("new_algo", ALGORITHMS)
@pytest.mark.slow
def test_warm_start_can_change_algo(source_algo, new_algo):
    source = train_briefly(partial(gym.make, "Pendulum-v1"), source_algo, std="state")
    new = train_quietly(algo=new_algo, start_from=source, **ZERO_LR)
    assert_array_equal(evaluate_returns(new), evaluate_returns(source))
    assert (new.critic is None) == (new_algo == "reinforce")


def test_warm_start_keeps_critic_and_reward_scale():
    source = train_briefly("Pendulum-v1", "actor-critic", steps=30_000)
    new = train_quietly(start_from=source, lr=0, critic_lr=0, steps=64)
    states = np.array([[1.0, 0, 0], [-1, 0, 3]])
    assert_allclose(tg.detach(new.critic(states)), tg.detach(source.critic(states)), rtol=0.01)


@pytest.mark.slow
def test_warm_start_keeps_textbook_features_and_learning_rates():
    source = train_briefly("CartPole-v1", "actor-critic", textbook=True)
    assert train_quietly(start_from=source).settings == source.settings
    assert_array_equal(
        evaluate_returns(train_quietly(start_from=source, **ZERO_LR)), evaluate_returns(source)
    )
    with pytest.raises(ValueError, match="RBF features, which are specific to one env"):
        train_quietly(partial(gym.make, "CartPole-v1"), start_from=source)


def test_chained_warm_starts_divide_lr_once_sum_steps_and_reseed():
    first = train_briefly("CartPole-v1", lr=0.03)
    initial_returns = evaluate_returns(first)
    second = train_quietly(start_from=first)
    third = train_quietly(start_from=second)
    assert second.settings.lr == third.settings.lr == pytest.approx(0.01)
    assert third.config.config_dict["start_from"]["steps"] == first.steps + second.steps
    assert_array_equal(evaluate_returns(first), initial_returns)
    frozen = train_quietly(start_from=first, lr=0)
    frozen_again = train_quietly(start_from=frozen, lr=0)
    assert frozen.history["steps"].tolist() != frozen_again.history["steps"].tolist()
    # lr=0 is not inherited, so this is a third of the default.
    assert train_quietly(start_from=frozen).settings.lr == pytest.approx(0.025 / 3)


@pytest.mark.parametrize(("source_algo", "new_algo"), list(permutations(ALGORITHMS[1:])))
def test_chained_warm_start_uses_default_lr_of_new_algo(source_algo, new_algo):
    second = train_quietly(start_from=train_briefly("CartPole-v1", source_algo))
    default_lr = train_briefly("CartPole-v1", new_algo).settings.lr
    third = train_quietly(algo=new_algo, start_from=second)
    assert third.settings.lr == pytest.approx(default_lr / 3)


@pytest.mark.slow
def test_warm_start_can_change_env(tmp_path):
    def make_high_gravity_env():
        return gym.make("Pendulum-v1", g=12)

    def make_pendulum(g):
        return gym.make("Pendulum-v1", g=g)

    source = train_briefly(make_pendulum, env_kwargs={"g": 2}, solved_at=-50, out=tmp_path)
    for start_from in source, tmp_path:
        for env, gravity in (make_high_gravity_env, 12), ("Pendulum-v1", 10), (make_pendulum, 2):
            new = train_quietly(env, start_from=start_from, **ZERO_LR)
            assert new.make_env().unwrapped.g == gravity
            assert new.settings.solved_at == {12: None, 10: -200, 2: -50}[gravity]
            assert_array_equal(
                evaluate_on_env(new, make_high_gravity_env),
                evaluate_on_env(source, make_high_gravity_env),
            )
    assert train_quietly(start_from=source, env_kwargs={"g": 3}).make_env().unwrapped.g == 3
    with pytest.raises(ValueError, match="a custom env, make_pendulum: pass it as env="):
        train_quietly(start_from=tmp_path)


def test_warm_start_rejects_incompatible_settings_and_spaces():
    source = train_briefly("CartPole-v1")
    for overrides, message in [
        ({"activation": "relu"}, "activation cannot change to relu: .* trained with tanh"),
        ({"scale_observations": False}, "scale_observations cannot change"),
        ({"scale_rewards": False}, "scale_rewards cannot change"),
        ({"bumps": (2, 2, 2, 2)}, "bumps cannot change"),
        ({"env": "Acrobot-v1"}, r"(?s)start_from has .*Discrete\(2\).*Discrete\(3\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            train_quietly(start_from=source, **overrides)
    with pytest.raises(TypeError, match="a run or a run directory"):
        train_quietly(start_from=source.agent)


def make_bounded_env(torque=2.0, speed=8.0):
    env = gym.make("Pendulum-v1")
    env.action_space = gym.spaces.Box(-torque, torque, (1,))
    env.observation_space = gym.spaces.Box(-speed, speed, (3,))
    return env


@pytest.mark.parametrize(
    ("bounds", "message"),
    [
        ({"torque": 6}, r"action_bounds are \[\[-6.0\], \[6.0\]\], but .* \[\[-2.0\], \[2.0\]\]"),
        ({"speed": 9}, r"observation_bounds are \[\[-9.0"),
    ],
)
def test_load_and_warm_start_reject_changed_bounds(bounds, message, tmp_path):
    source = train_briefly(make_bounded_env, bumps=(2, 2, 2), out=tmp_path)
    assert_array_equal(
        evaluate_returns(tg.load(tmp_path, make_bounded_env)), evaluate_returns(source)
    )
    with pytest.raises(ValueError, match=message):
        tg.load(tmp_path, partial(make_bounded_env, **bounds))
    with pytest.raises(ValueError, match=message):
        train_quietly(partial(make_bounded_env, **bounds), start_from=tmp_path)


def test_warm_start_allows_change_of_unused_bounds(tmp_path):
    source = train_briefly(make_bounded_env, out=tmp_path)
    new = train_quietly(partial(make_bounded_env, speed=9), start_from=tmp_path, **ZERO_LR)
    assert_array_equal(evaluate_returns(new), evaluate_returns(source))


def test_warm_start_copies_custom_policy(tmp_path):
    def create_policy(spaces, rng):
        return tg.SoftmaxPolicy(tg.MLP([4, 5, 2], rng))

    source = train_briefly("CartPole-v1", policy=create_policy, out=tmp_path)
    for new in (
        train_quietly(start_from=source, **ZERO_LR),
        train_quietly(start_from=tmp_path, policy=create_policy, **ZERO_LR),
    ):
        assert_array_equal(evaluate_returns(new), evaluate_returns(source))
    shared = create_policy(None, np.random.default_rng(0))
    with pytest.raises(ValueError, match="would also modify start_from"):
        train_quietly(start_from=train_briefly("CartPole-v1", policy=lambda *_: shared))


def test_config_of_warm_started_run_requires_start_from(tmp_path):
    source, new = tmp_path / "source", tmp_path / "new"
    train_briefly("CartPole-v1", out=source)
    assert main(["train", "--start-from", str(source), "--out", str(new), "--quiet"]) == 0
    with pytest.raises(ValueError, match="pass that run as start_from too"):
        train_quietly(config=new)
    assert_array_equal(
        evaluate_returns(train_quietly(config=new, start_from=source)),
        evaluate_returns(tg.load(new)),
    )
    (tmp_path / "edited.json").write_text(json.dumps({"start_from": str(source)}))
    with pytest.raises(ValueError, match="only records an earlier warm start"):
        train_quietly(config=tmp_path / "edited.json")


def test_compare_reuses_runs_only_for_same_start_from(tmp_path):
    source, other = (train_briefly("CartPole-v1", seed=seed) for seed in (0, 1))
    kwargs = {"out": tmp_path, "progress": False, "eval_episodes": 2, "seeds": 2} | ZERO_LR
    result = tg.compare("CartPole-v1", {"fresh": {}, "warm": {"start_from": source}}, **kwargs)
    for run in result.runs["warm"]:
        assert_array_equal(evaluate_returns(run), evaluate_returns(source))
    assert tg.compare(vary={"warm": {"start_from": source}}, **kwargs).reused == 2
    with pytest.raises(ValueError, match="has start_from"):
        tg.compare("CartPole-v1", {"warm": {"start_from": other}}, **kwargs)


@pytest.mark.slow
def test_warm_start_from_every_released_builtin_run():
    paths = sorted((ROOT / "tests" / "released").glob("**/settings.json"))
    run_directories = [path.parent for path in paths if not json.loads(path.read_text())["own"]]
    assert run_directories
    for run_directory in run_directories:
        assert_array_equal(
            evaluate_returns(train_quietly(start_from=run_directory, **ZERO_LR)),
            evaluate_returns(tg.load(run_directory)),
        )
