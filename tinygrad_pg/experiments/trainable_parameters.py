"""Detect a custom module that would train without error, but leave some of its weights fixed."""

from ..autodiff.grad_mode import set_grad_enabled
from ..autodiff.tensor import Tensor
from ..nn.traversal import walk_objects
from .build import Setup
from .model_state import ModelState


def check_trainable_parameters(setup: Setup, model_state: ModelState) -> None:
    """Raise ValueError if a custom module's graph has a persistent node that is not optimized."""
    if not model_state.custom_module_names:
        return
    setup.envs.check_normalization([setup.policy, setup.critic])
    setup.envs.reset()
    forward_pass_start = Tensor(0.0).sequence_number
    with set_grad_enabled(True):
        _, outputs = model_state.compute_reference_outputs(setup.envs.states)
    optimizers = filter(None, [setup.optimizer, setup.critic_optimizer])
    optimized = {parameter for optimizer in optimizers for parameter in optimizer.parameters}
    registered = set(model_state.named_parameters().values())

    for name, output in outputs.items():
        for _, node in walk_objects(output, lambda node: enumerate(getattr(node, "inputs", ()))):
            if not isinstance(node, Tensor) or node in optimized:
                continue
            if node.sequence_number > forward_pass_start and node not in registered:
                continue  # each forward pass creates this node anew, so it is not a weight
            problem = f"{name} uses a Tensor of shape {node.shape} that would never be trained"
            if node.operation:
                raise ValueError(
                    f"{problem}, because it is not a leaf, but an output of {node.operation.name} "
                    "that was computed once. Write tg.Tensor(0.01 * x), not 0.01 * tg.Tensor(x)"
                )
            raise ValueError(
                f"{problem}, because it was not in {name}.parameters() after construction. Assign "
                "it to an attribute in __init__, or use an ndarray for a constant"
            )
