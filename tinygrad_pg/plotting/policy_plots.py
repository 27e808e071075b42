"""Plots of a run's π and v̂ over the state space, in the environment's units."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..autodiff.core import Array
from ..autodiff.grad_mode import no_grad
from ..autodiff.operators import detach
from ..envs.builtin_envs import Dimension
from ..envs.coordinates import Coordinates
from ..experiments.explain_run import collect_episode
from ..experiments.run import Run, load
from ..experiments.storage import get_env_name
from ..nn.distributions import Categorical, Gaussian
from ..optional import import_optional
from ..rl.gradients import predict_values
from .figures import create_figure, save_figure

GRID_SIZE = 101  # points along each dimension
MAX_TRAJECTORY_STEPS = 100  # a longer trajectory would hide the heat map under it
MAX_PANELS = 12
MAX_TABLE_STATES = 64


class Panel(NamedTuple):
    """One value for each state, with its colormap and color limits."""

    title: str
    values: Array
    colormap: str = "viridis"
    limits: tuple[float, float] | None = None


def plot_policy(
    run: Run | str | Path,
    path: str | Path | None = None,
    coordinates: Sequence[int | str] | None = None,
    seed: int = 0,
) -> Any:
    """Plot π (or μ and σ) and v̂ under one episode's trajectory, and return the Matplotlib figure.

    `coordinates` selects one or two dimensions of the state, by index or by name. Every other
    is fixed at its median in the episode. A Discrete observation space is plotted as a table.
    """
    run = run if isinstance(run, Run) else load(run)
    state_space = Coordinates(run.config.env_config)
    indices = _resolve_dimension_indices(state_space, coordinates)
    episode = collect_episode(run, seed)
    trajectory = state_space.convert_to_points(
        np.vstack([episode.states, episode.next_states[-1:]])
    )

    if len(state_space.dimensions) == 1 and state_space.dimensions[0].is_discrete:
        figure, caption = _plot_table(run, state_space, trajectory[:-1, 0])
    else:
        figure, caption = _plot_panels(run, state_space, indices, trajectory)
    title = f"{get_env_name(run.config.config_dict)}: {run.settings.algo}, seed {run.settings.seed}"
    figure.suptitle(f"{title}, after {run.steps:,} steps", parse_math=False)
    caption = textwrap.fill(caption, int(13 * figure.get_figwidth()))
    figure.supxlabel(caption, fontsize="small", style="italic", parse_math=False)
    if path is not None:
        save_figure(figure, path)
    return figure


def _resolve_dimension_indices(
    state_space: Coordinates, requested: Sequence[int | str] | None
) -> list[int]:
    names = [dimension.name for dimension in state_space.dimensions]
    if requested is None:
        requested = ["angle", "angular speed"] if state_space.builtin_name else names[:2]
    index_by_key = {str(i): i for i in range(len(names))}
    index_by_key |= {name: i for i, name in enumerate(names)}
    index_by_key |= {name.replace(" ", "-"): i for i, name in enumerate(names)}  # for the shell
    keys = [requested] if isinstance(requested, str) else requested
    indices = [index_by_key.get(str(key), -1) for key in keys]
    if -1 in indices or not 1 <= len(set(indices)) == len(indices) <= 2:
        choices = textwrap.shorten(", ".join(f"{i} ({name})" for i, name in enumerate(names)), 300)
        raise ValueError(
            f"coordinates must be one or two distinct items from {choices}, but is {requested}"
        )
    return indices


def _compute_panels(run: Run, state_space: Coordinates, points: Array) -> list[Panel]:
    observations, spaces = state_space.convert_to_observations(points), run.agent.spaces
    with no_grad():
        pi = run.agent.policy(observations)
    if isinstance(pi, Categorical):
        probabilities = zip(state_space.action_names, detach(pi.probs()).T, strict=True)
        panels = [Panel(f"π({name})", p, "Blues", (0, 1)) for name, p in probabilities]
    elif isinstance(pi, Gaussian):
        mean, std = np.broadcast_arrays(detach(pi.mean), detach(pi.std))
        panels = []
        for i, name in enumerate(state_space.action_names):
            bounds = (spaces.low[i], spaces.high[i]) if spaces.is_bounded else None
            panels.append(Panel(f"μ of {name}", mean[:, i], "coolwarm", bounds))
            panels.append(Panel(f"σ of {name}", std[:, i], "Purples", (0, std[:, i].max())))
    else:  # a custom distribution
        modes = np.reshape(pi.mode(), (len(observations), -1)).T
        panels = [Panel(f"mode of action [{i}]", x, "coolwarm") for i, x in enumerate(modes)]
    if len(panels) > MAX_PANELS:
        raise ValueError(f"the policy needs {len(panels)} panels, but the limit is {MAX_PANELS}")
    if run.critic is not None:
        panels.append(Panel("v̂, the critic's value", predict_values(run.critic, observations)))
    return panels


def _plot_panels(
    run: Run, state_space: Coordinates, indices: list[int], trajectory: Array
) -> tuple[Any, str]:
    """Return a figure and its caption. Panels are heat maps in two dimensions, or curves in one."""
    dimensions, is_heat_map = state_space.dimensions, len(indices) == 2
    medians = np.percentile(trajectory, 50, axis=0, method="lower")  # values that occurred
    grid = [_compute_grid_axis(dimensions[i], trajectory[:, i]) for i in indices]
    points = np.tile(medians, (math.prod(map(len, grid)), 1))
    points[:, indices] = np.column_stack([mesh.ravel() for mesh in np.meshgrid(*grid)])
    panels = _compute_panels(run, state_space, points)
    if run.agent.spaces.is_discrete and len(state_space.action_names) == 2:  # π(0) = 1 − π(1)
        panels[:2] = [panels[1]._replace(colormap="coolwarm")]

    prefix = trajectory[: MAX_TRAJECTORY_STEPS + 1] if is_heat_map else trajectory
    line = prefix[:, indices]
    if state_space.builtin_name == "Pendulum":  # NaN breaks the line where θ wraps from π to −π
        line = np.insert(line, 1 + np.flatnonzero(abs(np.diff(prefix[:, 0])) > np.pi), np.nan, 0)

    column_count = min(len(panels), 2 if len(panels) == 4 else 3)
    row_count = math.ceil(len(panels) / column_count)
    figure = create_figure((max(4.2 * column_count, 6), 3.4 * row_count + 0.9))
    plot_panel = _plot_heat_map if is_heat_map else _plot_curve
    for panel_index, panel in enumerate(panels):
        axes = figure.add_subplot(row_count, column_count, panel_index + 1)
        plot_panel(axes, panel, grid, line)
        axes.set_title(panel.title, fontsize="medium")
        for axis, i in zip((axes.xaxis, axes.yaxis), indices, strict=False):
            name, unit = dimensions[i].name, dimensions[i].unit
            axis.set_label_text(f"{name} ({unit})" if unit else name, parse_math=False)
            axis.get_major_locator().set_params(integer=dimensions[i].is_discrete)

    caption = "The ticks at the bottom are the states of one episode."
    if is_heat_map:
        extent = f"the first {len(prefix) - 1} steps of " if len(prefix) < len(trajectory) else ""
        caption = f"The line is {extent}one episode, from the circle to the square."
    caption += " Far from it, the run may have had no data."
    fixed = [f"{d.name} = {medians[i]:.3g}" for i, d in enumerate(dimensions) if i not in indices]
    if fixed:
        caption += f" Held fixed: {textwrap.shorten(', '.join(fixed), 120, placeholder=' …')}."
    return figure, caption


def _compute_grid_axis(dimension: Dimension, visited: Array) -> Array:
    """Return points across the dimension's bounds, or `visited` plus a margin where unbounded."""
    if dimension.is_discrete:
        return np.unique(np.linspace(dimension.low, dimension.high, GRID_SIZE).round())
    margin = np.ptp(visited) / 2 or 1
    low = dimension.low if abs(dimension.low) < 1e30 else visited.min() - margin
    high = dimension.high if abs(dimension.high) < 1e30 else visited.max() + margin
    return np.linspace(min(low, visited.min()), max(high, visited.max()), GRID_SIZE)


