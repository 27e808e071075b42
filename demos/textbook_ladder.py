"""An ablation like that of cartpole.py, with the textbook's algorithms unmodified. Needs [lab].

There is one environment, plain SGD and no normalization. All variants have the same γ and the same
radial basis function (RBF) features.
"""

import argparse
from pathlib import Path

import tinygrad_pg as tg

TOTAL_RETURN_LR = {"CartPole-v1": 3e-5, "Pendulum-v1": 3e-6}
CAPTION = """All variants share the features and γ, and none deviates from the textbook.
Only the learning rates were tuned for each, by a search on other seeds.
A run stops once it is solved, and is plotted at its final score from there on."""


def build_variants(env_id):
    # Lectures state the total return in the batch form, so that variant is a batch of one episode.
    # It needs the other variants' features and γ, which we read from a run with steps=1.
    defaults = tg.train(env_id, textbook=True, steps=1, eval_episodes=2, progress=False).settings
    total_return = {
        "algo": "reinforce",
        "form": "batch",
        "batch_episodes": 1,
        "weights": "total-return",
        "bumps": defaults.bumps,
        "bump_width": defaults.bump_width,
        "gamma": defaults.gamma,
        "lr": TOTAL_RETURN_LR[env_id],
    }
    return {
        "1. total return, no baseline": total_return,
        "2. REINFORCE: reward-to-go G, no baseline": {"algo": "reinforce"},
        "3. baseline: G − v̂(S)": {"algo": "baseline"},
        "4. actor-critic: R + γ v̂(S′) − v̂(S)": {"algo": "actor-critic"},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", choices=TOTAL_RETURN_LR, default="CartPole-v1")
    parser.add_argument("--seeds", type=int, default=5, help="number of seeds per variant")
    parser.add_argument("--max-steps", type=int, default=150_000, help="step budget per run")
    parser.add_argument("--out", type=Path, default="out", help="output directory")
    args = parser.parse_args()

    variants = build_variants(args.env)
    ablation = tg.compare(args.env, variants, args.seeds, textbook=True, max_steps=args.max_steps)
    print(ablation)
    # Divergence raises FloatingPointError. With plain SGD on Pendulum, it is an expected result.
    failed = [key for key, error in ablation.failures.items() if "FloatingPointError" not in error]
    if failed:
        raise SystemExit(f"error: these (variant, seed) runs failed: {failed}")

    plot_path = args.out / f"{args.env}-textbook.png"
    ablation.plot(plot_path, log_steps=True, caption=CAPTION)
    print(f"\n{CAPTION}\n\nwrote {plot_path}")
