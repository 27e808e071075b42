"""The result of `explain_update`: one update as a text table, and as data for pages/update.js."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..envs.coordinates import Coordinates
from ..nn.distributions import Gaussian
from ..nn.optimizers import flatten, unflatten
from ..rl import weights as W
from ..rl.batch import Batch
from ..text import format_table
from .formatting import format_index, format_number, parenthesize_negative, summarize_array
from .log_pi import abbreviate_parameter_names, use_float64
from .page import render_iframe, render_page, serialize_array, write_file
from .policy_changes import PolicyChanges
from .text_report import wrap_paragraph
from .update import ParameterUpdate, build_weight_functions, compute_scores, compute_update

MAX_TERMS = 50_000  # time steps × the parameters that can be selected on the page
MAX_TABLE_ROWS = 30  # in the text table
ESTIMATOR_DESCRIPTIONS = {
    "total return": "Every step gets the same weight, the return of the whole episode.",
    "reward-to-go": "An action cannot change an earlier reward, so only those that follow count.",
    "baseline": "An advantage estimate: how much better the return was than the critic expected.",
    "TD error": "Bootstrapping: the critic's value of the next state replaces all later rewards.",
}


@dataclass(frozen=True)
class ReturnConfig:
    """How the run discounts and bootstraps its returns."""

    gamma: float
    gamma_t: bool
    bootstrap: bool  # the episode was truncated, and the critic counts rewards after truncation


class ExplainedUpdate:
    """The result of `explain_update`. Print it, display it in a notebook, or `save` it.

    episode     the sampled Batch, with T transitions
    scores      ∇log π(A_t|S_t) by parameter, each of shape (T, *parameter.shape)
    weights     w_t of shape (T,), by estimator: "total return", "reward-to-go", "baseline" and
                "TD error"
    lr          the learning rate α, by estimator
    changes     Δθ by estimator, and then by parameter
    """

    def __init__(
        self,
        policy: Any,
        episode: Batch,
        config: ReturnConfig,
        lr: float | None,
        coordinates: Coordinates,
        notes: list[str],
    ) -> None:
        self.episode, self._config, self._notes = episode, config, notes
        named_parameters = abbreviate_parameter_names(policy)
        theta = list(named_parameters.values())
        with use_float64(policy):
            scores = compute_scores(policy, theta, episode)
            updates = {
                name: compute_update(policy, theta, episode, f(episode, config.gamma), scores, lr)
                for name, f in build_weight_functions(config.gamma_t, config.bootstrap).items()
            }
            blocks = np.split(scores, np.cumsum([p.size for p in theta])[:-1], axis=1)
            self.scores = {
                name: block.reshape(-1, *p.shape)
                for (name, p), block in zip(named_parameters.items(), blocks, strict=True)
            }
            self.weights = {name: update.weights for name, update in updates.items()}
            self.lr = {name: update.lr for name, update in updates.items()}
            self.changes = {
                name: dict(zip(named_parameters, unflatten(update.delta_theta, theta), strict=True))
                for name, update in updates.items()
            }
            # Built eagerly, because training may change the policy before the page is rendered.
            is_gaussian = isinstance(policy(episode.states[:1]), Gaussian)
            policy_changes = PolicyChanges(policy, theta, episode, scores)
            self._page_data = self._build_episode_data(coordinates, is_gaussian)
            self._page_data |= self._build_update_data(updates, policy_changes, named_parameters)

    def __repr__(self) -> str:
        steps = self._page_data["steps"]
        rows = [["t", "action", "reward", "v̂", *self.weights]]
        for t, step in enumerate(steps):
            weights = (format_number(w[t]) for w in self.weights.values())
            rows.append([str(t), step["action"], step["reward"], step["value"], *weights])
        if len(rows) > MAX_TABLE_ROWS + 1:
            rows[MAX_TABLE_ROWS // 2 + 1 : -MAX_TABLE_ROWS // 2] = [["…", *[""] * 7]]
        change_rows = [["weight", "α", "its term alone makes it", "the full update makes it"]]
        for estimator in self._page_data["estimators"]:
            changes = estimator["termChanges"][0], estimator["fullChanges"][0]
            cells = (f"{change.relative_change or 'no more'} likely" for change in changes)
            change_rows.append([estimator["name"], estimator["lr"], *cells])
        notes = " ".join(self._notes)
        sections = [
            wrap_paragraph(f"One update: θ ← θ + α Σ_t w_t ∇log π(A_t|S_t). {notes}"),
            wrap_paragraph("The last four columns are four choices of the weight w_t."),
            [format_table(rows, ">" * 8)],
            wrap_paragraph(f"The effect on the first action, {steps[0]['action']}, at S_0:"),
            [format_table(change_rows, "<>>>")],
        ]
        return "\n\n".join(map("\n".join, sections))

    def render_html(self) -> str:
        return render_page("update", self._page_data)

    def save(self, path: str | Path) -> None:
        """Write the page as one .html file."""
        if Path(path).suffix.lower() != ".html":
            raise ValueError(f"path must end in .html, but is {path}")
        write_file(Path(path), self.render_html())

    def _repr_html_(self) -> str:
        return render_iframe(self.render_html(), height=760)

    def _build_episode_data(self, coordinates: Coordinates, is_gaussian: bool) -> dict[str, Any]:
        episode, steps = self.episode, []
        G = W.reward_to_go(episode, self._config.gamma)
        points = coordinates.convert_to_points(episode.states)
        for t, action in enumerate(episode.actions):
            state_components = [
                f"{dimension.name} {format_number(x)}"
                for dimension, x in zip(coordinates.dimensions[:8], points[t], strict=False)
            ]
            if len(coordinates.dimensions) > 8:
                state_components.append("…")
            if is_gaussian:
                action_label = summarize_array(np.squeeze(action))
            else:
                action_label = coordinates.action_names[action]
            steps.append(
                {
                    "state": ", ".join(state_components),
                    "action": action_label,
                    "actionComponents": list(map(format_number, np.ravel(action))),
                    "reward": format_number(episode.rewards[t]),
                    "G": format_number(G[t]),
                    "value": format_number(episode.values[t]),
                }
            )
        return {
            "notes": self._notes,
            "actionNames": coordinates.action_names,
            "isGaussian": is_gaussian,
            "steps": steps,
        }

    def _build_update_data(
        self,
        updates: dict[str, ParameterUpdate],
        policy_changes: PolicyChanges,
        named_parameters: dict[str, Any],
    ) -> dict[str, Any]:
        scores, T = policy_changes.scores, len(self.episode.t)
        element_names = [
            name + format_index(index)
            for name, p in named_parameters.items()
            for index in np.ndindex(p.shape)
        ]
        theta = flatten(p.data for p in named_parameters.values())
        # A long episode and a large network have too many terms, so keep the largest |Δθ|.
        magnitudes = np.abs(updates["baseline"].delta_theta)
        indices = np.sort(np.argsort(-magnitudes, kind="stable")[: MAX_TERMS // T]).tolist()
        # If the arrays are small enough to show in full, a click on a cell selects its parameter.
        show_arrays = len(indices) == len(element_names) <= 200

        def build_estimator_data(name: str, update: ParameterUpdate) -> dict[str, Any]:
            w, alpha, delta_theta = update.weights, update.lr, update.delta_theta
            formula, substituted_formulas = _format_weight_formula(name, self.episode, self._config)
            delta_arrays = self.changes[name] if show_arrays else {}
            return {
                "name": name,
                "description": ESTIMATOR_DESCRIPTIONS[name],
                "formula": formula,
                "substitutedFormulas": substituted_formulas,
                "lr": format_number(alpha),
                "weights": list(map(format_number, w)),
                "fullChanges": policy_changes.compute_full_changes(update),
                "termChanges": [
                    policy_changes.compute_term_change(t, alpha * w[t]) for t in range(T)
                ],
                "sliderOptions": [policy_changes.build_slider_options(t, update) for t in range(T)],
                "deltaTheta": [format_number(delta_theta[i]) for i in indices],
                "thetaAfter": [format_number(theta[i] + delta_theta[i]) for i in indices],
                "terms": [list(map(format_number, alpha * w * scores[:, i])) for i in indices],
                "deltaArrays": [(key, serialize_array(x)) for key, x in delta_arrays.items()],
            }

        return {
            "estimators": [build_estimator_data(name, update) for name, update in updates.items()],
            "outputsBefore": [list(map(format_number, x)) for x in policy_changes.outputs_before],
            "tickChanges": policy_changes.compute_tick_changes(),
            "parameterCount": f"{len(element_names):,}",
            "initialStep": int(np.abs(updates["baseline"].weights).argmax()),
            "initialParameter": int(magnitudes[indices].argmax()),
            "parameters": [
                {
                    "name": element_names[i],
                    "value": format_number(theta[i]),
                    "scores": list(map(format_number, scores[:, i])),
                }
                for i in indices
            ],
        }


def _format_weight_formula(
    estimator_name: str, episode: Batch, config: ReturnConfig
) -> tuple[str, list[str]]:
    """Return the formula for w_t, and that formula with the values of each step substituted."""
    gamma, t, G = config.gamma, episode.t, W.reward_to_go(episode, config.gamma)
    symbol_values: dict[str, Array] = {
        "G_0": np.full(len(t), G[0]),
        "G_t": G,
        "γ^{T−t} v̂(S_T)": gamma ** (len(t) - t) * episode.next_values[-1],
        "R_{t+1}": episode.rewards,
        "v̂(S_{t+1})": episode.next_values,
        "v̂(S_t)": episode.values,
        "γ^t": gamma**t,
        "γ": np.full(len(t), gamma),
    }
    bootstrap_term = " + γ^{T−t} v̂(S_T)" if config.bootstrap else ""
    formula = {
        "total return": "G_0",
        "reward-to-go": "G_t",
        "baseline": f"G_t{bootstrap_term} − v̂(S_t)",
        "TD error": "R_{t+1} + γ × v̂(S_{t+1}) − v̂(S_t)",
    }[estimator_name]
    if config.gamma_t and estimator_name != "total return":
        formula = f"γ^t × ({formula})" if " " in formula else f"γ^t × {formula}"
    symbol_pattern = re.compile("|".join(map(re.escape, symbol_values)))

    def substitute_values(step: int) -> str:
        return symbol_pattern.sub(
            lambda match: parenthesize_negative(format_number(symbol_values[match[0]][step])),
            formula,
        )

    return formula, list(map(substitute_values, t))
