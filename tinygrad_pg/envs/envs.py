"""Parallel environments, as a trainer sees them: arrays whose first axis is the sub-environment.

    envs = Envs("CartPole-v1", n=8)
    envs.reset()
    while True:
        step = envs.step(policy(envs.states).sample(rng))

A sub-environment is *active* while it is in an episode. When its episode ends it is inactive for
one step, during which it is reset. Gymnasium calls this *next-step autoreset*. Only the active
sub-environments appear in the arrays, so a reset is never mistaken for a transition:

    call of step()                      1         2      3         4
    envs.playing, before the call       0 1 2     0 2    0 2 1     0 2 1
                                          ↑ the episode of sub-environment 1 ends
"""

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..autodiff.core import Array
from .backends import create_backend
from .env_config import DEFAULT_MAX_EPISODE_STEPS, EnvConfig, EnvSource
from .normalization import ObservationNormalizer, RewardNormalizer
from .normalized_modules import check_not_normalized_twice
from .stagger import StaggerSchedule


class Step(NamedTuple):
    """One transition (S_t, A_t, R_{t+1}, S_{t+1}) from each of the N active sub-environments."""

    states: Array  # (N, d)  S_t
    actions: Array  # (N,) or (N, P)  A_t as it was sampled, before any rescaling or clipping
    rewards: Array  # (N,)  R_{t+1}
    next_states: Array  # (N, d)  S_{t+1}
    terminated: Array  # (N,)  S_{t+1} is terminal, so its value is 0
    truncated: Array  # (N,)  a time limit ended the episode, so S_{t+1} still has a value
    t: Array  # (N,)  the time step, which is 0 for an episode's first transition


