"""Runs that a release saved still load, whole. Each release has a directory here.

Those directories are never written again. `acted.json` holds what the release itself computed from
each run: its actions at some observations, and the returns of `run.evaluate(30, seed=1)`.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import policies
import pytest
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.experiments.config import create_config

RELEASED = Path(__file__).parent
EXPECTED = {
    f"{path.parent.name}/{name}": expected
    for path in sorted(RELEASED.glob("*/acted.json"))
    for name, expected in json.loads(path.read_text()).items()
}
# The defaults of each release that differ from today's. compare never mixes runs of two settings.
RELEASE_DEFAULTS = {
    "8363896": {
        "optimizer": "adam",
        "batch_episodes": 24,
        "min_batch_steps": None,
        "lr": 0.028,
        "momentum": 0.2,
        "input_gain": 0.4,
        "anneal": False,
        "clip_steps": False,
    },
    "a30f2f9": {
        "optimizer": "adam",
        "batch_episodes": 16,
        "min_batch_steps": None,
        "lr": 0.015,
        "input_gain": 1.5,
    },
}


def assert_run_matches(run, expected):
    observations, rng = expected["observations"], np.random.default_rng(0)
    greedy = [run.agent.act(x, greedy=True) for x in observations]
    sampled = [run.agent.act(x, rng) for x in observations]
    assert_allclose([greedy, sampled], [expected["greedy"], expected["sampled"]], atol=1e-5)
    assert (run.status, run.steps) == (expected["status"], expected["steps"])
    if "values" in expected:  # format 1 has no reward scale, so its critic has no units
        states = [run.agent.spaces.flatten(x) for x in observations]
        assert_allclose(tg.detach(run.critic(np.array(states))), expected["values"], rtol=1e-4)


@pytest.mark.parametrize("path", EXPECTED)
def test_load_reproduces_released_run_before_and_after_saving_again(path, tmp_path):
    name = Path(path).name
    custom = {"policy": getattr(policies, name)} if hasattr(policies, name) else {}
    run = tg.load(RELEASED / path, **custom)
    assert_run_matches(run, EXPECTED[path])
    assert_allclose(run.evaluate(30, seed=1).returns, EXPECTED[path]["returns"], rtol=0, atol=0.01)

    run.save(tmp_path)
    saved_again = tg.load(tmp_path, **custom)
    assert_run_matches(saved_again, EXPECTED[path])
    assert saved_again.evaluate(3).mean == run.evaluate(3).mean
    np.testing.assert_equal(saved_again.history, run.history)


@pytest.mark.parametrize("release", RELEASE_DEFAULTS)
def test_compare_resumes_released_directory(release, tmp_path):
    out = shutil.copytree(RELEASED / release / "comparison", tmp_path / "comparison")
    settings = {"steps": 1000, "hidden": [4], "eval_episodes": 3, "workers": 1, "progress": False}
    settings |= RELEASE_DEFAULTS[release]
    result = tg.compare("CartPole-v1", {"gamma": [0.9, 0.99]}, seeds=3, out=out, **settings)
    assert (result.reused, [len(runs) for runs in result.runs.values()]) == (4, [3, 3])


@pytest.mark.parametrize("name", ["cartpole", "pendulum", "table"])
def test_config_has_the_settings_of_released_run(name):
    path = RELEASED / "a30f2f9" / name
    assert create_config(None, {}, config=path).settings == tg.load(path).settings


def test_config_of_released_run_turns_off_settings_added_since():
    settings = create_config(None, {}, RELEASED / "8363896" / "table").settings
    assert (settings.algo, settings.copies > 1, settings.stagger) == ("actor-critic", True, False)
    format_1_run = RELEASED / "8363896" / "comparison" / "gamma=0p9" / "seed-0"
    assert create_config(None, {}, format_1_run).settings.min_batch_steps is None


def test_config_drops_released_learning_rate_when_algo_changes():
    overrides = {"algo": "actor-critic"}
    settings = create_config(None, overrides, RELEASED / "a30f2f9" / "cartpole").settings
    assert settings.lr == create_config("CartPole-v1", overrides).settings.lr


def test_load_keeps_origin_of_released_warm_start():
    run = tg.load(RELEASED / "a30f2f9" / "warm-start")
    assert "cartpole, which had trained for 16,295 steps" in repr(run)
