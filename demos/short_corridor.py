"""Sutton and Barto's Example 13.1, and their Figures 13.1 and 13.2. Needs [lab]."""

import argparse
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from tqdm import tqdm

import tinygrad_pg as tg

MAX_EPISODE_STEPS = 1000  # a policy that has collapsed to one action would never reach the goal
CORRIDOR = tg.short_corridor(horizon=MAX_EPISODE_STEPS)
VARIANTS = {
    "REINFORCE, α = 2⁻¹²": ("reinforce", 2**-12),
    "REINFORCE, α = 2⁻¹³": ("reinforce", 2**-13),
    "REINFORCE, α = 2⁻¹⁴": ("reinforce", 2**-14),
    "baseline, α = 2⁻⁹": ("baseline", 2**-9),
    "all actions, α = 2⁻⁹": ("all actions", 2**-9),
}
ALPHA_W = 2**-6  # the critic's learning rate


def compute_features(states):
    """Return x(s) = 1 for every state, so the policy has one logit per action and v̂ is a scalar."""
    return np.ones((len(states), 1))


def train_all_actions(envs, policy, optimizer, rng):
    """Apply θ ← θ + α Σ_a q(S, a) ∇π(a|S) with the true q, which REINFORCE has to sample."""
    P, states = CORRIDOR.transitions[:3, :, :3], np.eye(4)[:3]  # without the terminal state
    while True:
        episode = tg.collect(envs, policy, rng, episodes=1)
        pi = policy(states).probs().data
        v = np.linalg.solve(np.eye(3) - np.einsum("sa,san->sn", pi, P), -np.ones(3))  # v = −1 + Pv
        q = -1 + P @ v
        for s in episode.states.argmax(axis=1):
            optimizer.ascend(tg.all_actions(policy, optimizer.parameters, states[[s]], q[[s]]))
        yield tg.Update(envs.steps, envs.take_returns(), np.nan, np.nan)


def train_policy(algorithm, alpha, seed, episode_count):
    """Return the return of each episode of one run, and whether its policy collapsed."""
    policy = tg.SoftmaxPolicy(tg.LinearFeatures(compute_features, (1, 2)))
    policy.network.theta.data = np.log([[0.05, 0.95]])
    envs, optimizer = tg.Envs(CORRIDOR.env, seed=seed), tg.SGD(policy.parameters(), alpha)
    rng = np.random.default_rng(seed)
    if algorithm == "reinforce":
        trainer = tg.reinforce_stepwise(envs, policy, optimizer, rng)
    elif algorithm == "baseline":
        critic = tg.ValueFunction(tg.LinearFeatures(compute_features, (1, 1)))
        critic_optimizer = tg.SGD(critic.parameters(), ALPHA_W)
        trainer = tg.reinforce_stepwise(
            envs, policy, optimizer, rng, critic=critic, critic_optimizer=critic_optimizer
        )
    else:
        trainer = train_all_actions(envs, policy, optimizer, rng)

    returns = np.full(episode_count, -float(MAX_EPISODE_STEPS))
    for i in range(episode_count):
        (returns[i],) = next(trainer).returns
        if i >= 9 and (returns[i - 9 : i + 1] == -MAX_EPISODE_STEPS).all():
            return returns, True  # ten consecutive truncations: count the rest as truncated too
    return returns, False


def J(p):
    """Return the exact value of going right with probability p, by dynamic programming."""
    return CORRIDOR.J(np.tile([p, 1 - p], (4, 1)))


def plot_figures(returns, path):
    """Plot J(p) and the learning curves. `returns` maps each label to a (runs, episodes) array."""
    figure = Figure(figsize=(13, 4), layout="constrained")
    example_axes, *curve_axes = figure.subplots(1, 3)
    probabilities, optimal_p = np.linspace(0.04, 0.98, 48), 2 - np.sqrt(2)
    example_axes.plot(probabilities, [J(p) for p in probabilities], color="black")
    example_axes.plot([0.05, optimal_p, 0.95], [J(0.05), J(optimal_p), J(0.95)], "o", color="black")
    example_axes.set(title="Example 13.1", xlabel="probability of going right", ylabel="J")
    variant_indices = {"Figure 13.1": (0, 1, 2), "Figure 13.2": (1, 3, 4)}
    for axes, title in zip(curve_axes, variant_indices, strict=True):
        for i in variant_indices[title]:
            label, runs = list(returns.items())[i]
            bin_means = runs.reshape(len(runs), -1, 10).mean(axis=2)
            bin_centers = 10 * np.arange(bin_means.shape[1]) + 5
            axes.plot(bin_centers, bin_means.mean(axis=0), color=f"C{i}", label=label)
            axes.plot(bin_centers, np.median(bin_means, axis=0), color=f"C{i}", linestyle=":")
        axes.axhline(J(optimal_p), color="0.5", linewidth=0.8)
        axes.set(xlabel="episode", ylabel="mean return (dotted: median)", ylim=(-90, -5))
        axes.set_title(f"{title}, {len(runs)} runs")
        axes.legend(loc="lower right")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3, help="runs per variant; the book has 100")
    parser.add_argument("--episodes", type=int, default=1000, choices=(20, 200, 1000))
    parser.add_argument("--out", type=Path, default="out", help="output directory")
    args = parser.parse_args()

    print("   p    exact J   (2p − 4) / p(1 − p)")
    for p in (0.05, 0.5, 2 - np.sqrt(2), 0.95):
        print(f"{p:5.3f} {J(p):9.4f} {(2 * p - 4) / (p * (1 - p)):12.4f}")

    jobs = [
        delayed(train_policy)(algorithm, alpha, seed, args.episodes)
        for algorithm, alpha in VARIANTS.values()
        for seed in range(args.runs)
    ]
    results = Parallel(-1, return_as="generator")(jobs)
    curves, collapsed = zip(*tqdm(results, total=len(jobs), unit="run", leave=False), strict=True)
    returns = dict(zip(VARIANTS, np.reshape(curves, (len(VARIANTS), args.runs, -1)), strict=True))
    collapse_counts = np.reshape(collapsed, (-1, args.runs)).sum(axis=1)

    window_ends = [args.episodes // 10, args.episodes // 5, args.episodes]
    print(f"\nMean (median) return over {args.runs} runs, in a window of the last 20 episodes")
    print(f"{'episode':22}" + "".join(f"{end:>17}" for end in window_ends) + "  collapsed")
    for (label, runs), collapse_count in zip(returns.items(), collapse_counts, strict=True):
        window_means = [runs[:, max(0, end - 20) : end].mean(axis=1) for end in window_ends]
        cells = "".join(f"{f'{x.mean():.1f} ({np.median(x):.1f})':>17}" for x in window_means)
        print(f"{label:22}{cells}{collapse_count:11}")
    plot_figures(returns, args.out / "short_corridor.png")
    print(f"\nwrote {args.out / 'short_corridor.png'}")
