"""Benchmark action sampling, and the textbook's per-step trainers, on one CartPole."""

import argparse
import json
import time

import gymnasium as gym
import numpy as np
from common import measure_microseconds, run_worker
from implementations import Problem, build_tg_policy, build_torch_network

import tinygrad_pg as tg

ALPHA, GAMMA = 1e-4, 0.99
SAMPLERS = ("policy", "agent")
ALGORITHMS = ("reinforce", "baseline", "actor-critic")


def measure_sampling(library, sampler):
    """Return the microseconds per action, and 100 sampled actions.

    The sampler "policy" is the policy alone. "agent" adds an Agent's normalization and spaces.
    """
    problem = build_actor_problem()
    policy, envs = build_tg_policy(problem), tg.Envs("CartPole-v1", scale_observations=True)
    agent, normalizer = tg.Agent(policy, envs.spaces, envs.scaler), envs.scaler
    (state,), _, _ = problem.batch
    W1, b1, W2, b2, W3, b3 = problem.theta
    rng = np.random.default_rng(0)

    def sample_tg_policy():
        with tg.no_grad():
            return policy(state).sample(rng)

    def sample_numpy_policy(x=state):
        z = np.tanh(np.tanh(x.dot(W1) + b1).dot(W2) + b2).dot(W3) + b3
        return (z + rng.gumbel(size=2)).argmax()

    def sample_numpy_agent():
        x = ((state - normalizer.mean) / normalizer.std).clip(-10, 10).astype(np.float32)
        return int(sample_numpy_policy(x))

    sample_action = {
        ("tg", "policy"): sample_tg_policy,
        ("numpy", "policy"): sample_numpy_policy,
        ("tg", "agent"): lambda: agent.act(state, rng),
        ("numpy", "agent"): sample_numpy_agent,
    }[library, sampler]
    actions = [int(sample_action()) for _ in range(100)]
    return measure_microseconds(sample_action), actions


def make_seeded_cartpole():
    """Return a CartPole that ignores reset's seed, so both libraries get the same start states."""
    env = gym.make("CartPole-v1", disable_env_checker=True)
    env.reset(seed=0)
    reset = env.reset
    env.reset = lambda **_: reset()
    return env


def build_actor_problem():
    return Problem("softmax", 1, 64)


def build_critic_problem():
    """Return the actor's problem, with only the first of the network's two outputs."""
    problem = build_actor_problem()
    W, b = problem.theta[-2:]
    problem.sizes[-1], problem.theta[-2:] = 1, [W[:, :1], b[:1]]
    return problem


def measure_tg_training(algorithm, episode_count):
    """Return the microseconds per step, and the trained bias of the policy's last layer."""
    policy = build_tg_policy(build_actor_problem())
    critic = tg.ValueFunction(build_tg_policy(build_critic_problem()).network)
    envs, theta, kwargs = tg.Envs(make_seeded_cartpole), policy.parameters(), {"gamma": GAMMA}
    if algorithm != "reinforce":
        kwargs |= {"critic": critic, "critic_optimizer": tg.SGD(critic.parameters(), ALPHA)}
    trainer = tg.actor_critic if algorithm == "actor-critic" else tg.reinforce_stepwise
    start = time.perf_counter()
    for update in trainer(envs, policy, tg.SGD(theta, ALPHA), np.random.default_rng(0), **kwargs):
        episode_count -= len(update.returns)
        if episode_count == 0:
            break
    return (time.perf_counter() - start) / envs.steps * 1e6, theta[-1].data.tolist()


def measure_torch_training(algorithm, episode_count):
    """Return the same as `measure_tg_training`, for the same algorithm in PyTorch."""
    import torch
    from torch.distributions import Categorical

    actor = build_torch_network(build_actor_problem())
    critic = build_torch_network(build_critic_problem())
    optimizers = {net: torch.optim.SGD(net.parameters(), ALPHA) for net in (actor, critic)}
    env, rng, step_count = make_seeded_cartpole(), np.random.default_rng(0), 0

    def step_optimizer(network, objective):
        optimizers[network].zero_grad()
        (-objective).backward()
        optimizers[network].step()

    def update_networks(S, A, logits, target, t):
        delta = target
        if algorithm != "reinforce":
            v = critic(S)[0]
            delta = target - v.item()
            step_optimizer(critic, delta * v)
        log_pi = Categorical(logits=logits).log_prob(torch.tensor(A))
        step_optimizer(actor, GAMMA**t * delta * log_pi)

    start = time.perf_counter()
    for _ in range(episode_count):
        S, done, trajectory = torch.from_numpy(env.reset()[0]), False, []
        while not done:
            with torch.set_grad_enabled(algorithm == "actor-critic"):
                logits = actor(S)
            # Gumbel-max sampling with tg's generator, so that both loops take the same actions.
            A = int((logits.detach().numpy() + rng.gumbel(size=2)).argmax())
            observation, reward, terminated, truncated, _ = env.step(A)
            S_next, done = torch.from_numpy(observation), terminated or truncated
            if algorithm == "actor-critic":
                with torch.no_grad():
                    target = reward + (0 if terminated else GAMMA * critic(S_next).item())
                update_networks(S, A, logits, target, len(trajectory))
            trajectory.append((S, A, reward))
            S, step_count = S_next, step_count + 1
        if algorithm != "actor-critic":
            for t, (S, A, _) in enumerate(trajectory):
                G = sum(GAMMA**k * reward for k, (*_, reward) in enumerate(trajectory[t:]))
                update_networks(S, A, actor(S), G, t)
    return (time.perf_counter() - start) / step_count * 1e6, actor[-1].bias.tolist()


def compare_libraries(libraries, workload, args):
    """Return the minimum time of each of two libraries, and check that their results agree."""
    rounds = [
        [run_worker(__file__, library, workload, args.episodes) for library in libraries]
        for _ in range(args.rounds)
    ]
    (_, actual), (_, expected) = rounds[0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    return np.min([[microseconds for microseconds, _ in pair] for pair in rounds], axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        library, workload, episode_count = args.worker
        if workload in SAMPLERS:
            result = measure_sampling(library, workload)
        elif library == "tg":
            result = measure_tg_training(workload, int(episode_count))
        else:
            result = measure_torch_training(workload, int(episode_count))
        print(json.dumps(result))
        raise SystemExit

    for sampler in SAMPLERS:
        tg_time, numpy_time = compare_libraries(("tg", "numpy"), sampler, args)
        times = f"{tg_time:6.1f} µs per action, NumPy {numpy_time:5.1f}"
        print(f"{sampler:13}{times}: {tg_time / numpy_time:.2f}× cost")
    for algorithm in ALGORITHMS:
        tg_time, torch_time = compare_libraries(("tg", "torch"), algorithm, args)
        times = f"{tg_time:6.0f} µs per step, PyTorch {torch_time:5.0f}"
        print(f"{algorithm:13}{times}: {torch_time / tg_time:.2f}× speed")
