"""The history's rows and columns: custom metrics, episode budgets, and continuing tasks."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg
from tinygrad_pg.cli import main
from tinygrad_pg.experiments.config import create_config
from tinygrad_pg.experiments.metrics_logger import MetricsLogger
from tinygrad_pg.experiments.settings import Settings

train_quietly = partial(tg.train, progress=False, eval_episodes=2)


ONE_EPISODE = {"batch_episodes": 1, "min_batch_steps": None}


class ContinuingEnv(gym.Env):
    """Never terminates. The reward is 1 for action 0, and 3 for action 1."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, 1.0 + 2 * action, False, False, {}


def report_metrics(setup, get_metrics):
    """A trainer that learns nothing, and reports get_metrics(k) with its k-th batch."""
    for k in range(1000):
        setup.collect()
        yield tg.Update(setup.envs.steps, setup.envs.take_returns(), 0, 0, numbers=get_metrics(k))


def train_with_metrics(get_metrics, **settings):
    trainer = partial(report_metrics, get_metrics=get_metrics)
    return train_quietly("Pendulum-v1", trainer=trainer, steps=800, **ONE_EPISODE | settings)


def test_metrics_logger_row_matches_hand_computed_values():
    envs = tg.Envs(ContinuingEnv, 2)
    logger = MetricsLogger(Settings(steps=1000), envs)
    envs.reset()
    envs.step(np.array([0, 1]))
    envs.step(np.array([1, 1]))
    one, four = np.array([1.0]), np.array([4.0])
    assert not logger.log_update(tg.Update(300, [], 1.0, 2.0, one, 0 * one, {"kl": 1, "once": 7}))
    assert logger.log_update(tg.Update(600, [5, 7], 3.0, 4.0, four, four, {"kl": 4}))
    logger.flush_row()
    row = np.ravel(list(logger.get_history().values()))
    assert_allclose(row, [600, 2, 6, 2, 3, 0.5, 15 / 16, np.nan, 10 / 4, 2.5, 7])


def test_custom_metrics_are_saved_loaded_and_plotted(tmp_path):
    def get_metrics(k):
        return {"KL": tg.Tensor(k / 2)} | ({"R̄": np.array([-k])} if k in (1, 3) else {})

    run = train_with_metrics(get_metrics, out=tmp_path)
    for history in run.history, tg.load(tmp_path).history:
        assert_array_equal(history["KL"], [0, 0.5, 1, 1.5])
        assert_array_equal(history["R̄"], [np.nan, -1, np.nan, -3])
    assert_array_equal(tg.plot(tmp_path, column="R̄").axes[0].lines[0].get_xydata().T[1], [-1, -3])
    assert main(["plot", str(tmp_path), "--column", "KL"]) == 0
    assert (tmp_path / "KL.png").exists()
    with pytest.raises(ValueError, match="no column 'kl_'"):
        tg.plot(run, column="kl_")


def test_compare_tabulates_and_plots_custom_metrics(tmp_path):
    variants = {
        "builtin": {},
        "custom": {"trainer": partial(report_metrics, get_metrics=lambda k: {"k": k})},
    }
    kwargs = ONE_EPISODE | {"steps": 800, "eval_episodes": 2, "progress": False}
    for _ in ("trained", "loaded from disk"):
        result = tg.compare("Pendulum-v1", variants, 2, out=tmp_path, workers=1, **kwargs)
        header, _, custom_row = (line for line in str(result).splitlines()[:4] if line.strip("-─ "))
        assert header.endswith("last k")
        assert custom_row.split()[-1] == "3"
        assert len(result.plot(column="k").axes[0].lines) == 1


