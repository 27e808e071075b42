"""Learning curves."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..experiments import storage
from ..experiments.history import INTEGER_COLUMNS
from ..experiments.run import Run
from ..experiments.settings import Settings
from ..experiments.validation import format_suggestion
from ..optional import import_optional
from .figures import create_figure, save_figure

RunSource = Run | str | Path  # a run, or its directory
Curve = tuple[Array, Array]  # x in steps or episodes, and y
MAX_CURVE_POINTS = 200


def plot(
    runs: RunSource | Mapping[str, RunSource | Sequence[RunSource]],
    path: str | Path | None = None,
    column: str | None = None,
    log_steps: bool = False,
    caption: str = "",
    against: str | None = None,
) -> Any:
    """Plot a column of the history, save it to `path` if given, and return the Matplotlib figure.

    `runs` is a run or a run directory, or a dict from labels to one or several of them. Several
    runs are plotted as their median and interquartile range. `caption` goes above the legend.

    `column` defaults to "return", or to "reward_per_step" if no episode ended. `against` is "steps"
    or "episodes", and defaults to the unit of the runs' budgets.

    Training returns lag behind the policy, so a single run's curve is extended to its final
    evaluation. Among several runs, one that can stop early stays at its final evaluation.
    """
    sources_by_label = runs if isinstance(runs, Mapping) else {"": runs}
    groups = {label: _read_runs(sources) for label, sources in sources_by_label.items()}
    all_runs = [run for group in groups.values() for run in group]
    column, against = _resolve_columns(all_runs, column, against)

    legend_column_count = 2 if max(map(len, groups), default=0) < 40 else 1
    legend_row_count = len(groups) / legend_column_count + len(caption.splitlines())
    figure = create_figure((8, 4.2 + 0.2 * legend_row_count))
    axes = figure.subplots()
    cycler = import_optional("matplotlib").cycler
    colors = list(import_optional("matplotlib.colors").TABLEAU_COLORS)
    axes.set_prop_cycle(cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=colors))

    lines, has_evaluation_marker = {}, False
    for label, group in groups.items():
        run_curves = [
            (run, curve)
            for run in group
            if (curve := _compute_curve(run, column, against, log_steps))
        ]
        if not run_curves:
            continue
        label = label or group[0].config_dict.get("algo", "run")
        if len(run_curves) > 1:
            curves = [
                _append_final_evaluation(run, against, *curve)
                if column == "return" and _can_stop_early(run)
                else curve
                for run, curve in run_curves
            ]
            lines[label] = _plot_quartiles(axes, curves)
            continue
        ((run, (x, y)),) = run_curves
        (lines[label],) = axes.plot(x, y, marker="." if len(x) < 3 else None)
        if column == "return" and run.result["returns"]:
            segment = _append_final_evaluation(run, against, x[-1:], y[-1:])
            style = {"color": lines[label].get_color(), "linewidth": 0.8, "markersize": 11}
            axes.plot(*segment, "--*", markevery=[1], **style)
            has_evaluation_marker = True
    if not lines:
        condition = " after an episode ended" if against == "episodes" else ""
        raise ValueError(f"nothing to plot: no history has a value in column {column!r}{condition}")

    if has_evaluation_marker:
        (lines["final evaluation"],) = axes.plot([], [], "*", color="0.4", markersize=11)
    thresholds = {run.config_dict.get("solved_at") for run in all_runs}
    threshold = thresholds.pop() if len(thresholds) == 1 else None
    if column in ("return", "eval_return") and threshold is not None:
        line = axes.axhline(threshold, color="0.4", linestyle=":")
        lines[f"reward threshold ({threshold:g})"] = line

    title = ", ".join(dict.fromkeys(storage.get_env_name(run.config_dict) for run in all_runs))
    if (seed_count := max(map(len, groups.values()))) > 1:
        title += f": median and quartiles of {seed_count} seeds"
    else:
        title += ": each curve is one seed"
    axes.set_title(title, parse_math=False)  # a $ in a user's text must not start mathtext
    _format_axes(axes, column, against, log_steps)
    _add_legend(figure, lines, legend_column_count, caption)
    if path is not None:
        save_figure(figure, path)
    return figure


def _read_runs(sources: RunSource | Sequence[RunSource]) -> list[storage.RunData]:
    """Read run directories without loading them, so that plotting needs no custom components."""
    sources = [sources] if isinstance(sources, RunSource) else sources
    return [x.get_run_data() if isinstance(x, Run) else storage.read_run(Path(x)) for x in sources]


def _resolve_columns(
    runs: list[storage.RunData], column: str | None, against: str | None
) -> tuple[str, str]:
    """Return the validated history columns for y and x, with their defaults applied."""
    names = {name for run in runs for name in run.history}
    if column is None:
        has_episodes = any(run.history["episodes"].any() for run in runs)
        column = "reward_per_step" if not has_episodes and "reward_per_step" in names else "return"
    if runs and column not in names:
        raise ValueError(f"the history has no column {column!r}{format_suggestion(column, names)}")
    if against is None:
        against = "episodes" if all(run.config_dict.get("episodes") for run in runs) else "steps"
    if against not in INTEGER_COLUMNS:
        raise ValueError(f"against must be 'steps' or 'episodes', but is {against!r}")
    return column, against


def _compute_curve(
    run: storage.RunData, column: str, against: str, log_steps: bool
) -> Curve | None:
    """Return a run's (x, y), averaged within at most MAX_CURVE_POINTS bins, or None if empty."""
    if column not in run.history:  # only other runs have it
        return None
    is_valid = np.isfinite(run.history[column]) & (run.history[against] > 0)
    if not is_valid.any():
        return None
    x, y = run.history[against][is_valid], run.history[column][is_valid]
    edges = (np.geomspace if log_steps else np.linspace)(x[0], x[-1], MAX_CURVE_POINTS)
    _, bins, counts = np.unique(edges.searchsorted(x), return_inverse=True, return_counts=True)
    return np.bincount(bins, x) / counts, np.bincount(bins, y) / counts


