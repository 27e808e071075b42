"""A custom primitive and action distribution: a Kumaraswamy policy, which needs no clipping.

On 0 < x < 1 its density is a b x^(a−1) (1 − x^a)^(b−1). The action is 2x − 1.
"""

import tempfile

import numpy as np

import tinygrad_pg as tg

# log(1 − eˣ) for x < 0. Built from tg.log and tg.exp, it would round to −inf as x nears 0.
log1mexp = tg.primitive(
    "log1mexp", lambda x: np.log(-np.expm1(x)), lambda g, out, x: -g * tg.exp(x - out)
)


class Kumaraswamy:
    """An action distribution needs `sample` and `log_prob`, and `mode` for greedy actions.

    The shape parameters a and b are (N, action_dim).
    """

    def __init__(self, a, b):
        self.a, self.b = a, b

    def sample(self, rng):
        a, b = tg.detach(self.a), tg.detach(self.b)
        x = (1 - rng.random(a.shape) ** (1 / b)) ** (1 / a)  # the inverse of the CDF
        return 2 * np.clip(x, 1e-12, 1 - 1e-12) - 1

    def log_prob(self, actions):
        a, b, log_x = self.a, self.b, np.log((actions + 1) / 2)
        return (tg.log(a * b / 2) + (a - 1) * log_x + (b - 1) * log1mexp(a * log_x)).sum(-1)

    def mode(self):
        a, b = tg.detach(self.a), tg.detach(self.b)
        return 2 * ((a - 1) / np.maximum(a * b - 1, 1e-12)) ** (1 / a) - 1


class KumaraswamyPolicy(tg.Module):
    """`tg.train` calls this with the env's spaces and the run's random number generator."""

    def __init__(self, spaces, rng):
        self.action_dim = spaces.action_space.low.size
        self.network = tg.MLP([spaces.n_inputs, 32, 32, 2 * self.action_dim], rng, input_gain=2)

    def __call__(self, states):
        a_and_b = 1 + tg.softplus(4 * self.network(states))  # above 1, so the density is unimodal
        return Kumaraswamy(a_and_b[..., : self.action_dim], a_and_b[..., self.action_dim :])


if __name__ == "__main__":
    tg.gradcheck(log1mexp, [np.array([-3.0, -0.1])])
    with tempfile.TemporaryDirectory() as run_directory:
        tg.train("Pendulum-v1", "actor-critic", policy=KumaraswamyPolicy, out=run_directory)
        # A run directory stores parameters and no code, so the class is passed in again.
        print("reloaded:", tg.load(run_directory, policy=KumaraswamyPolicy).evaluate())
