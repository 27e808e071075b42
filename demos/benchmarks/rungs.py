"""Tune the learning rate of each variant in cartpole.py and pendulum.py, on separate seeds."""

import argparse
import runpy
from pathlib import Path

import numpy as np
from common import exit_on_failure

import tinygrad_pg as tg

LEARNING_RATES = [0.003, 0.01, 0.02, 0.04, 0.08]  # divided by 10 for an update at every step

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--max-steps", type=int, help="smoke test: one seed and this step budget")
args = parser.parse_args()


def compute_sort_key(runs):
    """Rank by the fewest median steps to solve, or by median score if most runs do not solve."""
    steps = [run.steps if run.solved else np.inf for run in runs]
    return -np.median(steps), np.median([run.score.mean for run in runs])


for script in ("cartpole.py", "pendulum.py"):
    demo = runpy.run_path(str(Path(__file__).parent.parent / script))
    shared_settings = demo["SHARED_SETTINGS"] | {"max_steps": args.max_steps or demo["MAX_STEPS"]}
    seeds = range(1000, 1001 if args.max_steps else 1004)
    for label, settings in demo["VARIANTS"].items():
        divisor = 10 if settings["algo"] == "actor-critic" else 1
        variants = {f"{lr / divisor:g}": settings | {"lr": lr / divisor} for lr in LEARNING_RATES}
        comparison = tg.compare(demo["ENV_ID"], variants, seeds, **shared_settings)
        exit_on_failure(comparison)
        sort_keys = {lr: compute_sort_key(runs) for lr, runs in comparison.runs.items()}
        best_lr = max(sort_keys, key=sort_keys.get)
        print(f"\n{script}, {label}: the best learning rate is {best_lr}\n{comparison}", flush=True)
