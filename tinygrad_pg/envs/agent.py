"""A trained policy for inference: raw observations in, valid actions out."""

from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..autodiff.grad_mode import no_grad
from ..nn.layers import TabularFunction
from ..nn.policies import Policy, SoftmaxPolicy
from .normalization import ObservationNormalizer
from .normalized_modules import NormalizedPolicy, check_not_normalized_twice
from .spaces import Spaces


class Agent:
    """A policy with the normalization that it was trained with. Acting updates no statistics.

    `agent.policy` includes that normalization, so it takes raw observations, flattened.
    """

    def __init__(
        self, policy: Policy, spaces: Spaces, scaler: ObservationNormalizer | None = None
    ) -> None:
        check_not_normalized_twice(policy, spaces, scaler)
        is_wrapped = isinstance(policy, NormalizedPolicy)
        self.policy: Any = policy if is_wrapped else NormalizedPolicy(policy, scaler, spaces)
        # Without scale_actions, because self.policy rescales its actions itself.
        self.spaces = Spaces(spaces.observation_space, spaces.action_space)

    def __repr__(self) -> str:
        return f"Agent({self.policy!r})"

    @property
    def is_tabular(self) -> bool:
        """Whether the policy accepts state indices as well as one-hot vectors."""
        inner, scaler = self.policy.inner, self.policy.scaler
        return (
            type(inner) is SoftmaxPolicy and type(inner.network) is TabularFunction and not scaler
        )

    def act(
        self, observation: Any, rng: np.random.Generator | None = None, greedy: bool = False
    ) -> Any:
        """Return an action for one observation: sampled with `rng`, or π's mode if `greedy`."""
        states = self.spaces.flatten_batch([observation])
        actions = self.spaces.rescale_and_clip_actions(self.sample_actions(states, rng, greedy))
        return self.spaces.get_action_at(actions, 0)

    def sample_actions(self, states: Array, rng: np.random.Generator | None, greedy: bool) -> Any:
        """Return unclipped actions for flattened observations of shape (N, d)."""
        with no_grad():
            pi = self.policy(states)
            if greedy:
                return pi.mode()
            if rng is None:
                raise ValueError(
                    "rng is None. Pass an rng to sample an action, or greedy=True for π's mode"
                )
            return pi.sample(rng)