class Envs:
    """n parallel sub-environments of `env`, which is a Gymnasium id or a function that creates one.

    After `reset()`, these arrays have one entry for each of the N ≤ n active sub-environments:

        playing   (N,)     its index, from 0 to n − 1
        states    (N, d)   S_t, its flattened observation
        t         (N,)     the time step of its episode
        returns   (N,)     the sum of that episode's raw rewards so far

    Every option is off by default:

        max_episode_steps    truncate episodes after this many steps
        scale_observations   normalize the states by their running mean and std, held in `scaler`
        scale_actions        map actions from [−1, 1] to the bounds of a Box action space
        scale_rewards        a discount γ: divide rewards by the running rms of the return at that γ
        stagger              truncate each sub-environment once, so that they run out of phase
        use_reference_env    run only Gymnasium's implementation, never `PendulumVectorEnv`
        use_state_indices    return Discrete states as indices from 0, (N,), not as one-hot vectors
    """

    def __init__(
        self,
        env: EnvConfig | EnvSource,
        n: int = 1,
        seed: int = 0,
        *,
        max_episode_steps: int | None = None,
        scale_observations: bool = False,
        scale_actions: bool = False,
        scale_rewards: float | None = None,
        stagger: bool = False,
        use_reference_env: bool = False,
        use_state_indices: bool = False,
    ) -> None:
        if n < 1:
            raise ValueError(f"n, the number of sub-environments, must be at least 1, but is {n}")
        if use_state_indices and scale_observations:
            raise ValueError(
                "use_state_indices=True returns indices, which cannot be normalized. "
                "Pass scale_observations=False"
            )
        gamma = _parse_scale_rewards(scale_rewards)
        env_config = EnvConfig.from_env(env, max_episode_steps=max_episode_steps)

        self.n = n
        self.backend = create_backend(
            env_config, n, seed, scale_actions, use_reference_env, use_state_indices
        )
        self.spaces = self.backend.spaces
        self.scaler = ObservationNormalizer(self.spaces.n_inputs) if scale_observations else None
        self.reward_normalizer = None if gamma is None else RewardNormalizer(n, gamma)
        self._stagger_schedule = None
        if stagger:
            time_limit = env_config.get_time_limit() or DEFAULT_MAX_EPISODE_STEPS
            self._stagger_schedule = StaggerSchedule(n, time_limit)

        self.playing, self.t, self.returns = np.zeros(0, int), np.zeros(0, int), np.zeros(0)
        self.steps, self.total_reward = 0, 0.0  # totals over every transition so far
        self.recent_episode_lengths: deque[int] = deque(maxlen=20)  # of the last complete episodes
        self.recent_states: deque[Array] = deque(maxlen=32)  # one from each of the last steps
        self._episode_returns: list[float] = []

    def reset(self, count: int | None = None, seeds: Sequence[int] | None = None) -> None:
        """Start an episode in every sub-environment, or only in the first `count`."""
        self.playing = np.arange(self.n if count is None else count)
        self.states = self._preprocess_observations(self.backend.reset(self.playing, seeds))
        self.t, self.returns = np.zeros(len(self.playing), int), np.zeros(len(self.playing))
        self._pending_reset = np.zeros(0, int)  # the indices whose episodes ended in the last step

    def step(self, actions: Array, autoreset: bool = True) -> Step:
        """Take one action in each active sub-environment, and return their transitions.

        With `autoreset=False`, a sub-environment whose episode ends stays inactive until `reset()`,
        and `stagger` shortens no episode.
        """
        if not len(self.playing):
            raise ValueError(
                "Envs.step() has no active sub-environment, as is the case after collect(). "
                "Call envs.reset() first, or give collect() its own Envs"
            )
        env_actions = self.spaces.rescale_and_clip_actions(actions)
        observations, rewards, terminated, truncated = self.backend.step(self.playing, env_actions)
        self.steps += len(rewards)

        # Returns are reported in raw rewards, so accumulate them before normalizing.
        self.total_reward += rewards.sum()
        if not math.isfinite(self.total_reward):  # quicker than to check each reward
            self._check_finite("reward", rewards)
        self.returns += rewards
        if self.reward_normalizer:
            rewards = self.reward_normalizer(rewards, self.playing, self.t)
        next_states = self._preprocess_observations(observations)

        # Record the complete episodes first, so that those which `stagger` shortens do not count.
        dones = terminated | truncated
        if np.count_nonzero(dones):
            self._episode_returns += self.returns[dones].tolist()
            self.recent_episode_lengths += (self.t[dones] + 1).tolist()
        if autoreset and self._stagger_schedule:
            truncated = truncated | self._stagger_episodes(self._stagger_schedule, dones)
            dones = terminated | truncated

        transitions = Step(
            self.states, actions, rewards, next_states, terminated, truncated, self.t
        )
        self.recent_states.append(self.states[self.steps % len(self.states)])
        self.states, self.t = next_states, self.t + 1

        # Next-step autoreset. Sub-environments that are done now become inactive, and those that
        # were done one step ago become active again.
        reset_indices, self._pending_reset = self._pending_reset, self.playing[dones]
        if len(self._pending_reset):
            self._deactivate_envs(dones)
        if autoreset and len(reset_indices):
            self._reactivate_envs(reset_indices)
        elif autoreset and not len(self.playing):  # the next step would have no transition
            self.reset()
        return transitions

    def take_returns(self) -> list[float]:
        """Return the raw, undiscounted returns of the episodes that ended since the last call."""
        episode_returns, self._episode_returns = self._episode_returns, []
        return episode_returns

    def check_normalization(self, module: object) -> None:
        """Raise ValueError if `module` repeats a normalization that these envs apply."""
        check_not_normalized_twice(module, self.spaces, self.scaler, self.reward_normalizer)

    def close(self) -> None:
        self.backend.close()

    def _stagger_episodes(self, schedule: StaggerSchedule, dones: Array) -> Array:
        """Truncate the episodes that the schedule selects at this step, and return their mask."""
        mask = schedule.select_truncations(self.playing, self.t + 1, dones)
        self.backend.truncate(self.playing[mask])
        if schedule.is_finished:
            self._stagger_schedule = None
        return mask

    def _deactivate_envs(self, dones: Array) -> None:
        """Remove the sub-environments in the boolean mask `dones` from the arrays."""
        active = ~dones
        self.playing, self.states = self.playing[active], self.states[active]
        self.t, self.returns = self.t[active], self.returns[active]

    def _reactivate_envs(self, env_indices: Array) -> None:
        """Append these sub-environments to the arrays, each at the start of a new episode."""
        initial_states = self._preprocess_observations(self.backend.autoreset(env_indices))
        self.playing = np.concatenate([self.playing, env_indices])
        self.states = np.concatenate([self.states, initial_states])
        self.t = np.concatenate([self.t, np.zeros(len(env_indices), int)])
        self.returns = np.concatenate([self.returns, np.zeros(len(env_indices))])

    def _preprocess_observations(self, observations: Array) -> Array:
        """Return the states that the policy receives, and update the running statistics."""
        self._check_finite("observation", observations)
        if self.scaler is None:
            return observations
        self.scaler.update(observations)
        return np.asarray(self.scaler(observations))

    def _check_finite(self, name: str, values: Array) -> None:
        if not np.isfinite(values).all():
            value = values[~np.isfinite(values)][0]
            raise ValueError(
                f"the environment's {name} must be finite, but contains {value} "
                f"at step {self.steps}"
            )


def _parse_scale_rewards(scale_rewards: float | None) -> float | None:
    """Return the reward normalizer's γ, or None for no normalizer. False is off, not γ = 0."""
    is_bool = isinstance(scale_rewards, bool | np.bool_)
    if scale_rewards and (is_bool or not 0 <= scale_rewards <= 1):
        raise ValueError(
            f"scale_rewards must be the discount γ, from 0 to 1, or False, but is {scale_rewards}"
        )
    return None if is_bool else scale_rewards
