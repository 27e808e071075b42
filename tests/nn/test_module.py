"""Which parameters a module finds, and what a copy of it holds."""

from collections import deque
from copy import deepcopy
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest

import tinygrad_pg as tg

NET = tg.Linear(3, 1, np.random.default_rng(0))
value = tg.Linear(1, 1, gain=0)
cfg = SimpleNamespace(value=2.0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_named_parameters_finds_nested_leaves_once(rng):
    class NestedModule(tg.Module):
        def __init__(self):
            self.shared = tg.Tensor(1.0)
            self.parts = {"a": [tg.Linear(1, 1, rng)], "b": (self.shared,)}
            self.plain = SimpleNamespace(w=tg.Tensor(2.0), owner=self, library=np)
            self.cached = self.shared * 2

    assert list(NestedModule().named_parameters()) == [
        "shared",
        "parts.a.0.W",
        "parts.a.0.b",
        "plain.w",
    ]


class ClassAttributeModule(tg.Module):
    net = NET

    def __call__(self, s):
        return self.net(s)

    def get_unrelated_module(self):
        return value


class SlotsNetwork:
    __slots__ = ("layers", "unset")

    def __init__(self):
        self.layers = deque([NET])

    def __call__(self, s):
        return self.layers[0](s)


def make_closure(net=NET):
    return lambda s: 2 * net(s)


NETWORKS = {
    "a global": lambda s: NET(s),
    "a closure": make_closure(),
    "a bound method": NET.__call__,
    "a partial's argument": partial(lambda net, s: net(s), NET),
    "a partial's keyword": partial(lambda s, net: net(s), net=NET),
    "a partial's function": partial(NET),
    "a default": lambda s, net=NET: net(s),
    "a keyword-only default": lambda s, *, net=NET: net(s),
    "a global in a comprehension": lambda s: sum([NET(s) for _ in range(2)]),
    "a global in a generator": lambda s: sum(NET(s) for _ in range(2)),
    "a class attribute": ClassAttributeModule(),
    "a slot": SlotsNetwork(),
    "a global with the name of an attribute": lambda s: cfg.value * NET(s),
}
parametrize_networks = pytest.mark.parametrize("network", NETWORKS.values(), ids=NETWORKS)


@parametrize_networks
def test_parameters_finds_exactly_the_referenced_tensors(network):
    policy = tg.GaussianPolicy(network, log_std=[0.0])
    assert set(policy.parameters()) == {NET.W, NET.b, policy.log_std}


@parametrize_networks
def test_deepcopy_is_independent_or_raises(network, monkeypatch):
    critic, s = tg.ValueFunction(network), np.ones((1, 3))
    try:
        target = deepcopy(critic)
    except TypeError as error:
        assert "would share" in str(error)
        return
    before = critic(s).item()
    monkeypatch.setattr(NET.b, "data", NET.b.data + 1)
    assert target(s).item() == before != critic(s).item()


def test_deepcopy_preserves_reference_cycles(rng):
    critic = tg.ValueFunction(tg.MLP([3, 4, 1], rng, tg.relu))
    critic.network.owner = critic
    copy = deepcopy(critic)
    assert copy.network.owner is copy
    assert copy(np.ones((1, 3))) == critic(np.ones((1, 3)))
    assert set(copy.parameters()).isdisjoint(critic.parameters())
