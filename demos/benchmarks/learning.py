"""Measure how well the default settings learn. Needs [benchmarks]. No part takes 25 minutes."""

import argparse
from functools import partial

import gymnasium as gym
import numpy as np
import tasks
from common import exit_on_failure

import tinygrad_pg as tg

ALGORITHMS = ["reinforce", "baseline", "actor-critic"]

# A task is a Gymnasium id or an env class. Either is passed as a function, so that it has no
# defaults of its own. The two returns are a poor and a good one, which score 0 and 1.
SCORE_RANGES = {
    "CartPole-v1": (22, 500),
    "Pendulum-v1": (-1230, -150),
    "Acrobot-v1": (-500, -80),
    "MountainCarContinuous-v0": (-51, 94),
    "LunarLander-v3": (-178, 250),
    "InvertedDoublePendulum-v5": (42, 9350),
    "Reacher-v5": (-61, -5),
    tasks.KeyAndDoor: (0.08, 1),
    tasks.Oven: (-332_000, -58_000),
    tasks.Inventory: (-10_000, 8600),
    tasks.Catch: (-0.71, 1),
    tasks.Puck: (-218, -21),
    tasks.Battery: (-295, 1050),
    tasks.Cruise: (-1439, -40),
    tasks.Tickets: (760, 3320),
    tasks.Fishery: (7682, 61_000),
}
TABULAR_TASKS = ["FrozenLake-v1", "FrozenLake8x8-v1", "CliffWalking-v1", "CliffWalkingSlippery-v1"]
TABULAR_TASKS += [tasks.TAXI_ID, tasks.Windy]
# The parts that print raw returns: each has its tasks and its step budget.
RETURN_PARTS = {
    "short": (list(SCORE_RANGES), 25_000),
    "long": ([tasks.Puck, "LunarLander-v3"], 500_000),
    "tabular": (TABULAR_TASKS, 500_000),
    "time-limit": ([tasks.Maze, tasks.Docking, tasks.Hover], 100_000),
    "held-out": ([tasks.Parking, tasks.Tanks, tasks.Machine, tasks.Savings], 100_000),
}
# The episodes per evaluation, where the default 100 would be too slow or too noisy.
EVAL_EPISODES = {
    "Acrobot-v1": 25,
    "MountainCarContinuous-v0": 25,
    "LunarLander-v3": 25,
    "InvertedDoublePendulum-v5": 25,
    "FrozenLake-v1": 1000,
    "FrozenLake8x8-v1": 500,
}


def train_seeds(env, algo, seeds, **settings):
    comparison = tg.compare(env, seeds=seeds, algo=algo, progress=False, **settings)
    exit_on_failure(comparison)
    return comparison.runs[algo]


def measure_returns(task, algo, seeds, **settings):
    """Return each seed's mean return after training."""
    make_env = partial(gym.make, task) if isinstance(task, str) else task
    settings = {"eval_episodes": EVAL_EPISODES.get(task, 100)} | settings
    return np.array([run.score.mean for run in train_seeds(make_env, algo, seeds, **settings)])


def print_row(task, *cells):
    print(getattr(task, "__name__", task), *cells, sep=" | ", flush=True)


def format_pass_count(passed, seeds):
    failed_seeds = [str(seed) for seed, ok in zip(seeds, passed, strict=True) if not ok]
    suffix = f" (not {', '.join(failed_seeds)})" if failed_seeds else ""
    return f"{sum(passed)}/{len(passed)}{suffix}"


def benchmark_solving(algorithms, seeds, long_run_seeds, **overrides):
    print("\nMedian steps | runs that solve | runs above the threshold at 10× those steps")
    for env_id in ("CartPole-v1", "Pendulum-v1"):
        for algo in algorithms:
            runs = train_seeds(env_id, algo, seeds, **overrides)
            median_steps = int(np.median([run.steps for run in runs]))
            settings = {"steps": min(10 * median_steps, 2_000_000)} | overrides
            long_runs = train_seeds(env_id, algo, long_run_seeds, **settings)
            solved = format_pass_count([run.solved for run in runs], seeds)
            still_solved = format_pass_count([run.solved for run in long_runs], long_run_seeds)
            print_row(env_id, algo, f"{median_steps:,}", solved, still_solved)


def benchmark_scores(algorithms, seeds, **overrides):
    print("\nEach seed's score after 100,000 steps")
    for algo in algorithms:
        scores = []
        for task, (poor, good) in SCORE_RANGES.items():
            returns = measure_returns(task, algo, seeds, **{"steps": 100_000} | overrides)
            scores.append(np.clip((returns - poor) / (good - poor), -0.2, 1.1))
            print_row(task, algo, " ".join(f"{score:.2f}" for score in scores[-1]))
        print_row("mean", algo, f"{np.mean(scores):.3f}")


def benchmark_returns(algorithms, task_list, steps, seeds, overrides):
    print(f"\nThe median initial return | each seed's after {steps:,} steps | runs no worse")
    for task in task_list:
        for algo in algorithms:
            # With lr=0, a run evaluates its initial policy.
            initial = measure_returns(task, algo, seeds, **overrides | {"steps": 1, "lr": 0})
            final = measure_returns(task, algo, seeds, **{"steps": steps} | overrides)
            cells = f"{np.median(initial):.4g}", " ".join(f"{value:.4g}" for value in final)
            print_row(task, algo, *cells, format_pass_count(final >= initial, seeds))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["solve", "scores", *RETURN_PARTS])
    parser.add_argument("--algos", nargs="+", choices=ALGORITHMS, help="default: those in the docs")
    parser.add_argument("--first-seed", type=int, default=200, help="default: 200")
    parser.add_argument("--steps", type=int, help="smoke test: one seed and this many steps")
    args = parser.parse_args()
    overrides = {"steps": args.steps, "eval_episodes": 2} if args.steps else {}
    seeds = range(args.first_seed, args.first_seed + (1 if args.steps else 20))
    for part in args.parts:
        if part == "solve":
            benchmark_solving(args.algos or ALGORITHMS, seeds, seeds[:10], **overrides)
        elif part == "scores":
            benchmark_scores(args.algos or ALGORITHMS[1:], seeds[:3], **overrides)
        else:
            benchmark_returns(
                args.algos or ALGORITHMS[1:], *RETURN_PARTS[part], seeds[:3], overrides
            )
