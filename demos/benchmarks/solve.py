"""Time the whole `tinygrad-pg train` process to a solved policy, against tuned PPO. Needs Unix."""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from common import run_python, run_worker

PPO_SCRIPT = Path(__file__).with_name("sb3_ppo.py")
# The same command, with Gymnasium's Pendulum instead of tinygrad_pg's vectorized one.
NOT_VECTORIZED_PROGRAM = """
import sys
from tinygrad_pg.cli import main
from tinygrad_pg.envs.builtin_envs import VECTOR_ENV_CLASSES
VECTOR_ENV_CLASSES.clear()
sys.exit(main(sys.argv[1:]))
"""


def measure_training(env_id, label, seed, max_steps):
    """Return (seconds, steps, solved, peak MB) for one whole training process."""
    with tempfile.TemporaryDirectory() as run_directory:
        start = time.perf_counter()
        if label == "PPO":
            result = json.loads(run_python(PPO_SCRIPT, env_id, seed, int(max_steps) or 100_000))
        else:
            algo, *not_vectorized = label.split(", ")
            program = ["-c", NOT_VECTORIZED_PROGRAM] if not_vectorized else ["-m", "tinygrad_pg"]
            budget = ["--max-steps", max_steps] if int(max_steps) else []
            flags = ["--algo", algo, "--seed", seed, "--out", run_directory, *budget]
            run_python(*program, "train", env_id, *flags)
            result = json.loads(Path(run_directory, "result.json").read_text())
            result["solved"] = result["status"] == "solved"
        seconds = time.perf_counter() - start - result.get("eval_seconds", 0)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    return seconds, result["steps"], result["solved"], megabytes


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--max-steps", type=int, default=0, help="smoke test: a smaller budget")
    parser.add_argument("--worker", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(measure_training(*args.worker)))
        raise SystemExit

    algorithms = ["PPO", "reinforce", "baseline", "actor-critic"]
    labels_by_env = {
        "CartPole-v1": algorithms,
        "Pendulum-v1": [*algorithms, "actor-critic, not vectorized"],
    }
    for env_id, labels in labels_by_env.items():
        seeds = range(args.first_seed, args.first_seed + args.seeds)
        rounds = [
            [run_worker(__file__, env_id, label, seed, args.max_steps) for label in labels]
            for seed in seeds
        ]
        results = dict(zip(labels, np.swapaxes(rounds, 0, 1), strict=True))
        print(f"\n{env_id:28} seconds       steps  solved  peak MB  speedup")
        for label, result in results.items():
            (seconds, steps), solved = np.median(result[:, :2], axis=0), int(result[:, 2].sum())
            speedup = np.median(results["PPO"][:, 0]) / seconds
            print(
                f"{label:28} {seconds:7.2f} {steps:11,.0f} {f'{solved}/{args.seeds}':>7}"
                f" {result[:, 3].max():8.0f} {speedup:7.1f}×",
                flush=True,
            )
