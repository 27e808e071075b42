"""Measure `train`'s overhead per env step, and time and memory on large problems. Needs Linux."""

import argparse
import json
import resource
import time
from dataclasses import dataclass
from functools import partial

import gymnasium as gym
import numpy as np
from common import run_worker
from tasks import TAXI_ID, Bandit, Grid, KeyAndDoor, Oven

import tinygrad_pg as tg

ALGORITHMS = ["reinforce", "baseline", "actor-critic"]
ENV_FACTORIES = {
    "CartPole, not vectorized": partial(gym.make, "CartPole-v1"),
    "oven: Box actions": Oven,
    "key and door: a Dict": KeyAndDoor,
    "Taxi: 500 states": partial(gym.make, TAXI_ID),
    "grid: 4,900 states": Grid,
    "Blackjack: a Tuple, short episodes": partial(gym.make, "Blackjack-v1"),
    "bandit: one-step episodes": Bandit,
}


@dataclass
class EnvTotals:
    step_count: int = 0
    seconds: float = 0.0


class TimingWrapper(gym.Wrapper):
    """Adds the env's steps, and the time spent inside it, to `totals`, which all envs share."""

    def __init__(self, env, totals):
        super().__init__(env)
        self.totals = totals

    def reset(self, **kwargs):
        start = time.perf_counter()
        result = self.env.reset(**kwargs)
        self.totals.seconds += time.perf_counter() - start
        return result

    def step(self, action):
        start = time.perf_counter()
        result = self.env.step(action)
        self.totals.step_count += 1
        self.totals.seconds += time.perf_counter() - start
        return result


def measure_cartpole_step(step_count=10_000):
    """Return the seconds per step of an unwrapped CartPole, with random actions."""
    env = gym.make("CartPole-v1").unwrapped
    env.reset(seed=0)
    actions = np.random.default_rng(0).integers(2, size=step_count).tolist()
    start = time.perf_counter()
    for action in actions:
        if env.step(action)[2]:
            env.reset()
    return (time.perf_counter() - start) / step_count


def measure_overhead(make_env, algo, settings):
    """Return the time outside the env per training or evaluation step, in CartPole steps."""
    totals, step_seconds_before = EnvTotals(), measure_cartpole_step()
    start = time.perf_counter()
    tg.train(lambda: TimingWrapper(make_env(), totals), algo, progress=False, **settings)
    overhead_seconds = time.perf_counter() - start - totals.seconds
    step_seconds = np.mean([step_seconds_before, measure_cartpole_step()])
    return overhead_seconds / totals.step_count / step_seconds


def audit_large_mdp(horizon):
    rng = np.random.default_rng(0)
    P = rng.dirichlet(np.ones(500), (500, 2))
    tg.audit(mdp=tg.MDP(P, rng.normal(size=(500, 2)), np.full(500, 1 / 500), horizon, 0.99))


def differentiate_loop(element_count):
    x = tg.Tensor(np.ones(element_count))
    tg.grad(sum(element * element for element in x), [x])


# Each takes `scale`, the fraction of the full problem size to run.
LARGE_PROBLEMS = {
    "grid, 500k steps": lambda scale: tg.train(Grid, steps=int(500_000 * scale), progress=False),
    "Taxi, one batch of 300k steps": lambda scale: tg.train(
        TAXI_ID, steps=1, batch_steps=int(300_000 * scale), progress=False
    ),
    "audit: 500 states, horizon 1,000": lambda scale: audit_large_mdp(max(1, int(1000 * scale))),
    "a loop over 20,000 elements": lambda scale: differentiate_loop(int(20_000 * scale)),
    "a loop over 80,000 elements": lambda scale: differentiate_loop(int(80_000 * scale)),
}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="fraction of the full problem sizes")
    parser.add_argument("--only", choices=["steps", "large"])
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        name, scale = args.worker
        start = time.perf_counter()
        LARGE_PROBLEMS[name](float(scale))
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(json.dumps([time.perf_counter() - start, megabytes]))
        raise SystemExit

    if args.only != "large":
        microseconds = measure_cartpole_step() * 1e6
        print(f"An unwrapped CartPole step takes {microseconds:.1f} µs. In that unit, train adds:")
        print(f"{'':36}", *(f"{algo:>13}" for algo in ALGORITHMS))
        settings = {} if args.scale == 1 else {"steps": int(500_000 * args.scale)}
        for name, make_env in ENV_FACTORIES.items():
            costs = (f"{measure_overhead(make_env, algo, settings):13.1f}" for algo in ALGORITHMS)
            print(f"{name:36}", *costs, flush=True)
    if args.only != "steps":
        for name in LARGE_PROBLEMS:
            seconds, megabytes = run_worker(__file__, name, args.scale)
            print(f"{name:36}{seconds:7.1f} s{megabytes:6.0f} MB", flush=True)