def _can_stop_early(run: storage.RunData) -> bool:
    return Settings.from_dict(run.config_dict).stops_when_solved


def _append_final_evaluation(run: storage.RunData, against: str, x: Array, returns: Array) -> Curve:
    """Return the curve, with the final evaluation's mean return appended if the run has one."""
    if not run.result["returns"]:
        return x, returns
    final_x = max(run.history[against][-1], x[-1] + 1)
    return np.append(x, final_x), np.append(returns, np.mean(run.result["returns"]))


def _plot_quartiles(axes: Any, curves: list[Curve]) -> Any:
    """Plot the median over a band for the interquartile range, and return the median's line."""
    x = np.unique(np.concatenate([x for x, _ in curves]))
    low, median, high = np.percentile([np.interp(x, *curve) for curve in curves], [25, 50, 75], 0)
    (line,) = axes.plot(x, median, marker="." if len(x) < 3 else None)
    axes.fill_between(x, low, high, color=line.get_color(), alpha=0.15, linewidth=0)
    return line


def _format_axes(axes: Any, column: str, against: str, log_steps: bool) -> None:
    ylabel = "training return" if column == "return" else column.replace("_", " ")
    xlabel = "environment steps" if against == "steps" else against
    axes.set(xlabel=xlabel, ylabel=ylabel, xscale="log" if log_steps else "linear")
    if not log_steps:
        axes.set_xlim(0, 1.03 * axes.dataLim.xmax)
    axes.xaxis.set_major_formatter(import_optional("matplotlib.ticker").EngFormatter(sep=""))
    axes.grid(alpha=0.25)


def _add_legend(figure: Any, lines: dict[str, Any], column_count: int, caption: str) -> None:
    labels = [f" {label}" for label in lines]  # Matplotlib hides a label that starts with "_"
    style = {"loc": "outside lower center", "frameon": False, "fontsize": "small"}
    legend = figure.legend(lines.values(), labels, ncols=column_count, **style)
    legend.set_title(caption, {"size": "small", "style": "italic"})
    for text in (*legend.get_texts(), legend.get_title()):
        text.set_parse_math(False)
