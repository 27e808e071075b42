"""Two steps in the derivation of REINFORCE, evaluated on a sampled episode."""

import numpy as np

import tinygrad_pg as tg

np.set_printoptions(precision=5, suppress=True)
rng = np.random.default_rng(0)

print("1. The log-derivative trick: ∇π / π = ∇log π.\n")
z = tg.Tensor([1.0, 0.0, -1.0])
pi = tg.Categorical(z)
probability = pi.probs()[1]
(grad_pi,), (grad_log_pi,) = tg.grad(probability, [z]), tg.grad(pi.log_prob(1), [z])
print(f"A softmax of {z.data} takes action 1 with probability π = {probability.item():.5f}.")
print("Each gradient is with respect to those three logits.")
print(f"    ∇π       {grad_pi}")
print(f"    ∇π / π   {grad_pi / probability.item()}")
print(f"    ∇log π   {grad_log_pi}")
print("So Σ_a q ∇π = Σ_a π q ∇log π, where q is an action's value. The right-hand side is an")
print("expectation over actions sampled from π, so one sampled action can estimate it.")

print("\n2. Causality: summing by reward is the same as summing by action.\n")
policy = tg.GaussianPolicy(tg.MLP([3, 8, 2], rng))
episode = tg.collect(tg.Envs("Pendulum-v1", max_episode_steps=6), policy, rng)
R, T = episode.rewards, len(episode.rewards)
log_pi, bias = policy(episode.states).log_prob(episode.actions), policy.parameters()[-1]
h = np.array([tg.grad(log_pi[t], [bias])[0][0] for t in range(T)])
print(f"Here are {T} steps of Pendulum, with γ = 1. Consider one parameter: b in μ = xW + b.")
print("h_t is ∂log π(A_t|S_t) for that parameter, and R_(k+1) is the reward that follows A_k.")
print("Each cell is h_t R_(k+1). An action cannot change an earlier reward, so the cells with")
print("k < t have expectation 0, and we omit them.\n")

terms = np.triu(np.outer(h, R))  # row t, column k
G = tg.weights.reward_to_go(episode, 1.0)
by_action, by_reward = h * G, R * np.cumsum(h)


def print_row(label, cells):
    columns = (f"{x:9.3f}" if isinstance(x, float) else f"{x:>9}" for x in cells)
    print(f"{label:22}" + "".join(columns))


print_row("", [*(f"k = {k}" for k in range(T)), "h_t G_t"])
print_row("R_(k+1)", R)
for t in range(T):
    print_row(f"t = {t}, h_t = {h[t]:6.3f}", [*["·"] * t, *terms[t, t:], by_action[t]])
print_row("R_(k+1) Σ_(t≤k) h_t", by_reward)

np.testing.assert_allclose([terms.sum(axis=1), terms.sum(axis=0)], [by_action, by_reward])
print("\nA column sums to one reward, times the h_t of all the actions that came before it.")
print("A row sums to one h_t, times G_t: the reward-to-go, the sum of the rewards after A_t.")
print(f"    by columns  Σ_k R_(k+1) Σ_(t≤k) h_t = {by_reward.sum():.3f}")
print(f"    by rows     Σ_t h_t G_t             = {by_action.sum():.3f}")
print(f"The total return includes the cells with k < t, and gives {h.sum() * R.sum():.3f}.")
print("It has the same expectation, but the extra cells add variance.")
