"""Everything that a run learns, to and from a state dict of named arrays."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from copy import copy
from numbers import Number
from typing import Any

import numpy as np

from ..autodiff.core import Array, Operand
from ..autodiff.grad_mode import no_grad
from ..autodiff.tensor import Tensor
from ..envs.spaces import Spaces
from ..nn.module import Module
from ..nn.traversal import walk_objects
from .build import Setup
from .settings import CustomComponents, Settings
from .storage import WEIGHTS_FILE

MAX_BUFFER_SIZE = 100_000  # elements: a larger array that is not a parameter is not saved


class ModelState:
    """The networks that the trainer optimizes, and the normalizers around them.

    A custom module is code as well as arrays, and only the arrays can be saved. So its outputs at
    a few `reference_states` are saved too, as "probe.*". After loading, it must reproduce them.
    """

    def __init__(self, setup: Setup, custom: CustomComponents) -> None:
        envs = setup.envs
        self.policy, self.critic, self.spaces = setup.policy, setup.critic, envs.spaces
        self.scaler, self.reward_normalizer = envs.scaler, envs.reward_normalizer
        self.custom_module_names = [name for name in ("policy", "critic") if getattr(custom, name)]
        self.reference_states: Array = np.zeros(0)
        self.bounds = _get_required_bounds(envs.spaces, setup.settings)

    def named_parameters(self) -> dict[str, Tensor]:
        return {
            f"{module_name}.{name}": parameter
            for module_name, module in (("policy", self.policy), ("critic", self.critic))
            if module is not None
            for name, parameter in module.named_parameters().items()
        }

    def state_dict(self) -> dict[str, Array]:
        """Return every array to save. Training replaces these arrays, and never modifies them."""
        buffers = {name: np.array(vars(m)[key]) for name, (m, key) in self._find_buffers().items()}
        buffers = {name: array for name, array in buffers.items() if array.dtype.kind in "biuf"}
        return self._get_learned_arrays() | buffers | self._compute_reference_arrays() | self.bounds

    def _get_learned_arrays(self) -> dict[str, Array]:
        """Return the parameters, and the normalizers' statistics."""
        arrays = {name: parameter.data for name, parameter in self.named_parameters().items()}
        if self.scaler:
            arrays |= {"scaler.mean": self.scaler.mean, "scaler.std": self.scaler.std}
        if self.reward_normalizer:
            arrays["reward_scale"] = np.array(self.reward_normalizer.scale or 0.0)  # 0 if unknown
        return arrays

    def _find_buffers(self) -> dict[str, tuple[Module, str]]:
        """Return the (module, attribute name) of each buffer of the custom modules.

        As in PyTorch, a buffer is state that is not a parameter, such as a running mean.
        """
        custom_modules = {name: getattr(self, name) for name in self.custom_module_names}
        return {
            f"state.{path}.{key}": (module, key)
            for path, module in walk_objects(custom_modules)
            if isinstance(module, Module)
            for key, value in vars(module).items()
            if isinstance(value, Number | np.ndarray | None)
            and getattr(value, "size", 1) <= MAX_BUFFER_SIZE
        }

    def load_state_dict(self, state_dict: dict[str, Array]) -> None:
        """Load what `state_dict()` returned, after checking its names, shapes and values."""
        expected = self._get_learned_arrays()
        saved_names = {name for name in state_dict if not name.startswith(("probe.", "state."))}
        for name in sorted(expected.keys() | saved_names):
            saved_shape = state_dict[name].shape if name in state_dict else "absent"
            expected_shape = expected[name].shape if name in expected else "absent"
            if saved_shape != expected_shape:
                raise ValueError(
                    f"{name} is {saved_shape} in {WEIGHTS_FILE}, but {expected_shape} for this env "
                    "and policy"
                )
            if state_dict[name].dtype.kind != "f" or not np.isfinite(state_dict[name]).all():
                raise ValueError(f"{name} in {WEIGHTS_FILE} must contain only finite floats")
        for name, parameter in self.named_parameters().items():
            parameter.data = state_dict[name]
        if self.scaler:
            self.scaler.mean, self.scaler.std = state_dict["scaler.mean"], state_dict["scaler.std"]
        if self.reward_normalizer:
            self.reward_normalizer.scale = float(state_dict["reward_scale"]) or None
        for name, (module, key) in self._find_buffers().items():
            if (array := state_dict.get(name)) is not None:
                vars(module)[key] = array.copy() if array.ndim else array.item()
        self.reference_states = state_dict.get("probe.states", np.zeros(0))

    def warm_start(self, state_dict: dict[str, Array], pretrained_steps: int) -> None:
        """Initialize from the state dict of a run that trained for `pretrained_steps`."""
        self.load_state_dict(state_dict)
        if self.scaler:  # new statistics would change the policy before its first update
            self.scaler.frozen = True
        if self.reward_normalizer and (scale := float(state_dict["reward_scale"])):
            self.reward_normalizer.count = pretrained_steps
            self.reward_normalizer.sum_of_squares = pretrained_steps * scale**2

    @contextmanager
    def _preserve_buffers(self) -> Iterator[None]:
        """Give the custom modules temporary copies of their buffers, which a call may update."""
        originals = [(vars(m), key, vars(m)[key]) for m, key in self._find_buffers().values()]
        try:
            for attributes, key, value in originals:
                attributes[key] = copy(value)
            yield
        finally:
            for attributes, key, value in originals:
                attributes[key] = value

    def _compute_output(self, module_name: str, states: Array, actions: Array | None) -> Operand:
        """Return log π(A|S) for the policy, or v̂(S) for the critic."""
        with self._preserve_buffers():
            if module_name == "critic":
                return self.critic(states)
            return self.policy(states).log_prob(actions)

    def _sample_actions(self, states: Array) -> Array:
        with self._preserve_buffers():
            return np.asarray(self.policy(states).sample(np.random.default_rng(0)))

    def compute_reference_outputs(self, states: Array) -> tuple[Array | None, dict[str, Operand]]:
        """Return actions sampled at `states`, and the output of each custom module that has one.

        A custom trainer may call its modules with other arguments, as a critic of q(s, a) needs.
        """
        actions, outputs = None, {}
        for module_name in self.custom_module_names:
            with suppress(Exception):
                if module_name == "policy":
                    actions = self._sample_actions(states)
                outputs[module_name] = self._compute_output(module_name, states, actions)
        return actions, outputs

    def _compute_reference_arrays(self) -> dict[str, Array]:
        states = self.reference_states
        if not (self.custom_module_names and len(states)):
            return {}
        with no_grad():
            actions, outputs = self.compute_reference_outputs(states)
            # Each output is computed twice, to measure the noise of a stochastic module.
            arrays = {
                f"probe.{name}": np.array([output, self._compute_output(name, states, actions)])
                for name, output in outputs.items()
            }
        if actions is not None:
            arrays["probe.actions"] = actions
        are_finite = all(x.dtype.kind in "biuf" and np.isfinite(x).all() for x in arrays.values())
        return arrays | {"probe.states": states} if are_finite else {}

    def verify_outputs(self, state_dict: dict[str, Array]) -> None:
        """Raise ValueError if the modules have loaded `state_dict`, yet behave differently."""
        for name, bounds in self.bounds.items():
            if not np.array_equal(saved_bounds := state_dict.get(name, bounds), bounds):
                raise ValueError(
                    f"this env's {name.removeprefix('probe.')} are {bounds.tolist()}, but the run "
                    f"was trained with {saved_bounds.tolist()}, so its policy would act differently"
                )
        states, actions = self.reference_states, state_dict.get("probe.actions")
        for name in ("policy", "critic"):
            if f"probe.{name}" not in state_dict:
                continue
            expected, repeated = state_dict[f"probe.{name}"]
            with no_grad():
                actual = self._compute_output(name, states, actions)
            rounding_error = 1e-3 * (1 + np.abs(expected).max())
            tolerance = rounding_error + 4 * np.abs(expected - repeated).max()
            has_same_shape = np.shape(actual) == expected.shape
            if not (has_same_shape and (np.abs(actual - expected) <= tolerance).all()):
                raise ValueError(
                    f"this {name} has the saved parameters, but does not reproduce the saved "
                    "outputs. Its code differs, or it has random or mutable state that was not "
                    "saved: keep such state in attributes of a tg.Module"
                )


def _get_required_bounds(spaces: Spaces, settings: Settings) -> dict[str, Array]:
    """Return the env's bounds that action scaling and RBF features depend on, as [low, high]."""
    boxes: dict[str, Any] = {}
    if spaces.scale_actions:
        boxes["probe.action_bounds"] = spaces.action_space
    if settings.bumps:
        boxes["probe.observation_bounds"] = spaces.observation_space
    # Envs write an unbounded dimension either as inf or as the largest float32.
    return {k: np.array([x.low, x.high], np.float64).clip(-1e30, 1e30) for k, x in boxes.items()}
