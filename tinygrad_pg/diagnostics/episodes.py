"""Enumerate or sample the episodes of an MDP, as Batches with one-hot states."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import pairwise

import numpy as np

from ..autodiff.core import Array
from ..envs.envs import Envs
from ..envs.mdp import MDP
from ..nn.policies import Policy
from ..rl.batch import Batch
from ..rl.rollouts import collect


def count_episodes(mdp: MDP, limit: float) -> float:
    """Return the number of distinct episodes, or a lower bound as soon as one exceeds `limit`."""
    edge_counts = (mdp.transitions > 0).sum(axis=1)  # the number of actions from s to s′
    active_counts, terminated_count = (mdp.start > 0).astype(float), 0.0
    for _ in range(mdp.horizon):
        active_counts = active_counts @ edge_counts
        terminated_count += active_counts[mdp.terminal].sum()
        active_counts[mdp.terminal] = 0
        if terminated_count + active_counts.sum() > limit:
            break
    return float(terminated_count + active_counts.sum())


def enumerate_episodes(mdp: MDP, pi: Array) -> Iterator[tuple[float, Batch]]:
    """Yield each episode with its probability, P(S_0) Π_t π(A_t|S_t) P(S_{t+1}|S_t, A_t)."""
    one_hot = np.eye(mdp.n_states)
    stack: list[tuple[float, list[int], list[int]]]
    stack = [(mdp.start[s], [int(s)], []) for s in np.flatnonzero(mdp.start)]
    while stack:
        p, states, actions = stack.pop()
        if mdp.terminal[states[-1]] or len(actions) == mdp.horizon:
            S, A, S_next = np.array(states[:-1]), np.array(actions), np.array(states[1:])
            R, t = mdp.rewards[S, A, S_next], np.arange(len(A))
            terminated, truncated = t == t[-1], np.zeros(len(A), bool)
            yield p, Batch(one_hot[S], A, R, one_hot[S_next], terminated, truncated, t)
            continue
        probabilities = pi[states[-1], :, None] * mdp.transitions[states[-1]]
        for a, s in np.argwhere(probabilities).tolist():
            stack.append((p * probabilities[a, s], [*states, s], [*actions, a]))


def sample_episodes(mdp: MDP, policy: Policy, count: int, seed: int) -> Iterator[Batch]:
    """Yield `count` episodes from `collect`, the rollout function that the trainers use."""
    rng = np.random.default_rng([seed, 1])
    one_hot = np.eye(mdp.n_states)
    # State indices, because 256 long episodes of one-hot states could take gigabytes.
    with closing(Envs(mdp.env, min(count, 256), seed, use_state_indices=True)) as envs:
        for start in range(0, count, envs.n):
            batch = collect(envs, lambda s: policy(one_hot[s]), rng, min(envs.n, count - start))
            for episode in split_episodes(batch):
                yield episode._replace(
                    states=one_hot[episode.states], next_states=one_hot[episode.next_states]
                )


def split_episodes(batch: Batch) -> Iterator[Batch]:
    for start, stop in pairwise([*np.flatnonzero(batch.t == 0), len(batch.t)]):
        yield Batch(*(column[start:stop] for column in batch))


def concatenate_episodes(episodes: Sequence[Batch]) -> Batch:
    if len(episodes) == 1:
        return episodes[0]
    return Batch(*map(np.concatenate, zip(*episodes, strict=True)))
