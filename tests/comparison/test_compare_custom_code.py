"""`compare` runs the caller's current code in every worker, and reuses only runs of that code."""

import itertools
import subprocess
import sys
import threading
import time
from functools import partial

import gymnasium as gym
import joblib
import numpy as np
import pytest
from helpers import ScriptedEnv
from threadpoolctl import threadpool_info, threadpool_limits

import tinygrad_pg as tg
from tinygrad_pg import weights as W

compare_briefly = partial(tg.compare, seeds=1, workers=1, progress=False, steps=60, eval_episodes=2)


def create_mlp_policy(spaces, rng, hidden):
    return tg.SoftmaxPolicy(tg.MLP([spaces.n_inputs, *hidden, 2], rng))


def create_env_class(reward):
    class CustomEnv(ScriptedEnv):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, self.get_reward(), *rest

        def get_reward(self):
            return reward

    return CustomEnv


def compile_function(text):
    namespace = {"__name__": "__main__", "np": np}
    exec(text, namespace)
    return namespace["f"]


CODE_VERSIONS = {
    "two MDPs": lambda k: {"env": [tg.tiny_mdp, tg.short_corridor][k]().env},
    "a library closure": lambda k: {"weights": W.gae(k)},
    "a partial": lambda k: {"policy": partial(create_mlp_policy, hidden=[(8,), (64, 64)][k])},
    "a class": lambda k: {"env": create_env_class(k)},
    "an array": lambda k: {"env": partial(ScriptedEnv, rewards=np.array([1.0, k]))},
    "repeats in a list": lambda k: {"env": partial(ScriptedEnv, range(4), [1, 2, [1, 2][k]])},
    "a constant": lambda k: {"weights": compile_function(f"f = lambda b, _: b.t * {k}.5")},
    "an operator": lambda k: {
        "weights": compile_function(f"f = lambda b, _: b.t {'+-'[k]} b.rewards")
    },
    "a global": lambda k: {"weights": compile_function(f"K = {k}\nf = lambda b, _: b.t ** K")},
    "a helper": lambda k: {
        "weights": compile_function(f"h = np.{['sin', 'cos'][k]}\nf = lambda b, _: h(b.t)")
    },
}


@pytest.mark.parametrize("get_kwargs", CODE_VERSIONS.values(), ids=CODE_VERSIONS)
def test_compare_reuses_stored_runs_only_for_same_code(get_kwargs, tmp_path):
    def compare_version(k):
        return compare_briefly(**{"env": "CartPole-v1"} | get_kwargs(k), out=tmp_path)

    assert [compare_version(0).reused, compare_version(0).reused] == [0, 1]
    with pytest.raises(ValueError, match="another"):
        compare_version(1)


@pytest.mark.filterwarnings("ignore:.*share an object")
def test_compare_detects_changed_env_registration(register, tmp_path):
    register("Custom-v0", ScriptedEnv, kwargs={"rewards": [1, 1]})
    envs = {"id": "Custom-v0", "function": lambda: gym.make("Custom-v0")}
    for name, env in envs.items():
        compare_briefly(env, out=tmp_path / name)
    gym.spec("Custom-v0").kwargs["rewards"] = [1, 2]
    for name, env in envs.items():
        with pytest.raises(ValueError, match="another env"):
            compare_briefly(env, out=tmp_path / name)


ENV_SOURCE = """
import gymnasium as gym
from random import random

BONUS = 0

class CustomEnv(gym.Env):
    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        random(), self.action_space.sample()
        return 0, {}

    def step(self, action):
        return 0, 1 + BONUS, True, False, {}

gym.register("Custom-v0", f"{__name__}:CustomEnv")
"""


def run_python(*arguments, cwd):
    command = [sys.executable, "-B", *arguments]
    process = subprocess.run(command, cwd=cwd, capture_output=True, encoding="utf-8")
    return process.stdout, process.stderr


@pytest.mark.slow
def test_cli_compare_detects_edited_module(tmp_path):
    def run_cli(source):
        (tmp_path / "custom_env.py").write_text(source)
        args = (
            "-m tinygrad_pg compare custom_env:Custom-v0 --seeds 1 --workers 1 --steps 9 --out out"
        )
        return "".join(run_python(*args.split(), cwd=tmp_path))

    assert "curves in" in run_cli(ENV_SOURCE)
    assert "1 runs were already on disk" in run_cli("# A comment changes nothing.\n" + ENV_SOURCE)
    assert "trained with another env" in run_cli(ENV_SOURCE.replace("1 + BONUS", "2 + BONUS"))


