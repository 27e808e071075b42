"""Environments and utilities that several test directories share."""

import json
import os
import sys
import tracemalloc
from pathlib import Path

import gymnasium as gym
import numpy as np

import tinygrad_pg as tg
from tinygrad_pg.autodiff.core import Primitive

ROOT = Path(__file__).parent.parent
HTML_INJECTION = '</script><img src=x onerror="document.title=1"> \\N &amp; @DATA@'
# Keyword arguments for subprocess.run. cp1252 cannot encode ∇ or π.
WINDOWS_PIPE = {
    "env": os.environ | {"PYTHONIOENCODING": "cp1252"},
    "capture_output": True,
    "encoding": "cp1252",
}


class ScriptedEnv(gym.Env):
    """Returns fixed observations and rewards, and appends each action to `received_actions`."""

    def __init__(self, observations=(1, 2, 3), rewards=(1, 1), ending="terminated", actions=None):
        self.script = np.reshape(np.array(observations, float), (len(observations), -1))
        self.rewards, self.ending, self.received_actions = rewards, ending, []
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.script.shape[1:], np.float64)
        self.action_space = gym.spaces.Discrete(2) if actions is None else actions
        self.buffer = np.zeros(self.script.shape[1:])  # reused at every step, as some real envs do

    def get_observation(self):
        self.buffer[:] = self.script[self.t]
        return self.buffer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.get_observation(), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.received_actions.append(action)
        self.t += 1
        done = self.t == len(self.rewards)
        terminated = done and self.ending in ("terminated", "both")
        truncated = done and self.ending in ("truncated", "both")
        return self.get_observation(), self.rewards[self.t - 1], terminated, truncated, {}


class FaultInjectionWrapper(gym.Wrapper):
    """CartPole, whose step results are passed through `fault` from step number `after` on."""

    def __init__(self, fault, after=300):
        super().__init__(gym.make("CartPole-v1"))
        self.fault, self.remaining_steps = fault, after

    def step(self, action):
        self.remaining_steps -= 1
        result = self.env.step(action)
        return result if self.remaining_steps > 0 else self.fault(*result)


def are_arrays_equal(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[k], b[k], equal_nan=True) for k in a)


def measure_peak_megabytes(f):
    tracemalloc.start()
    try:
        f()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def explain_shared_node(name="x"):
    x = tg.Tensor(2.0)
    h = x * x
    return tg.explain(h * h + h, {name: x}, h=h)


def parse_page_data(html):
    """Return the JSON that is embedded in a page."""
    return json.loads(html.split('type="application/json">')[1].split("</script>")[0])


def find_builtin_primitives():
    """Return every Primitive that is a global of the package, or a value of a global dict."""
    modules = [module for name, module in sys.modules.items() if name.startswith("tinygrad_pg")]
    objects = [x for module in modules for x in vars(module).values()]
    objects += [x for table in objects if isinstance(table, dict) for x in table.values()]
    return {x for x in objects if isinstance(x, Primitive)}
