"""A vectorized Pendulum-v1, which Gymnasium does not provide."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from ..autodiff.core import Array

MAX_SPEED, MAX_TORQUE, GRAVITY, DT = 8.0, 2.0, 10.0, 0.05


class PendulumVectorEnv(VectorEnv[Array, Array, Array]):
    """A rod of unit mass and length, at angle θ from upright, driven by a torque u:

        θ̈ = (3g/2) sin θ + 3u        R = −(θ² + 0.1 θ̇² + 0.001 u²), with θ wrapped to [−π, π)

    Only the time limit ends an episode. As in Gymnasium's CartPoleVectorEnv, the mask `prev_done`
    selects the sub-environments that the next step resets.
    """

    def __init__(self, num_envs: int = 1, max_episode_steps: int = 200) -> None:
        self.num_envs, self.max_episode_steps = num_envs, max_episode_steps
        self.metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
        high = np.array([1, 1, MAX_SPEED], dtype=np.float32)
        self.single_observation_space = Box(-high, high)
        self.single_action_space = Box(-MAX_TORQUE, MAX_TORQUE, (1,))
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        super().reset(seed=seed)
        self.theta, self.speed = self._sample_initial_states(self.num_envs)
        self.t, self.prev_done = np.zeros(self.num_envs, int), np.zeros(self.num_envs, bool)
        return self._get_observations(), {}

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        u = np.minimum(np.maximum(actions[:, 0], -MAX_TORQUE), MAX_TORQUE)
        wrapped_theta = (self.theta + np.pi) % (2 * np.pi) - np.pi
        rewards = -(wrapped_theta**2 + 0.1 * self.speed**2 + 0.001 * u**2)

        speed = self.speed + (1.5 * GRAVITY * np.sin(self.theta) + 3.0 * u) * DT
        self.speed = np.minimum(np.maximum(speed, -MAX_SPEED), MAX_SPEED)
        self.theta = self.theta + self.speed * DT
        self.t += 1

        done = self.prev_done
        if reset_count := int(np.count_nonzero(done)):  # next-step autoreset
            self.theta[done], self.speed[done] = self._sample_initial_states(reset_count)
            self.t[done], rewards[done] = 0, 0
        terminated, truncated = np.zeros(self.num_envs, bool), self.t == self.max_episode_steps
        self.prev_done = truncated.copy()
        return self._get_observations(), rewards, terminated, truncated, {}

    def _sample_initial_states(self, count: int) -> tuple[Array, Array]:
        """Return θ and θ̇, each of shape (count,)."""
        return self.np_random.uniform(-np.pi, np.pi, count), self.np_random.uniform(-1, 1, count)

    def _get_observations(self) -> Array:
        columns = [np.cos(self.theta), np.sin(self.theta), self.speed]
        return np.array(columns, dtype=np.float32).T.copy()
