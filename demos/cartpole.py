"""An ablation on CartPole, from the simplest policy gradient to actor-critic. Needs [lab].

Each variant multiplies ∇log π(A_t|S_t) by a weight w_t, and makes one change to the previous
variant.
"""

import argparse
from pathlib import Path

import tinygrad_pg as tg

ENV_ID, MAX_STEPS = "CartPole-v1", 400_000
NUM_ENVS = 16  # parallel environments
# By default `train` subtracts a mean from w_t in two ways, `standardize` and `time_baseline`, and
# `bootstrap` adds v̂ to the return of a truncated episode. The ablation turns all three off.
SHARED_SETTINGS = {"gamma": 0.998, "standardize": False, "scale_rewards": True}
SHARED_SETTINGS |= {"optimizer": "adam", "hidden": (32, 32), "input_gain": 1.5}

batch = {"batch_episodes": NUM_ENVS, "min_batch_steps": None, "time_baseline": False}
total_return = batch | {"algo": "reinforce", "weights": "total-return"}
# The total return discounts each reward from step 0, and G only from step t. γᵗ is the difference.
reward_to_go = total_return | {"weights": "reward-to-go", "gamma_t": True}
baseline = reward_to_go | {"algo": "baseline", "critic_lr": 0.005}
critic = baseline | {"weights": "n-step", "n_step": 1}
actor_critic = {"algo": "actor-critic", "copies": NUM_ENVS, "stagger": False}
actor_critic |= {"gamma_t": True, "critic_lr": 0.005}
VARIANTS = {
    "1. total return, no baseline": total_return | {"lr": 0.01},
    "2. reward-to-go G, no baseline": reward_to_go | {"lr": 0.02},
    "3. baseline: G − v̂(S)": baseline | {"bootstrap": False, "lr": 0.04},
    "4. critic: R + γ v̂(S′) − v̂(S)": critic | {"lr": 0.02},
    "5. actor-critic: variant 4, updated at every step": actor_critic | {"lr": 0.001},
}
CAPTION = """All variants share the network, γ, Adam and the normalization. Only the policy's
learning rate was tuned for each: it is the best of five values, on four other seeds.
A run stops once it is solved, and is plotted at its final score from there on."""

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds per variant")
    parser.add_argument("--max-steps", type=int, default=MAX_STEPS, help="step budget per run")
    parser.add_argument("--out", type=Path, default="out", help="output directory")
    args = parser.parse_args()

    ablation = tg.compare(ENV_ID, VARIANTS, args.seeds, max_steps=args.max_steps, **SHARED_SETTINGS)
    print(f"{ENV_ID}. A score is the mean return of 100 evaluation episodes.\n\n{ablation}")
    if ablation.failures:
        raise SystemExit(f"error: these (variant, seed) runs failed: {list(ablation.failures)}")

    plot_path, gif_path = args.out / f"{ENV_ID}.png", args.out / f"{ENV_ID}.gif"
    ablation.plot(plot_path, log_steps=True, caption=CAPTION)
    *_, actor_critic_runs = ablation.runs.values()
    tg.play(actor_critic_runs[0], gif_path)
    print(f"\n{CAPTION}\n\nwrote {plot_path} and {gif_path}")
