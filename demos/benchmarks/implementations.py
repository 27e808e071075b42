"""∇ Σ w·log π(a|s) for a tanh MLP in float32, written idiomatically in each library.

Each make_*_gradient takes a Problem, and returns a function that computes the gradient as
[W, b, W, b, …]. Each make_*_hvp does the same for the Hessian-vector product (HVP) with θ.
The Gaussian's network has two outputs, μ and log σ.
"""

from itertools import pairwise

import numpy as np

HALF_LOG_2PI = float(0.5 * np.log(2 * np.pi))


class Problem:
    """Random parameters θ, and a batch of states s, actions a and weights w."""

    def __init__(self, head, batch_size, width):
        rng = np.random.default_rng(0)

        def sample_normal(*shape):
            return rng.standard_normal(shape, np.float32)

        self.is_softmax, self.sizes = head == "softmax", [4, width, width, 2]
        self.theta = []
        for fan_in, fan_out in pairwise(self.sizes):
            W, b = sample_normal(fan_in, fan_out) / fan_in**0.5, sample_normal(fan_out) / 10
            self.theta += [W, b]
        s, w = sample_normal(batch_size, 4), sample_normal(batch_size)
        a = rng.integers(2, size=batch_size) if self.is_softmax else sample_normal(batch_size, 1)
        self.batch = s, a, w


def build_tg_policy(problem):
    import tinygrad_pg as tg

    network = tg.MLP(problem.sizes, np.random.default_rng(0), dtype=np.float32)
    for parameter, value in zip(network.parameters(), problem.theta, strict=True):
        parameter.data = value
    return (tg.SoftmaxPolicy if problem.is_softmax else tg.GaussianPolicy)(network)


def make_tg_gradient(problem):
    import tinygrad_pg as tg

    policy, (s, a, w) = build_tg_policy(problem), problem.batch
    theta = policy.parameters()
    return lambda: tg.grad((policy(s).log_prob(a) * w).sum(), theta)


def make_tg_chunked_gradient(problem):
    import tinygrad_pg as tg

    policy, (s, a, w) = build_tg_policy(problem), problem.batch
    theta = policy.parameters()
    return lambda: tg.policy_gradient(policy, theta, s, a, w)[0]


def build_torch_network(problem):
    import torch

    layers = [torch.nn.Linear(fan_in, fan_out) for fan_in, fan_out in pairwise(problem.sizes)]
    for layer, W, b in zip(layers, problem.theta[::2], problem.theta[1::2], strict=True):
        layer.weight.data, layer.bias.data = torch.tensor(W.T.copy()), torch.tensor(b)
    return torch.nn.Sequential(layers[0], torch.nn.Tanh(), layers[1], torch.nn.Tanh(), layers[2])


def make_torch_surrogate(problem):
    """Return a function that computes the surrogate, and the parameters that it depends on."""
    import torch
    from torch.distributions import Categorical, Normal

    network = build_torch_network(problem)
    s, a, w = map(torch.tensor, problem.batch)

    def compute_surrogate():
        out = network(s)
        if problem.is_softmax:
            return (Categorical(logits=out).log_prob(a) * w).sum()
        return (Normal(out[:, :1], out[:, 1:].exp()).log_prob(a).sum(-1) * w).sum()

    return compute_surrogate, list(network.parameters())


def make_torch_gradient(problem):
    import torch

    compute_surrogate, theta = make_torch_surrogate(problem)
    return lambda: torch.autograd.grad(compute_surrogate(), theta)


def make_torch_functional_gradient(problem):
    """Use torch.nn.functional, without the overhead of modules and distributions."""
    import torch

    theta = [torch.tensor(x.T.copy(), requires_grad=True) for x in problem.theta]
    s, a, w = map(torch.tensor, problem.batch)
    F = torch.nn.functional

    def compute_gradient():
        out = F.linear(F.linear(F.linear(s, *theta[:2]).tanh(), *theta[2:4]).tanh(), *theta[4:])
        if problem.is_softmax:
            return torch.autograd.grad(-F.cross_entropy(out, a, reduction="none") @ w, theta)
        mu, log_sigma = out.unbind(1)
        z = (a[:, 0] - mu) / log_sigma.exp()
        return torch.autograd.grad((-HALF_LOG_2PI - log_sigma - 0.5 * z * z) @ w, theta)

    return compute_gradient


