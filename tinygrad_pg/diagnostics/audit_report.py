"""The bias, variance and verdict of each audited estimator, and their table."""

import textwrap
from dataclasses import dataclass

import numpy as np

from ..autodiff.core import Array
from ..text import format_table

RELATIVE_TOLERANCE = 1e-6  # of an estimate's norm: allows for a weight function that uses float32
Z_THRESHOLD = 4  # standard errors, for a false positive rate of about 1 in 10,000
MAX_UNDETECTED_BIAS = 0.2  # of ‖∇J‖: a sample that could miss a larger bias is inconclusive
VERDICT_NOTES = {
    "MIXES EPISODES": "An episode's weights changed when another episode was added to its batch. "
    "Use batch.t and batch.last to find the episode boundaries: batch.terminated misses episodes "
    "that a time limit truncated. If the function uses batch statistics intentionally, audit it "
    "with episodes=2 or more.",
    "KEEPS STATE": "Two calls on the same batch returned different weights. The function keeps "
    "state between calls or samples random numbers, and the audit supports neither. If it learns "
    "a baseline, pass a fixed one as values= and read it from batch.values.",
    "too few samples": "The sampling error could hide a large bias, or cause a false positive. "
    "Pass a larger samples=. Four times as many samples halve the standard error.",
}


@dataclass
class EstimatorStatistics:
    """One estimator g compared with ∇J. Each *_error is a standard error, 0 in an exact audit."""

    mean: Array  # E[g]
    bias: float  # ‖E[g] − ∇J‖
    variance: float  # E‖g − E[g]‖²
    angle: float  # between E[g] and ∇J, in degrees
    bias_error: float
    variance_error: float
    angle_error: float
    verdict: str  # "unbiased", "none seen" in a sample, "BIASED", or a key of VERDICT_NOTES

    @property
    def unbiased(self) -> bool:
        return self.verdict in ("unbiased", "none seen")


def compute_statistics(
    estimates: Array, probabilities: Array, gradient: Array, control_variates: Array | None
) -> EstimatorStatistics:
    """Compare (n, D) estimates, which have (n,) probabilities, with the exact (D,) gradient.

    `control_variates` is None if the estimates cover all possible batches. For a sample it is
    (n, D, k): the errors of k unbiased estimators on the same batches.
    """
    is_exact = control_variates is None
    squared_deviations = np.square(estimates - probabilities @ estimates).sum(axis=1)
    variance = float(probabilities @ squared_deviations)
    adjusted_estimates = estimates
    if control_variates is not None:
        adjusted_estimates = _apply_control_variates(estimates, gradient, control_variates)
    mean = probabilities @ adjusted_estimates
    bias, typical_norm = _norm(mean - gradient), np.sqrt(variance) + _norm(mean)

    angle = np.nan  # a zero vector has no direction
    if min(_norm(mean), _norm(gradient)) > 1e-12 * typical_norm:
        a, b = mean / _norm(mean), gradient / _norm(gradient)
        # Unlike arccos(a · b), this is accurate near 0°.
        angle = np.degrees(2 * np.arctan2(_norm(a - b), _norm(a + b)))

    sqrt_n = np.inf if is_exact else np.sqrt(len(probabilities))
    bias_error = np.sqrt(adjusted_estimates.var(axis=0).sum()) / sqrt_n
    variance_error = squared_deviations.std() / sqrt_n
    angle_error = np.degrees(np.arctan2(bias_error, _norm(mean)))

    tolerance, margin_of_error = RELATIVE_TOLERANCE * typical_norm, Z_THRESHOLD * bias_error
    if control_variates is not None and not _is_representative_sample(control_variates):
        verdict = "too few samples"
    elif bias > tolerance + margin_of_error:
        verdict = "BIASED"
    elif margin_of_error > tolerance + MAX_UNDETECTED_BIAS * _norm(gradient):
        verdict = "too few samples"
    else:
        verdict = "unbiased" if is_exact else "none seen"
    return EstimatorStatistics(
        mean, bias, variance, float(angle), bias_error, variance_error, angle_error, verdict
    )


def _apply_control_variates(estimates: Array, gradient: Array, control_variates: Array) -> Array:
    """Return g − Σ_k c_k e_k. Each e_k has mean 0, so this keeps g's mean and reduces its variance.

    The c_k are cross-fitted: each half of the sample uses those of the other half. Otherwise they
    would fit the bias too.
    """
    adjusted_estimates, k = estimates.copy(), control_variates.shape[-1]
    even, odd = slice(0, None, 2), slice(1, None, 2)
    for training_half, held_out_half in (even, odd), (odd, even):
        errors = (estimates[training_half] - gradient).ravel()
        c = np.linalg.lstsq(control_variates[training_half].reshape(-1, k), errors)[0]
        adjusted_estimates[held_out_half] -= control_variates[held_out_half] @ c
    return adjusted_estimates


def _is_representative_sample(control_variates: Array) -> bool:
    """Return whether each sample mean is consistent with 0. Missing a rare reward makes it fail."""
    squared_bias = np.square(control_variates.mean(axis=0)).sum(axis=0)
    squared_standard_error = control_variates.var(axis=0).sum(axis=0) / len(control_variates)
    return bool((squared_bias <= Z_THRESHOLD**2 * squared_standard_error + 1e-20).all())


def _norm(x: Array) -> float:
    return float(np.linalg.norm(x))


@dataclass(repr=False)
class AuditReport:
    """Prints as a table. `report[name]` is one estimator's statistics; `unbiased` covers all."""

    J: float
    gradient: Array  # the exact ∇J, flattened
    statistics: dict[str, EstimatorStatistics]
    gamma: float
    exact: bool
    batch_count: int
    episodes_per_batch: int

    @property
    def unbiased(self) -> bool:
        return all(stats.unbiased for stats in self.statistics.values())

    def __bool__(self) -> bool:
        return self.unbiased  # otherwise `assert tg.audit(f)` could never fail

    def __getitem__(self, name: str) -> EstimatorStatistics:
        return self.statistics[name]

    def __repr__(self) -> str:
        rows = [["estimator", "bias", "variance", "angle", "verdict"]]
        rounding_error = 1e-10 * _norm(self.gradient)
        for name, stats in self.statistics.items():
            bias, error = (0 if x < rounding_error else x for x in (stats.bias, stats.bias_error))
            if self.exact:
                cells = [f"{bias:.3g}", f"{stats.variance:.4g}", f"{stats.angle:.1f}°"]
            else:
                cells = [
                    f"{bias:.2g} ± {error:.2g}",
                    f"{stats.variance:.4g} ± {stats.variance_error:.3g}",
                    f"{stats.angle:.0f}° ± {stats.angle_error:.0f}",
                ]
            rows.append([str(name), *cells, stats.verdict])
        batch_size = self.episodes_per_batch
        unit = "episodes" if batch_size == 1 else f"batches of {batch_size} episodes"
        method = f"Exact, over all {self.batch_count:,} {unit}."
        if not self.exact:
            method = f"Sampled from {self.batch_count:,} {unit}, with standard errors."
        header = f"γ = {self.gamma:g}, J = {self.J:.4f}, ‖∇J‖ = {_norm(self.gradient):.4f}"
        verdicts = {stats.verdict for stats in self.statistics.values()}
        notes = [textwrap.fill(note, 80) for key, note in VERDICT_NOTES.items() if key in verdicts]
        return "\n\n".join([f"{header}\n{method}", format_table(rows, "<>>><"), *notes])
