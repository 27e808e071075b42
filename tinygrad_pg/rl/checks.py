"""Argument checks that all the trainers share."""

from ..envs.envs import Envs
from ..nn.module import Module
from ..nn.optimizers import Optimizer
from ..nn.policies import Critic, Policy


def check_trainer_arguments(
    envs: Envs,
    gamma: float,
    policy: Policy,
    optimizer: Optimizer,
    critic: Critic | None,
    critic_optimizer: Optimizer | None,
) -> None:
    """Raise ValueError for arguments with which a trainer would silently learn the wrong thing."""
    if not 0 <= gamma <= 1:
        raise ValueError(f"gamma must be from 0 to 1, but is {gamma}")
    if (critic is None) != (critic_optimizer is None):
        raise ValueError("critic and critic_optimizer must both be given, or both be None")
    pairs = {"policy": (policy, optimizer), "critic": (critic, critic_optimizer)}
    for name, (module, module_optimizer) in pairs.items():
        envs.check_normalization(module)
        if (
            isinstance(module, Module)
            and module_optimizer
            and set(module_optimizer.parameters).isdisjoint(module.parameters())
        ):
            raise ValueError(f"the {name}'s optimizer has none of the {name}'s parameters")
