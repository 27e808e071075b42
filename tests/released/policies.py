"""The custom policies that the stored runs were trained with, under the names that they saved."""

from types import SimpleNamespace

import numpy as np

import tinygrad_pg as tg

cfg = SimpleNamespace(value=2.0)
value = tg.Linear(1, 1, np.random.default_rng(0))  # nothing to do with cfg.value


def closure(spaces, rng):
    net = tg.MLP([spaces.n_inputs, 4, 2], rng)
    return tg.SoftmaxPolicy(lambda s: 2 * net(s))


def namesake(spaces, rng):
    """Format 1 saved the global `value` as a part of this policy."""
    net = tg.MLP([spaces.n_inputs, 4, 2], rng)
    return tg.SoftmaxPolicy(lambda s: cfg.value * net(s))


def bound_method(spaces, rng):
    """Format 1 neither trained nor saved this network, so it acted as it started."""
    return tg.GaussianPolicy(tg.MLP([spaces.n_inputs, 4, 1], rng).__call__, [0.0])


class Tempered(tg.Module):
    """Has a number and an array that are not parameters, which format 2 saves as buffers."""

    def __init__(self, spaces, rng):
        self.network = tg.MLP([spaces.n_inputs, 4, 2], rng)
        self.temperature, self.offset = 0.5, rng.normal(size=spaces.n_inputs)

    def __call__(self, states):
        return tg.Categorical(self.network(states + self.offset) / self.temperature)