PRINT_SCORES_SOURCE = """
import tinygrad_pg as tg
def print_scores(env):
    result = tg.compare(env, seeds=2, workers=2, steps=9, progress=False)
    print([run.score.mean for run in result.runs["default"]], result.failures)
"""


def test_workers_receive_env_ids_registered_by_script(tmp_path):
    script = """
gym.register("Short-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=1)
print_scores("Custom-v0")
print_scores(lambda: gym.make("Short-v0"))
"""
    stdout, stderr = run_python("-c", ENV_SOURCE + PRINT_SCORES_SOURCE + script, cwd=tmp_path)
    assert stdout == "[1.0, 1.0] {}\n" * 2, stderr


def test_workers_use_callers_module_state(tmp_path):
    (tmp_path / "custom_env.py").write_text(ENV_SOURCE)
    (tmp_path / "locked.py").write_text(
        "import threading, custom_env\nLOCK = threading.Lock()\n"
        "def make_env(): return LOCK and custom_env.CustomEnv()"
    )
    script = """
import locked, custom_env
print_scores(locked.make_env)
custom_env.BONUS = 2
print_scores("Custom-v0")
open("custom_env.py", "a").write("CustomEnv.step = None")
print_scores(custom_env.CustomEnv)
"""
    stdout, stderr = run_python("-c", PRINT_SCORES_SOURCE + script, cwd=tmp_path)
    assert stdout.splitlines() == ["[1.0, 1.0] {}", "[3.0, 3.0] {}", "[3.0, 3.0] {}"], stderr


def test_compare_tracks_imports_inside_functions(tmp_path):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/constants.py").write_text(
        "import enum\nK = enum.Enum('K', 'A B')\nREWARD = 1"
    )
    (tmp_path / "project/env.py").write_text(
        ENV_SOURCE.replace("1 + BONUS", "self.reward")
        + "def make_env(k):\n"
        + "    from . import constants\n"
        + "    env = CustomEnv()\n"
        + "    env.reward = constants.REWARD * (k is constants.K.B)\n"
        + "    return env"
    )
    script = """
from project import env, constants
from functools import partial
make_env = partial(env.make_env, constants.K.B)
tg.compare(make_env, seeds=1, workers=1, steps=9, out="out")
constants.REWARD = 5
print_scores(make_env)
tg.compare(make_env, seeds=1, workers=1, steps=9, out="out")
"""
    stdout, stderr = run_python("-c", PRINT_SCORES_SOURCE + script, cwd=tmp_path)
    assert stdout == "[5.0, 5.0] {}\n", stderr
    assert "trained with another env" in stderr


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.skipif(not get_blas_thread_counts(), reason="threadpoolctl cannot control this BLAS")
def test_threading_backend_keeps_blas_limit_after_another_run_ends(tmp_path):
    first_started, second_started, thread_counts = threading.Event(), threading.Event(), set()

    def run_first(setup):
        first_started.set()
        second_started.wait(60)
        yield from ()

    def create_delayed_policy(spaces, rng):
        """Called before a run limits BLAS, so the second run's limit nests inside the first's."""
        if threading.current_thread() is not threading.main_thread():
            first_started.wait(60)
        return create_mlp_policy(spaces, rng, [])

    def run_second(setup):
        second_started.set()
        while not any(tmp_path.glob("first/seed-0")):
            time.sleep(0.01)
        thread_counts.update(get_blas_thread_counts())
        yield from ()

    variants = {
        "first": {"trainer": run_first},
        "second": {"trainer": run_second, "policy": create_delayed_policy},
    }
    # Start from two threads, so that a lifted limit shows even where the default is one.
    with threadpool_limits(2, "blas"), joblib.parallel_config(backend="threading"):
        assert not compare_briefly(ScriptedEnv, variants, workers=2, out=tmp_path).failures
    assert thread_counts == {1}


def test_compare_rejects_parameters_shared_between_runs():
    shared = create_mlp_policy(tg.Envs("CartPole-v1").spaces, np.random.default_rng(0), [])
    with pytest.raises(ValueError, match="must create new parameters"):
        compare_briefly("CartPole-v1", policy=lambda spaces, rng: shared)


def test_compare_reports_irreproducible_policy_as_failure():
    counter = itertools.count(1)

    def create_policy(spaces, rng):
        k, layer = next(counter), tg.Linear(4, 2, rng)
        return tg.SoftmaxPolicy(lambda states: k * layer(states))

    result = compare_briefly("CartPole-v1", policy=create_policy)
    assert result.runs == {"default": []}
    assert "does not reproduce the saved outputs" in result.failures["default", 0]
