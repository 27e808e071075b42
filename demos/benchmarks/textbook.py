"""Count the seeds that each textbook algorithm solves, and its steps. Takes up to an hour."""

import argparse
import runpy
from pathlib import Path

import numpy as np
from common import exit_on_failure

import tinygrad_pg as tg

EXTENSIONS_DIRECTORY = Path(__file__).parent.parent / "extensions"
get_trace_settings = runpy.run_path(str(EXTENSIONS_DIRECTORY / "traces.py"))["get_settings"]
# reinforce and baseline do not solve Pendulum, so only their score is measured.
REDUCED_BUDGET = {"max_steps": 100_000}
VARIANTS = {
    "CartPole-v1": {
        "actor-critic": {"algo": "actor-critic"},
        "baseline": {"algo": "baseline"},
        "reinforce": {"algo": "reinforce"},
        "batch, reward-to-go": {"algo": "reinforce", "form": "batch"},
        "batch, total return": {"algo": "reinforce", "form": "batch", "weights": "total-return"},
        "traces": get_trace_settings("CartPole-v1"),
        "all actions": runpy.run_path(str(EXTENSIONS_DIRECTORY / "all_actions.py"))["SETTINGS"],
    },
    "Pendulum-v1": {
        "actor-critic": {"algo": "actor-critic"},
        "traces": get_trace_settings("Pendulum-v1"),
        "baseline": {"algo": "baseline"} | REDUCED_BUDGET,
        "reinforce": {"algo": "reinforce"} | REDUCED_BUDGET,
    },
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--max-steps", type=int, help="smoke test: a smaller step budget")
args = parser.parse_args()
shared_settings = {"textbook": True} | ({"max_steps": args.max_steps} if args.max_steps else {})

for env_id, variants in VARIANTS.items():
    for label, settings in variants.items():
        comparison = tg.compare(env_id, {label: settings | shared_settings}, args.seeds)
        exit_on_failure(comparison, allow_divergence=True)  # an expected outcome with plain SGD
        runs = comparison.runs[label]
        solved = {run.settings.seed: run.steps for run in runs if run.solved}
        unsolved = [seed for seed in range(args.seeds) if seed not in solved]
        # A run that did not solve counts as the slowest of all.
        steps = np.median([*solved.values(), *[np.inf] * len(unsolved)])
        score, seconds = np.median([(run.score.mean, run.seconds) for run in runs], axis=0)
        cells = f"{len(solved)}/{args.seeds}", f"{steps:,.0f} steps", f"score {score:.0f}"
        cells += f"{seconds:.1f} s", f"unsolved {unsolved}"
        print(env_id, label, *cells, sep=" | ", flush=True)
        for (_, seed), error in comparison.failures.items():
            print(f"    seed {seed} {error}")
