"""Small tabular MDPs, for which J and its gradient can be computed exactly."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any

import gymnasium as gym
import numpy as np

from ..autodiff.core import Array, Operand, Primitive
from ..nn.checks import check_shape
from ..text import format_table

MAX_STATE_ACTION_PAIRS = 1000
MAX_HORIZON = 10_000
MAX_REPR_ROWS = 40


class MDP:
    """S states and A actions. An episode ends in a `terminal` state or after `horizon` steps.

    transitions   (S, A, S)             P(s′|s, a)
    rewards       (S, A) or (S, A, S)   the reward for taking a in s, and reaching s′
    start         (S,)                  P(S_0 = s)
    """

    def __init__(
        self,
        transitions: Operand,
        rewards: Operand,
        start: Operand,
        horizon: int,
        gamma: float = 1.0,
        terminal: Sequence[int] = (),
    ) -> None:
        P, R, self.start = (np.array(x, dtype=np.float64) for x in (transitions, rewards, start))
        if P.ndim != 3 or P.shape[0] != P.shape[2]:
            raise ValueError(f"transitions must have shape (S, A, S), but has shape {P.shape}")
        self.n_states, self.n_actions = S, A = P.shape[:2]
        check_shape("rewards", R.shape, (S, A) if R.ndim < 3 else P.shape)
        check_shape("start", self.start.shape, (S,))
        if S * A > MAX_STATE_ACTION_PAIRS or horizon not in range(1, MAX_HORIZON + 1):
            raise ValueError(
                f"S·A is {S * A} and horizon is {horizon!r}, but the limits are "
                f"S·A ≤ {MAX_STATE_ACTION_PAIRS} and an integer horizon from 1 to {MAX_HORIZON}"
            )
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be from 0 to 1, but is {gamma}")
        if not np.isfinite(R).all():
            raise ValueError(f"rewards must be finite, but contains {R[~np.isfinite(R)][0]}")
        if any(isinstance(s, bool | np.bool_) or s not in range(S) for s in terminal):
            raise ValueError(f"terminal must list state indices below {S}, but is {terminal}")
        self.terminal = np.isin(np.arange(S), terminal)
        for name, p in (("start", self.start), ("each row of transitions", P[~self.terminal])):
            if not ((p >= 0).all() and np.allclose(p.sum(-1), 1, rtol=0, atol=1e-9)):
                raise ValueError(f"{name} must be non-negative probabilities that sum to 1")
        if self.start[self.terminal].any():
            raise ValueError(
                f"an episode cannot start in a terminal state, so start must be 0 at {terminal=}"
            )

        # A terminal state has no successor. Zero transition probabilities make its value 0.
        self.transitions = np.where(self.terminal[:, None, None], 0, P)
        self.rewards = np.broadcast_to(R.reshape(S, A, -1), P.shape)
        self.horizon, self.gamma = int(horizon), gamma

    def __repr__(self) -> str:
        """Return a table of the expected reward and the successors of each state-action pair."""
        rows = [["state", "start", "action", "reward", "next state (probability)"]]
        for s, a in np.argwhere(self.transitions.any(-1))[:MAX_REPR_ROWS]:
            P = self.transitions[s, a]
            successors = ", ".join(f"{k} ({P[k]:.3g})" for k in np.flatnonzero(P))
            state_cells = [str(s), f"{self.start[s]:.3g}"] if a == 0 else ["", ""]
            mean_reward = P @ self.rewards[s, a]
            rows.append([*state_cells, str(a), f"{mean_reward:.4g}", shorten(successors, 50)])
        terminal = ", ".join(map(str, np.flatnonzero(self.terminal)))
        terminal_clause = f", or in state {terminal}" if terminal else ""
        summary = (
            f"An MDP with {self.n_states} states, {self.n_actions} actions and γ = {self.gamma:g}."
            f"\nAn episode ends after {self.horizon} steps{terminal_clause}."
        )
        ellipsis = ["…"] * bool(self.transitions.any(-1).sum() > MAX_REPR_ROWS)
        return "\n".join([summary, "", format_table(rows, ">>>><"), *ellipsis])

    def compute_values(self, pi: Operand) -> tuple[list[Operand], list[Operand]]:
        """Return v_t, (S,), for t ≤ horizon, and q_t, (S, A), for t < horizon.

            q_t(s, a) = Σ_s′ P(s′|s, a) [r + γ v_{t+1}(s′)]        v_t(s) = Σ_a π(a|s) q_t(s, a)

        `pi` is π(a|s), (S, A). If it is a Tensor, the results are differentiable Tensors.
        """
        check_shape("pi", pi.shape, (self.n_states, self.n_actions))
        P = self.transitions
        mean_reward = (P * self.rewards).sum(-1)
        # P @ v as a primitive. With matmul, the graph would save a copy of P at every time step.
        expectation = Primitive(
            "expected", lambda v: P @ v, lambda g, out, v: g.reshape(-1) @ P.reshape(-1, len(v))
        )
        v, q = [np.zeros(self.n_states)], []
        for _ in range(self.horizon):
            q.append(mean_reward + self.gamma * expectation(v[-1]))
            v.append((pi * q[-1]).sum(-1))
        return v[::-1], q[::-1]

    def J(self, pi: Operand) -> Operand:
        """Return J = E[Σ_t γᵗ R_{t+1}] = Σ_s P(S_0 = s) v_0(s)."""
        v, _ = self.compute_values(pi)
        return self.start @ v[0]

    def env(self) -> gym.Env[Any, Any]:
        """Return a Gymnasium env that observes the state index. Pass `mdp.env` to `tg.train`."""
        return gym.wrappers.TimeLimit(_Env(self), self.horizon)


class _Env(gym.Env[Any, Any]):
    def __init__(self, mdp: MDP) -> None:
        self.mdp = mdp
        self.observation_space = gym.spaces.Discrete(mdp.n_states)
        self.action_space = gym.spaces.Discrete(mdp.n_actions)

    def _sample_state(self, p: Array) -> int:
        cdf = p.cumsum()  # inverse transform sampling: np_random.choice without its input checks
        return int(cdf.searchsorted(self.np_random.random() * cdf[-1], "right"))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state, self.t = self._sample_state(self.mdp.start), 0
        return self.state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        mdp, state = self.mdp, self.state
        self.state, self.t = self._sample_state(mdp.transitions[state, action]), self.t + 1
        # The horizon is part of the task, so it terminates the episode: J has no later reward.
        terminated = bool(mdp.terminal[self.state]) or self.t == mdp.horizon
        return self.state, float(mdp.rewards[state, action, self.state]), terminated, False, {}


def tiny_mdp(gamma: float = 0.9) -> MDP:
    """Return an MDP with three non-terminal states and one terminal state.

    Action 0 has the larger immediate reward in states 0 and 1. Action 1 leads to state 2, where
    both rewards are larger.
    """
    transitions = [
        [[0.8, 0.2, 0, 0], [0.2, 0.8, 0, 0]],
        [[0.7, 0.3, 0, 0], [0, 0.3, 0.7, 0]],
        [[0.5, 0, 0, 0.5], [0, 0, 0.6, 0.4]],
        [[0, 0, 0, 1], [0, 0, 0, 1]],
    ]
    rewards = [[3, 2], [4, 1], [5, 9], [0, 0]]
    return MDP(transitions, rewards, [0.7, 0.3, 0, 0], horizon=4, gamma=gamma, terminal=[3])


def short_corridor(gamma: float = 1.0, horizon: int = 1000) -> MDP:
    """Return Sutton and Barto's Example 13.1. Action 0 is right and 1 left, reversed in state 1."""
    transitions = np.eye(4)[[[1, 0], [0, 2], [3, 1], [3, 3]]]
    return MDP(transitions, np.full((4, 2), -1), [1, 0, 0, 0], horizon, gamma, terminal=[3])


BUILTIN_MDPS = {"tiny": tiny_mdp, "corridor": short_corridor}
