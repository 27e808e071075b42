"""The score function ∇log π of three policies against its closed form, and two common pitfalls."""

import numpy as np

import tinygrad_pg as tg

np.set_printoptions(precision=5, suppress=True)
rng = np.random.default_rng(0)


def check_score(title, autodiff, closed_form):
    print(title)
    print(f"    autodiff     {np.ravel(autodiff)}")
    print(f"    closed form  {np.ravel(closed_form)}")
    np.testing.assert_allclose(autodiff, closed_form)


z = tg.Tensor([1.0, 0.0, -1.0])
(score,) = tg.grad(tg.Categorical(z).log_prob(1), [z])
pi = np.exp(z.data) / np.exp(z.data).sum()
check_score("Softmax: ∂log π/∂z = onehot(a) − π", score, np.eye(3)[1] - pi)

mu, log_sigma, a = tg.Tensor([1.0, -1.0]), tg.Tensor(np.log([2.0, 0.5])), np.array([2.0, 0.0])
d_mu, d_log_sigma = tg.grad(tg.Gaussian(mu, log_sigma).log_prob(a), [mu, log_sigma])
sigma = np.exp(log_sigma.data)
check_score("Diagonal Gaussian: ∂log π/∂μ = (a − μ)/σ²", d_mu, (a - mu.data) / sigma**2)
check_score("  and ∂log π/∂log σ = (a − μ)²/σ² − 1", d_log_sigma, (a - mu.data) ** 2 / sigma**2 - 1)

# μ = θ_μᵀ x_μ(s) and σ = exp(θ_σᵀ x_σ(s)). Both θ start at zero, so μ = 0 and σ = 1.
s, a = np.array([[0.5, -2.0]]), np.array([[1.5]])
policy = tg.GaussianPolicy(
    tg.LinearFeatures(lambda s: s, (2, 1)), tg.LinearFeatures(np.abs, (2, 1))
)
d_mu, d_sigma = tg.grad(policy(s).log_prob(a).sum(), policy.parameters())
check_score("Linear Gaussian: ∂log π/∂θ_μ = (a − μ)/σ² · x_μ", d_mu, a * s.T)
check_score("  and ∂log π/∂θ_σ = ((a − μ)²/σ² − 1) · x_σ", d_sigma, (a**2 - 1) * np.abs(s).T)

print("\nA bandit: the action is a ~ N(μ, 1), and the reward is 10 − (a − 3)².")
print("So J = 9 − (μ − 3)², and dJ/dμ = 2(3 − μ).")


def estimate_surrogate(mean, reparameterize=False):
    """Return the surrogate's value and its gradient at μ = `mean`, from 100,000 sampled actions."""
    mu = tg.Tensor(mean)
    pi = tg.Gaussian(mu * np.ones((100_000, 1)), 0.0)
    actions = pi.rsample(rng) if reparameterize else pi.sample(rng)
    rewards = 10 - (tg.detach(actions)[:, 0] - 3) ** 2
    surrogate = (pi.log_prob(actions) * rewards).mean()
    return surrogate.item(), tg.grad(surrogate, [mu])[0]


print("\nPitfall 1: the surrogate's value is not J. Here it decreases as J increases.")
print("     μ      J  surrogate   dJ/dμ  its gradient")
for mean in (0.0, 1.0, 2.0, 3.0):
    J, exact_gradient = 9 - (mean - 3) ** 2, 2 * (3 - mean)
    value, gradient = estimate_surrogate(mean)
    print(f"{mean:6.0f}{J:7.2f}{value:11.2f}{exact_gradient:8.2f}{gradient:14.2f}")

print("\nPitfall 2: rsample is reparameterized as a = μ + σε, so a − μ does not depend on μ,")
print("and log_prob(a) has zero gradient.")
_, sample_gradient = estimate_surrogate(0.0)
_, rsample_gradient = estimate_surrogate(0.0, reparameterize=True)
print(f"    at μ = 0, log_prob(sample)   gives {sample_gradient:5.2f}")
print(f"    at μ = 0, log_prob(rsample)  gives {rsample_gradient:5.2f}")
