"""Aggregate the metrics of a trainer's updates into the rows of a history."""

import math
from array import array
from collections import defaultdict

import numpy as np

from ..autodiff.operators import detach
from ..envs.env_config import CONTINUING_TASK_STEP_LIMIT
from ..envs.envs import Envs
from ..rl.batch import Update
from .history import BUILTIN_COLUMNS, INTEGER_COLUMNS, History, validate_custom_columns
from .settings import Settings

MAX_ROW_COUNT = 20_000  # approximate: a longer run logs less often, so its memory is bounded
MIN_LOG_INTERVAL = 200  # steps between rows


class MetricsLogger:
    """`log_update` buffers each update, and `flush_row` aggregates the buffer into one row."""

    def __init__(self, settings: Settings, envs: Envs) -> None:
        self.settings, self.envs = settings, envs
        # An array takes a fifth of the memory that a list would.
        self.columns = {name: array("d") for name in BUILTIN_COLUMNS}
        self.episode_count = 0
        self._last_row_steps, self._last_row_env_totals = 0, (envs.steps, envs.total_reward)
        self._updates: list[Update] = []
        self._returns: list[float] = []
        self._custom_metrics: dict[str, list[float]] = defaultdict(list)

    def log_update(self, update: Update) -> bool:
        """Buffer an update, and return whether a row is due."""
        self._updates.append(update)
        self._returns += update.returns
        self.episode_count += len(update.returns)
        for name, value in (update.numbers or {}).items():
            self._log_custom_metric(name, value)

        interval = self.settings.budget // MAX_ROW_COUNT
        elapsed_steps = update.steps - self._last_row_steps
        if self.settings.episodes:
            return elapsed_steps > 0 and len(self._returns) >= max(1, interval)
        interval = max(MIN_LOG_INTERVAL, interval)
        # A row is delayed by up to 25 intervals until an episode ends, so that it has a return.
        return elapsed_steps >= interval and (
            bool(self._returns) or elapsed_steps >= 25 * interval or self._is_continuing_task()
        )

    def _is_continuing_task(self) -> bool:
        max_episode_steps = self.settings.max_episode_steps or 0
        return max_episode_steps >= CONTINUING_TASK_STEP_LIMIT and all(
            length == max_episode_steps for length in self.envs.recent_episode_lengths
        )

    def _log_custom_metric(self, name: str, value: float) -> None:
        if name in BUILTIN_COLUMNS:
            raise ValueError(f"the history has a built-in column {name!r}: choose another name")
        try:
            scalar = float(detach(value).item())
        except (TypeError, ValueError):
            raise ValueError(f"the metric {name!r} must be a scalar, but is {value!r}") from None
        if name not in self.columns:
            validate_custom_columns([*self.columns, name])
            self.columns[name] = array("d", [math.nan] * len(self.columns["steps"]))
        self._custom_metrics[name].append(scalar)

    def flush_row(self, eval_return: float = math.nan) -> None:
        updates, returns, envs = self._updates, self._returns, self.envs
        # A trainer may yield several updates for one batch, but each row's steps must be unique.
        if not updates or (self.columns["steps"] and updates[-1].steps == self._last_row_steps):
            return
        last_steps, last_reward = self._last_row_env_totals
        row = {name: _compute_mean(values) for name, values in self._custom_metrics.items()}
        row["return"], row["eval_return"] = _compute_mean(returns), eval_return
        row["entropy"] = _compute_mean([update.entropy for update in updates])
        row["gradient_norm"] = _compute_mean([update.gradient_norm for update in updates])
        if envs.steps > last_steps:
            row["reward_per_step"] = (envs.total_reward - last_reward) / (envs.steps - last_steps)
        targets = np.concatenate([update.targets for update in updates])
        errors = targets - np.concatenate([update.values for update in updates])
        if len(errors):
            row["critic_loss"], variance = np.mean(errors**2), targets.var()
            row["explained_variance"] = 1 - errors.var() / variance if variance else math.nan

        # Seven significant digits survive a round trip through a spreadsheet.
        row = {name: float(f"{value:.7g}") for name, value in row.items()}
        row["steps"], row["episodes"] = updates[-1].steps, self.episode_count
        self._last_row_steps = updates[-1].steps
        self._last_row_env_totals = envs.steps, envs.total_reward
        self._updates, self._returns, self._custom_metrics = [], [], defaultdict(list)
        for name, column in self.columns.items():
            column.append(row.get(name, math.nan))

    def get_history(self) -> History:
        row_count = min(map(len, self.columns.values()))  # Ctrl-C may have interrupted flush_row
        return {
            name: np.array(column[:row_count], int if name in INTEGER_COLUMNS else float)
            for name, column in self.columns.items()
        }


def _compute_mean(values: list[float]) -> float:
    return sum(values) / len(values) if values else math.nan
