"""How a gradient step changes π at the states of an episode, formatted for the update page."""

from typing import Any, NamedTuple

import numpy as np

from ..autodiff.core import Array
from ..autodiff.grad_mode import no_grad
from ..autodiff.operators import detach
from ..autodiff.tensor import Tensor
from ..nn.distributions import Categorical, Gaussian
from ..rl.batch import Batch
from .formatting import format_number
from .update import ParameterUpdate, apply_temporary_step, round_to_1_2_5_series

SLIDER_TICKS = np.arange(-5, 6) / 5  # the slider's values of α w_t, as fractions of its maximum


class PolicyChange(NamedTuple):
    """The change at one state, formatted. The outputs are each π(a|s), or each μ and each σ."""

    outputs_after: list[str]
    output_changes: list[str]
    relative_change: str  # in π(A_t|S_t), such as "46% more", or "" if there is none


class PolicyChanges:
    """Evaluates π after temporary gradient steps. `scores` is ∇log π(A_t|S_t), of shape (T, D)."""

    def __init__(self, policy: Any, theta: list[Tensor], episode: Batch, scores: Array) -> None:
        self.policy, self.theta, self.episode, self.scores = policy, theta, episode, scores
        self.outputs_before, self.log_pi_before = self._evaluate_policy(slice(None))
        # A step of c ∇log π changes log π by about c ‖∇log π‖², and a change of 0.5 is visible.
        squared_norms = (scores**2).sum(axis=1)
        self.max_step_sizes = [
            round_to_1_2_5_series(0.5 / (max(x, squared_norms.mean()) or 1)) for x in squared_norms
        ]

    def compute_full_changes(self, update: ParameterUpdate) -> list[PolicyChange]:
        """Return the change that the full update makes at each state of the episode."""
        with apply_temporary_step(self.theta, update.delta_theta):
            outputs, log_pi = self._evaluate_policy(slice(None))
        return [self._format_change(t, outputs[t], log_pi[t]) for t in range(len(outputs))]

    def compute_term_change(self, t: int, step_size: float) -> PolicyChange:
        """Return the change that θ ← θ + step_size · ∇log π(A_t|S_t) makes at S_t."""
        with apply_temporary_step(self.theta, step_size * self.scores[t]):
            outputs, log_pi = self._evaluate_policy(slice(t, t + 1))
        return self._format_change(t, outputs[0], log_pi[0])

    def compute_tick_changes(self) -> list[list[PolicyChange]]:
        """Return the change by t and tick. It depends only on α w, so all estimators share it."""
        return [
            [self.compute_term_change(t, step_size) for step_size in max_step_size * SLIDER_TICKS]
            for t, max_step_size in enumerate(self.max_step_sizes)
        ]

    def build_slider_options(self, t: int, update: ParameterUpdate) -> list[tuple[str, int | None]]:
        """Return (weight, tick index) pairs in ascending order. The actual w_t has index None."""
        tick_weights = self.max_step_sizes[t] * SLIDER_TICKS / update.lr
        options = [*((w, tick) for tick, w in enumerate(tick_weights)), (update.weights[t], None)]
        return [(format_number(w), tick) for w, tick in sorted(options, key=lambda pair: pair[0])]

    def _evaluate_policy(self, time_steps: slice) -> tuple[Array, Array]:
        """Return the outputs that PolicyChange describes, and log π(A_t|S_t), for each t."""
        with no_grad():
            pi = self.policy(self.episode.states[time_steps])
            if isinstance(pi, Categorical):
                outputs = detach(pi.probs())
            elif isinstance(pi, Gaussian):
                outputs = np.hstack(np.broadcast_arrays(detach(pi.mean), detach(pi.std)))
            else:
                raise TypeError(
                    "explain_update needs a policy that returns a Categorical or a Gaussian, not "
                    f"{type(pi).__name__}"
                )
            return outputs, detach(pi.log_prob(self.episode.actions[time_steps]))

    def _format_change(self, t: int, after: Array, log_pi: float) -> PolicyChange:
        # The summation order depends on the batch size, so ignore differences of rounding error.
        before = self.outputs_before[t]
        changes = np.where(np.isclose(after, before, rtol=1e-13, atol=0), 0, after - before)
        with np.errstate(over="ignore"):
            percent = 100 * np.expm1(np.round(log_pi - self.log_pi_before[t], 13))
        magnitude = format_number(float(f"{abs(percent):.2g}"))
        return PolicyChange(
            list(map(format_number, after)),
            [f"{x:+.3g}" if x else "0" for x in changes],
            f"{magnitude}% {'more' if percent > 0 else 'less'}" if percent else "",
        )