def make_functional_surrogate(xp, is_softmax):
    """Return the surrogate as a pure function, written with the NumPy-like namespace `xp`."""

    def compute_surrogate(theta, s, a, w):
        W1, b1, W2, b2, W3, b3 = theta
        out = xp.dot(xp.tanh(xp.dot(xp.tanh(xp.dot(s, W1) + b1), W2) + b2), W3) + b3
        if is_softmax:
            action_logits = xp.where(a == 0, out[:, 0], out[:, 1])
            return xp.dot(action_logits - xp.logaddexp(out[:, 0], out[:, 1]), w)
        z = (a[:, 0] - out[:, 0]) / xp.exp(out[:, 1])
        return xp.dot(-HALF_LOG_2PI - out[:, 1] - 0.5 * z * z, w)

    return compute_surrogate


def make_autograd_gradient(problem):
    import autograd
    import autograd.numpy

    compute_gradient = autograd.grad(make_functional_surrogate(autograd.numpy, problem.is_softmax))
    return lambda: compute_gradient(problem.theta, *problem.batch)


def make_jax_gradient(problem):
    import jax

    compute_gradient = jax.jit(jax.grad(make_functional_surrogate(jax.numpy, problem.is_softmax)))
    arguments = jax.device_put((problem.theta, *problem.batch))
    return lambda: jax.block_until_ready(compute_gradient(*arguments))


def make_numpy_gradient(problem):
    """Backpropagate manually, with our chunks and memory reuse: about NumPy's minimum time."""
    from tinygrad_pg.autodiff.kernels import reuse_freed_memory
    from tinygrad_pg.rl.gradients import CHUNK_SIZE

    reuse_freed_memory()
    W1, b1, W2, b2, W3, b3 = problem.theta
    states, actions, weights = problem.batch

    def compute_chunk_gradient(start):
        chunk = slice(start, start + CHUNK_SIZE)
        s, a, w = states[chunk], actions[chunk], weights[chunk]
        h1 = np.tanh(s.dot(W1) + b1)
        h2 = np.tanh(h1.dot(W2) + b2)
        out = h2.dot(W3) + b3
        g3 = np.empty_like(out)
        if problem.is_softmax:
            g3[:, 1] = w * (a - 1 / (1 + np.exp(out[:, 0] - out[:, 1])))
            g3[:, 0] = -g3[:, 1]
        else:
            sigma = np.exp(out[:, 1])
            z = (a[:, 0] - out[:, 0]) / sigma
            g3[:, 0], g3[:, 1] = w * z / sigma, w * (z * z - 1)
        g2 = g3.dot(W3.T) * (1 - h2 * h2)
        g1 = g2.dot(W2.T) * (1 - h1 * h1)
        ones = np.ones(len(s), np.float32)
        return [x.dot(g) for h, g in ((s, g1), (h1, g2), (h2, g3)) for x in (h.T, ones)]

    def compute_gradient():
        totals = compute_chunk_gradient(0)
        for start in range(CHUNK_SIZE, len(states), CHUNK_SIZE):
            gradients = compute_chunk_gradient(start)
            totals = [total + g for total, g in zip(totals, gradients, strict=True)]
        return totals

    return compute_gradient


def make_tg_hvp(problem):
    import tinygrad_pg as tg

    policy, (s, a, w) = build_tg_policy(problem), problem.batch
    theta = policy.parameters()

    def compute_hvp():
        gradients = tg.grad((policy(s).log_prob(a) * w).sum(), theta, create_graph=True)
        terms = ((g * v).sum() for g, v in zip(gradients, problem.theta, strict=True))
        return tg.grad(sum(terms), theta)

    return compute_hvp


def make_torch_hvp(problem):
    import torch
    from torch.autograd import grad

    compute_surrogate, theta = make_torch_surrogate(problem)
    v = [torch.tensor(x.T.copy()) for x in problem.theta]
    return lambda: grad(grad(compute_surrogate(), theta, create_graph=True), theta, v)