def _plot_heat_map(axes: Any, panel: Panel, grid: list[Array], trajectory: Array) -> None:
    low, high = panel.limits or (None, None)
    values = panel.values.reshape(len(grid[1]), len(grid[0]))
    mesh = axes.pcolormesh(*grid, values, cmap=panel.colormap, vmin=low, vmax=high, rasterized=True)
    exceeds_limits = panel.limits and (values.min() < low or values.max() > high)
    axes.figure.colorbar(mesh, extend="both" if exceeds_limits else "neither")

    path_effects = import_optional("matplotlib.patheffects")
    outline = path_effects.withStroke(linewidth=2, foreground="white", alpha=0.7)
    axes.plot(*trajectory.T, "k", linewidth=0.7, path_effects=[outline])
    axes.plot(*trajectory[0], "ko", markerfacecolor="white", clip_on=False)
    axes.plot(*trajectory[-1], "ks", markeredgecolor="white", clip_on=False)


def _plot_curve(axes: Any, panel: Panel, grid: list[Array], trajectory: Array) -> None:
    axes.plot(grid[0], panel.values)
    rug_heights = [0.03] * len(trajectory)
    axes.plot(trajectory[:, 0], rug_heights, "k|", transform=axes.get_xaxis_transform())
    axes.grid(alpha=0.25)


