"""How causality and a baseline reduce variance, and a critic trades it for bias. Needs [lab]."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import tinygrad_pg as tg
from tinygrad_pg import weights as W

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=4000, help="number of CartPole episodes")
parser.add_argument("--out", type=Path, default="out", help="output directory")
args = parser.parse_args()

ESTIMATORS = {
    "total return": W.total_return,
    "reward-to-go": W.with_gamma_t(W.reward_to_go),
    "baseline": W.with_gamma_t(W.minus_baseline(W.reward_to_go)),
    "one-step TD": W.with_gamma_t(W.td_error),
}

print("A small MDP, with an inaccurate critic: v̂(s) is the largest reward in state s.")
critic_values = tg.tiny_mdp().rewards.max(axis=(1, 2))
mdp_audit = tg.audit(ESTIMATORS, values=critic_values)
print(mdp_audit)
lambdas = np.linspace(0, 1, 11)
gae_audit = tg.audit({lam: W.with_gamma_t(W.gae(lam)) for lam in lambdas}, values=critic_values)

print("\nCartPole, with an untrained policy and a critic that was fitted on other episodes.\n")
GAMMA, rng, envs = 0.99, np.random.default_rng(0), tg.Envs("CartPole-v1", 200)
policy = tg.SoftmaxPolicy(tg.MLP([4, 16, 2], rng))
critic = tg.ValueFunction(tg.MLP([4, 32, 1], rng, input_gain=4))
optimizer = tg.Adam(critic.parameters(), lr=0.05)
for _ in range(20):
    batch = tg.collect(envs, policy, rng)
    tg.fit_critic(critic, optimizer, batch.states, W.reward_to_go(batch, GAMMA), 20, rng)

batch = tg.with_values(tg.collect(envs, policy, rng, args.episodes), critic)
episode_indices = np.split(np.arange(len(batch.t)), np.flatnonzero(batch.t == 0)[1:])


def estimate_gradients(estimator):
    """Return one gradient estimate per episode, with shape (episodes, parameters)."""
    S, A, weights, theta = batch.states, batch.actions, estimator(batch, GAMMA), policy.parameters()
    results = (tg.policy_gradient(policy, theta, S[i], A[i], weights[i]) for i in episode_indices)
    return np.array([tg.flatten(gradients) for gradients, _ in results])


g = {name: estimate_gradients(estimator) for name, estimator in ESTIMATORS.items()}
variances = {name: g[name].var(axis=0).sum() for name in g}
print("∇J is unknown here, so each mean is compared with the baseline's, which is unbiased.")
print(f"The baseline's mean has norm {np.linalg.norm(g['baseline'].mean(axis=0)):.1f}.")
print(f"{'estimator':14}{'variance':>10}   distance ± standard error")
for name in g:
    differences = g[name] - g["baseline"]
    distance = np.linalg.norm(differences.mean(axis=0))
    standard_error = np.sqrt(differences.var(axis=0).sum() / len(differences))
    print(f"{name:14}{variances[name]:10.0f}   {distance:8.2f} ± {standard_error:.2f}")

figure = Figure(figsize=(11, 3.4), layout="constrained")
*bar_axes, gae_axes = figure.subplots(1, 3)
variances_by_env = {
    "Small MDP": [mdp_audit[name].variance for name in ESTIMATORS],
    "CartPole": list(variances.values()),
}
for axes, (title, bar_lengths) in zip(bar_axes, variances_by_env.items(), strict=True):
    axes.bar_label(axes.barh(list(ESTIMATORS), bar_lengths), fmt=" {:,.0f}")
    axes.set(title=title, xlabel="variance of one episode's estimate")
    axes.margins(x=0.3)
    axes.invert_yaxis()
points = [(gae_audit[lam].variance, gae_audit[lam].bias) for lam in lambdas]
gae_axes.plot(*zip(*points, strict=True), marker="o")
for i in (0, 5, 10):
    gae_axes.annotate(f"λ = {lambdas[i]:g}", points[i], (6, 4), textcoords="offset points")
gae_axes.set(title="Small MDP, GAE(λ)", xlabel="variance", ylabel="bias")
gae_axes.margins(0.25)
args.out.mkdir(parents=True, exist_ok=True)
figure.savefig(args.out / "variance.png", dpi=100)
print(f"\nwrote {args.out / 'variance.png'}")
