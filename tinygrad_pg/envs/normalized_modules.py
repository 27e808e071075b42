"""A trained policy or critic, wrapped in the normalization that it was trained with.

A network that was trained on normalized inputs is silently wrong on raw ones. So the modules that
a run exposes take raw observations, and return actions and values in the environment's units.
"""

from typing import Any

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.tensor import Tensor
from ..nn.distributions import Distribution, Gaussian
from ..nn.module import Module
from ..nn.traversal import walk_objects
from .normalization import ObservationNormalizer, RewardNormalizer
from .spaces import Spaces


class NormalizedModule(Module):
    """Takes raw, flattened observations, (N, d). `inner` is the module that was trained."""

    def __init__(self, inner: Any, scaler: ObservationNormalizer | None) -> None:
        self.inner, self.scaler = inner, scaler

    def normalize_observations(self, observations: Operand) -> Operand:
        """Return the input of `inner` for these observations."""
        return observations if self.scaler is None else self.scaler(observations)


class NormalizedPolicy(NormalizedModule):
    """π(·|s) over actions in the environment's units, before they are clipped."""

    def __init__(self, inner: Any, scaler: ObservationNormalizer | None, spaces: Spaces) -> None:
        super().__init__(inner, scaler)
        self.action_transform = (
            (spaces.action_bias, spaces.action_scale) if spaces.scale_actions else None
        )

    def __call__(self, observations: Operand) -> Any:
        pi = self.inner(self.normalize_observations(observations))
        if self.action_transform is None:
            return pi
        bias, scale = self.action_transform
        if type(pi) is Gaussian:  # return a Gaussian, so that its μ and σ remain accessible
            return Gaussian(bias + scale * pi.mean, pi.log_std + np.log(scale))
        return AffineTransformedDistribution(pi, bias, scale)


class AffineTransformedDistribution:
    """The distribution of bias + scale · x, for x ~ base. Its density is base(x) / Π scale."""

    def __init__(self, base: Distribution, bias: Array, scale: Array) -> None:
        self.base, self.bias, self.scale = base, bias, scale

    def sample(self, rng: np.random.Generator) -> Any:
        return self.bias + self.scale * self.base.sample(rng)

    def mode(self) -> Any:
        return self.bias + self.scale * self.base.mode()

    def log_prob(self, actions: Operand) -> Tensor:
        x = (actions - self.bias) / self.scale
        return self.base.log_prob(x) - float(np.log(self.scale).sum())

    def entropy(self) -> Operand:
        return self.base.entropy() + float(np.log(self.scale).sum())


class NormalizedCritic(NormalizedModule):
    """v̂(s), (N,): the expected discounted sum of raw rewards from s."""

    def __init__(
        self, inner: Any, scaler: ObservationNormalizer | None, rewards: RewardNormalizer | None
    ) -> None:
        super().__init__(inner, scaler)
        self.rewards = rewards

    def __call__(self, observations: Operand) -> Any:
        v = self.inner(self.normalize_observations(observations))
        if self.rewards is None:
            return v
        if self.rewards.scale is None:
            raise ValueError(
                "this run was first saved in format 1, without the scale of its rewards. Retrain "
                "it with config=, or call critic.inner(critic.normalize_observations(s)) for "
                "values in unknown units"
            )
        return v * self.rewards.scale


def check_not_normalized_twice(
    module: object,
    spaces: Spaces,
    scaler: ObservationNormalizer | None,
    reward_normalizer: RewardNormalizer | None = None,
) -> None:
    """Raise ValueError if `module` contains a NormalizedModule that this would normalize again."""
    if not (scaler or reward_normalizer or spaces.scale_actions):
        return
    for _, obj in walk_objects(module):
        conflicts = {
            "scale_observations": scaler and isinstance(obj, NormalizedModule),
            "scale_actions": spaces.scale_actions and isinstance(obj, NormalizedPolicy),
            "scale_rewards": reward_normalizer and isinstance(obj, NormalizedCritic),
        }
        if arguments := ", ".join(f"{name}=False" for name in conflicts if conflicts[name]):
            raise ValueError(
                "a trained policy or critic includes its normalization, which would be applied "
                f"twice. Pass {arguments}"
            )
