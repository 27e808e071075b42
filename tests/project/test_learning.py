"""The defaults learn, whatever the seed, the env or its units.

.ci/run runs the `slow` tests. Run .ci/run-extended for the others after changing defaults or rl/.
"""

import gc
import runpy
import tracemalloc

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT

import tinygrad_pg as tg
from tinygrad_pg.experiments.settings import ALGORITHMS

slow, extended = pytest.mark.slow, pytest.mark.extended
REWARD_THRESHOLDS = {"CartPole-v1": 475, "Pendulum-v1": -200}


def assert_solved(env, runs, minimum_count):
    """Assert that enough runs report "solved", and that a new evaluation of each agrees."""
    passed = [
        run.solved and run.evaluate(seed=1000 + seed).mean >= REWARD_THRESHOLDS[env]
        for seed, run in enumerate(runs)
    ]
    assert sum(passed) >= minimum_count, passed
    if env == "Pendulum-v1":  # where σ comes from the network
        assert all(np.ptp(run.agent.policy(np.eye(3)).std.data) > 0.01 for run in runs)


@slow
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", REWARD_THRESHOLDS)
def test_train_solves_on_first_two_seeds(env, algo):
    assert_solved(env, [tg.train(env, algo, seed=seed, progress=False) for seed in range(2)], 2)


@extended
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", REWARD_THRESHOLDS)
def test_train_solves_on_19_of_20_seeds(env, algo):
    (runs,) = tg.compare(env, seeds=20, algo=algo, progress=False).runs.values()
    assert_solved(env, runs, 19)


@extended
@pytest.mark.parametrize(
    ("env", "algo", "form"),
    [
        ("CartPole-v1", "actor-critic", {}),
        ("CartPole-v1", "baseline", {}),
        ("CartPole-v1", "reinforce", {}),
        ("CartPole-v1", "reinforce", {"form": "batch"}),
        ("Pendulum-v1", "actor-critic", {}),
    ],
)
def test_textbook_algorithms_solve(env, algo, form):
    assert tg.train(env, algo, textbook=True, progress=False, **form).solved


def make_rescaled_cartpole(observation_scale, reward_scale):
    env = gym.make("CartPole-v1")
    space = gym.spaces.Box(-np.inf, np.inf, (4,), np.float64)
    env = gym.wrappers.TransformObservation(env, lambda s: (s + 100.0) * observation_scale, space)
    return gym.wrappers.TransformReward(env, lambda r: r * reward_scale)


@extended
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("scales", [(1e-6, 1e6), (1e6, 1e-6)])
def test_train_is_invariant_to_observation_and_reward_scale(scales, algo):
    run = tg.train(
        lambda: make_rescaled_cartpole(*scales), algo, solved_at=300 * scales[1], progress=False
    )
    assert run.solved


@extended
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(("env", "threshold"), [("FrozenLake-v1", 0.4), ("CliffWalking-v1", -30)])
def test_train_solves_tabular_env(env, threshold, algo):
    assert tg.train(env, algo, solved_at=threshold, progress=False).solved


@extended
@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(("env", "steps"), [("CartPole-v1", 450_000), ("Pendulum-v1", 2_000_000)])
def test_long_run_ends_above_reward_threshold(env, steps, algo):
    (runs,) = tg.compare(env, seeds=2, algo=algo, steps=steps, progress=False).runs.values()
    assert all(run.solved for run in runs), runs


@extended
@pytest.mark.parametrize("algo", ["baseline", "actor-critic"])
@pytest.mark.parametrize(
    "g", [5.0, 10.0]
)  # at 5, a μ that saturates at its bound scores about −400
def test_train_learns_pendulum_without_env_defaults(g, algo):
    assert tg.train(lambda: gym.make("Pendulum-v1", g=g), algo, progress=False).score.mean > -250


@extended
def test_actor_critic_learns_within_short_budget():
    # A policy that never swings up scores −500, and −100 counts as solved.
    assert tg.train("Acrobot-v1", "actor-critic", steps=100_000, progress=False).score.mean > -200


def load_task_class(name):
    return runpy.run_path(str(ROOT / "demos/benchmarks/tasks.py"))[name]


@extended
@pytest.mark.parametrize("algo", ["baseline", "actor-critic"])
def test_train_finds_optimal_action_near_bound(algo):
    # Ordering nothing scores 0, and meeting the demand exactly would score 9,000.
    assert tg.train(load_task_class("Inventory"), algo, progress=False).score.mean > 6000


@extended
def test_actor_critic_learns_a_task_whose_episodes_have_a_fixed_length():
    # Never buying power scores 0, which is where episodes that run in phase end up.
    run = tg.train(load_task_class("Battery"), "actor-critic", steps=100_000, progress=False)
    assert run.score.mean > 500


@extended
@pytest.mark.parametrize("algo", ALGORITHMS)
def test_train_solves_cartpole_with_sgd(algo):
    assert tg.train("CartPole-v1", algo, optimizer="sgd", progress=False).solved


@extended
@pytest.mark.parametrize("optimizer", ["soap", "sgd"])
@pytest.mark.parametrize("algo", ["reinforce", "baseline"])
def test_train_solves_cartpole_with_linear_policy(algo, optimizer):
    assert tg.train("CartPole-v1", algo, hidden=(), optimizer=optimizer, progress=False).solved


@extended
def test_train_avoids_collapse_with_short_episodes():
    # A batch of a few short episodes can ruin the policy in the states that it does not visit.
    settings = {"eval_every": 25_000, "eval_episodes": 300, "progress": False}
    (runs,) = tg.compare(load_task_class("Catch"), seeds=[1001, 1003], **settings).runs.values()
    for run in runs:  # to lose one of the ball's seven columns would cost 0.29
        assert run.score.mean > np.nanmax(run.history["eval_return"]) - 0.15


@extended
@pytest.mark.parametrize("algo", ["reinforce", "baseline"])
def test_train_learns_in_step_form(algo):
    assert tg.train("CartPole-v1", algo, form="step", solved_at=100, progress=False).solved


@extended
@pytest.mark.parametrize("algo", ["baseline", "actor-critic"])
def test_train_memory_is_independent_of_run_length(algo):
    def measure_peak_bytes(steps):
        # CPython keeps up to 2,000 dead tuples of each small size, which would look like growth.
        # So fill those caches first, and stop the collector, which would empty them.
        gc.disable()
        try:
            [tuple(range(size)) for size in range(1, 20) for _ in range(2000)]
            tracemalloc.start()
            tg.train("Pendulum-v1", algo, steps=steps, eval_episodes=2, progress=False)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
            gc.enable()

    assert measure_peak_bytes(1_500_000) < 1.2 * measure_peak_bytes(150_000)