@pytest.mark.parametrize(
    ("metrics", "message"),
    [
        ({"=1+1": 0}, "is not a valid column name"),
        ({"a,b": 0}, "is not a valid column name"),
        ({"entropy": 0}, "has a built-in column 'entropy'"),
        ({"Return": 0}, "only in case"),
        ({"kl": np.zeros(3)}, "'kl' must be a scalar"),
        ({"kl": None}, "'kl' must be a scalar"),
        ({f"x{i}": 0 for i in range(33)}, "at most 32"),
    ],
)
def test_invalid_metric_raises_and_keeps_history(metrics, message, tmp_path):
    with pytest.raises(tg.TrainingError, match=message):
        train_with_metrics(lambda k: metrics if k == 2 else None, out=tmp_path)
    assert tg.load(tmp_path).history["steps"].tolist() == [200, 400, 600]


def test_save_validates_and_stores_added_column(tmp_path):
    run = train_with_metrics(lambda k: None)
    run.history["twice"] = [2, 4, 6]
    with pytest.raises(ValueError, match="'twice' must be 4 numbers"):
        run.save(tmp_path)
    run.history["twice"] = [2, 4, 6, 8]
    run.save(tmp_path)
    assert_array_equal(tg.load(tmp_path).history["twice"], [2, 4, 6, 8])


def test_load_rejects_spreadsheet_formula_as_column_name(tmp_path):
    train_with_metrics(lambda k: {"kl": k}, out=tmp_path)
    for name in "history.csv", "result.json":
        (tmp_path / name).write_text((tmp_path / name).read_text().replace("kl", "=A1"))
    with pytest.raises(ValueError, match=r"result\.json.*is not a valid column name"):
        tg.load(tmp_path)


@pytest.mark.slow
def test_episode_budget_logs_and_plots_per_episode():
    run = train_quietly("CartPole-v1", textbook=True, episodes=30, solved_at=5)
    assert_array_equal(run.history["episodes"], np.arange(1, 31))
    assert_array_equal(run.history["steps"], np.cumsum(run.history["return"]))
    for against, column in (None, "episodes"), ("steps", "steps"):
        axes = tg.plot(run, against=against).axes[0]
        assert axes.get_xlabel().endswith(column)
        assert axes.lines[0].get_xdata()[-1] == run.history[column][-1]


def test_anneal_follows_episode_budget():
    def report_lr(setup):
        return report_metrics(setup, lambda k: {"lr": setup.optimizer.lr})

    run = train_quietly("CartPole-v1", trainer=report_lr, episodes=4, lr=1, **ONE_EPISODE)
    assert_allclose(run.history["lr"], [1, 0.75, 0.5, 0.25])


def test_budgets_are_exclusive_and_override_saved_budget(tmp_path):
    with pytest.raises(ValueError, match="episodes would have no effect, because steps is 5"):
        train_quietly("CartPole-v1", steps=5, episodes=5)
    train_quietly("CartPole-v1", steps=5000, min_batch_steps=None, out=tmp_path)
    assert train_quietly(config=tmp_path, episodes=16).history["episodes"][-1] == 16


def test_plot_shows_reward_per_step_for_continuing_task(tmp_path):
    rewards = []

    def make_logging_env():
        return gym.wrappers.TransformReward(ContinuingEnv(), lambda r: rewards.append(r) or r)

    run = train_quietly(
        make_logging_env,
        "actor-critic",
        steps=8000,
        max_episode_steps=1000,
        copies=10,
        stagger=False,
        out=tmp_path,
    )
    assert_array_equal(run.history["steps"], np.arange(200, 8001, 200))
    axes = tg.plot(tmp_path).axes[0]
    assert axes.get_ylabel() == "reward per step"
    assert_allclose(axes.lines[0].get_ydata(), np.reshape(rewards[:8000], (40, 200)).mean(axis=1))


def test_default_eval_episodes_decreases_for_long_episodes():
    def get_eval_episodes(env, **overrides):
        return create_config(env, overrides).settings.eval_episodes

    assert get_eval_episodes(ContinuingEnv) == 100
    assert get_eval_episodes("CartPole-v1", max_episode_steps=10**6) == 100
    assert get_eval_episodes(ContinuingEnv, max_episode_steps=10**5) == 10
    assert get_eval_episodes(ContinuingEnv, max_episode_steps=10**6, eval_episodes=7) == 7
