"""`compare`: its table and plots, parallel workers, failures, and the reuse of stored runs."""

import subprocess
import sys
from functools import partial

import joblib
import numpy as np
import pytest
from helpers import are_arrays_equal

import tinygrad_pg as tg

compare_briefly = partial(tg.compare, "CartPole-v1", progress=False, steps=1500, eval_episodes=4)
GRID = {"gamma": [0.9, 0.99], "standardize": [True, False]}


def are_runs_equal(a, b):
    pairs = [pair for k in a.runs | b.runs for pair in zip(a.runs[k], b.runs[k], strict=True)]
    return all(
        are_arrays_equal(
            x.model_state.state_dict() | x.history, y.model_state.state_dict() | y.history
        )
        for x, y in pairs
    )


@pytest.mark.slow
def test_compare_runs_match_train_and_report_medians():
    result = compare_briefly(GRID, seeds=3, workers=1)
    runs = result.runs["gamma=0.9 standardize=False"]
    expected = tg.train(
        "CartPole-v1", **compare_briefly.keywords, gamma=0.9, standardize=False, seed=2
    )
    assert len(result.runs) == 4
    assert are_arrays_equal(runs[2].model_state.state_dict(), expected.model_state.state_dict())
    row = str(result).splitlines()[3].split()
    assert (row[2], row[6]) == (f"{np.median([run.score.mean for run in runs]):.4g}", "0/3")
    curve = result.plot().axes[0].lines[1]
    assert curve.get_ydata()[-1] == np.median([run.history["return"][-1] for run in runs])


def test_compare_results_are_independent_of_worker_count():
    # A network this wide is where BLAS starts to use threads, which workers do not have.
    vary = {"hidden": [(8,), (300, 300)]}
    assert are_runs_equal(
        compare_briefly(vary, seeds=2, workers=1), compare_briefly(vary, seeds=2, workers=2)
    )


@pytest.mark.slow
def test_compare_reuses_finished_runs_and_retries_failures(tmp_path):
    failure_flags = [True]

    def compute_advantages(batch, gamma):
        return batch.rewards * (np.nan if failure_flags else 1)

    compare_variants = partial(
        compare_briefly,
        {"good": {}, "../bad": {"weights": compute_advantages}},
        out=tmp_path,
        workers=1,
    )
    first = compare_variants(seeds=2)
    assert (len(first.runs["good"]), list(first.failures)) == (2, [("../bad", 0), ("../bad", 1)])
    assert "seed 1: failed: FloatingPointError" in str(first)

    failure_flags.clear()
    second = compare_variants(seeds=3)
    assert (second.reused, second.failures) == (2, {})
    assert are_runs_equal(second, compare_variants(seeds=3, out=None))
    assert len(list(tmp_path.glob("*/seed-?"))) == 6
    with pytest.raises(ValueError, match="has lr"):
        compare_variants(seeds=2, lr=0.5)


def test_compare_rejects_locked_output_directory(tmp_path):
    def start_second_comparison(setup):
        with pytest.raises(ValueError, match="another compare is using"):
            compare_briefly(seeds=1, workers=1, out=tmp_path)
        yield from ()

    result = compare_briefly(seeds=1, workers=1, out=tmp_path, trainer=start_second_comparison)
    assert not result.failures
    assert tg.load(tmp_path / "default/seed-0").status == "not solved"


def test_plot_gives_twelve_curves_distinct_styles():
    run = tg.train("CartPole-v1", **compare_briefly.keywords)
    for runs in (run, [run, run]):
        handles = tg.plot({str(i): runs for i in range(12)}).legends[0].legend_handles[:12]
        assert len({(line.get_color(), line.get_linestyle()) for line in handles}) == 12


def test_comparison_plot_renders_labels_literally(tmp_path):
    figure = compare_briefly({r"_$\bad{$": {}}, seeds=1, workers=1).plot(tmp_path / "plot.png")
    assert r"_$\bad{$" in figure.legends[0].get_texts()[0].get_text()


def test_workers_run_env_estimator_and_primitive_from_script():
    script = """
import gymnasium as gym, numpy as np, tinygrad_pg as tg
from gymnasium.envs.classic_control import CartPoleEnv
class CustomEnv(CartPoleEnv): pass
gym.register("Custom-v0", CustomEnv, max_episode_steps=7)
half = tg.primitive("half", lambda x: x / 2, lambda g, out, x: g / 2)
def create_policy(spaces, rng): return tg.SoftmaxPolicy(tg.MLP([4, 3, 2], rng, half))
def get_ones(batch, gamma): return np.ones(len(batch.t))
for env in ("Custom-v0", lambda: gym.wrappers.TimeLimit(CustomEnv(), 7)):
    result = tg.compare(env, {"weights": [get_ones]}, 2, workers=2, steps=100, policy=create_policy)
    print([run.score.mean for run in result.runs["weights=get_ones"]], result.failures)
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.stdout == "[7.0, 7.0] {}\n" * 2, process.stderr


@pytest.mark.dev
def test_compare_on_dask_cluster_matches_sequential_results(tmp_path):
    from distributed import Client

    cluster_kwargs = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(**cluster_kwargs) as client, joblib.parallel_config(backend="dask"):
        result = compare_briefly(GRID, seeds=2, out=tmp_path)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 8
    assert are_runs_equal(result, compare_briefly(GRID, seeds=2, workers=1))