def _plot_table(run: Run, state_space: Coordinates, visited: Array) -> tuple[Any, str]:
    """Return a figure and its caption. The table has a row per state, and a column per panel."""
    (dimension,) = state_space.dimensions
    states = np.arange(dimension.low, dimension.high + 1)
    caption = "The last column counts how often one episode acted in each state."
    if len(states) > MAX_TABLE_STATES:
        caption += f" Of the {len(states):,} states, only the first that it visited are shown."
        states = np.sort(list(dict.fromkeys(visited))[:MAX_TABLE_STATES])
    visit_counts = (states[:, None] == visited).sum(axis=1)
    panels = _compute_panels(run, state_space, states[:, None])
    panels.append(Panel("visits", visit_counts, "Greys"))

    figure = create_figure((max(1.05 * len(panels) + 1, 6), 0.22 * len(states) + 1.7))
    axes, matplotlib = figure.subplots(), import_optional("matplotlib")
    for column, panel in enumerate(panels):
        normalized_values = matplotlib.colors.Normalize(*panel.limits or ())(panel.values)
        colors = matplotlib.colormaps[panel.colormap](normalized_values)
        axes.barh(range(len(states)), 1, 1, left=column - 0.5, color=colors, edgecolor="white")
        for row, (value, color) in enumerate(zip(panel.values, colors, strict=True)):
            text = f"{value:.2f}" if panel.title.startswith("π") else f"{value:.4g}"
            luminance = color[:3] @ [0.3, 0.6, 0.1]
            style = {"color": "white" if luminance < 0.5 else "black", "fontsize": "small"}
            axes.text(column, row, text, ha="center", va="center", **style)
    headers = [panel.title.split(",")[0] for panel in panels]
    axes.set_xticks(range(len(panels)), headers, fontsize="small")
    axes.set_yticks(range(len(states)), [f"{state:.0f}" for state in states], fontsize="small")
    axes.set(ylabel="state", xlim=(-0.5, len(panels) - 0.5), ylim=(len(states) - 0.5, -0.5))
    axes.xaxis.tick_top()
    return figure, caption
