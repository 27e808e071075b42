"""`train`: the loop around a trainer, with logging, early stopping and checkpoints."""

import math
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..autodiff.core import Array
from ..envs.env_config import EnvSource
from ..rl.evaluation import Score
from . import early_stopping, storage
from .build import Setup, build_setup, create_builtin_trainer
from .config import RunConfig
from .divergence import check_divergence, diagnose_divergence
from .metrics_logger import MetricsLogger
from .model_state import ModelState
from .run import Run
from .terminal import create_progress_bar, debounce_interrupts, print_to_stderr
from .trainable_parameters import check_trainable_parameters
from .warm_start import resolve_config

CHECKPOINT_INTERVAL_SECONDS = 2.0
SNAPSHOT_INTERVAL_STEPS = 200  # a run that fails or is interrupted rolls back to a snapshot


class TrainingError(RuntimeError):
    """Training stopped on an error. `run` has the history and the last good policy."""

    def __init__(self, run: Run) -> None:
        location = f"saved in {run.directory}" if run.directory else "in this error's .run"
        super().__init__(f"training {run.status}. The history and last good policy are {location}")
        self.run = run

    def __reduce__(self) -> tuple[Any, ...]:
        return TrainingError, (self.run,)  # so that a worker process can pickle it


def train(
    env: EnvSource | None = None,
    algo: str | None = None,
    *,
    out: str | Path | None = None,
    config: str | Path | None = None,
    start_from: Run | str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Run:
    """Train until the env is solved or the step budget is spent, then evaluate.

    `env` is a Gymnasium id, or a function that returns a new env. `settings` are the fields of
    `Settings`, and `policy`, `critic`, `weights` and `trainer` take custom components. `config`
    loads a saved run's settings. `start_from` takes a run or its directory, and warm-starts from
    its env, settings, networks and normalizers. `out` is the directory for checkpoints.

    Ctrl-C returns the run so far, with status "interrupted". An error raises TrainingError.
    """
    kwargs = settings if algo is None else settings | {"algo": algo}
    run_config = resolve_config(env, kwargs | {"start_from": start_from}, config)
    run = execute_run(run_config, None if out is None else Path(out), progress)
    if progress:
        print_to_stderr(run)
    return run


def execute_run(
    run_config: RunConfig, output_directory: Path | None, progress: bool, add_suffix: bool = False
) -> Run:
    """Train from a config. With `add_suffix`, an `output_directory` in use gets a suffix."""
    setup = build_setup(run_config)
    # BLAS rounds differently with each number of threads. With one, a seed gives the same run
    # alone or among parallel workers, and matrices this small lose little speed.
    with closing(setup.envs), threadpool_limits(1, "blas"), debounce_interrupts():
        run = Run(run_config, ModelState(setup, run_config.custom), directory=output_directory)
        if run_config.initial_state:
            run.model_state.warm_start(run_config.initial_state, run_config.pretrained_steps)
        check_trainable_parameters(setup, run.model_state)
        if run.directory and add_suffix:
            run.directory = storage.create_numbered_run_directory(
                run.directory, run_config.config_dict
            )
        elif run.directory:
            storage.create_run_directory(run.directory, run_config.config_dict)
        loop = _TrainingLoop(run, setup)
        try:
            loop.train(progress)
        except KeyboardInterrupt:
            loop.restore_and_save("interrupted", loop.latest_state)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
            if isinstance(error, FloatingPointError):
                reason += diagnose_divergence(setup, loop.recent_returns)
            loop.restore_and_save(f"failed: {reason}", loop.last_good_state)
            raise TrainingError(run) from error
    return run


class _TrainingLoop:
    def __init__(self, run: Run, setup: Setup) -> None:
        self.run, self.setup, self.logger = run, setup, MetricsLogger(run.settings, setup.envs)
        # Evaluations have a separate generator of seeds, so they do not affect training.
        self.eval_rng = np.random.default_rng([run.settings.seed, 1])
        self.recent_returns: list[float] = []  # of training episodes
        self.is_near_threshold, self.next_stopping_check_step = False, 0
        # Two snapshots. Only the older is known to have acted and been updated without error.
        self.last_good_state = self.latest_state = self.take_snapshot()
        self.next_snapshot_step = 0
        self.start_time = self.last_save_time = time.perf_counter()

    def train(self, progress: bool) -> None:
        run, settings, logger = self.run, self.run.settings, self.logger
        budget, eval_interval = settings.budget, settings.eval_every
        next_eval_step = eval_interval or math.inf
        self.try_save_checkpoint()

        unit = "episode" if settings.episodes else "step"
        bar = create_progress_bar(progress, total=budget, unit=unit, unit_scale=True)
        # Every value that matters is checked for overflow, so NumPy's warnings are redundant.
        with bar, np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            for update in (run.config.custom.trainer or create_builtin_trainer)(self.setup):
                if update.returns:
                    self.record_returns(update.returns)
                    bar.set_postfix_str(f"return {np.mean(self.recent_returns):.4g}", refresh=False)
                is_row_due = logger.log_update(update)
                budget_used = logger.episode_count if settings.episodes else update.steps
                bar.update(min(budget_used, budget) - bar.n)

                if eval_interval and update.steps >= next_eval_step:
                    next_eval_step = (update.steps // eval_interval + 1) * eval_interval
                    logger.flush_row(self.evaluate_policy(settings.eval_episodes).mean)
                elif is_row_due:
                    logger.flush_row()
                if update.steps >= self.next_snapshot_step:
                    if settings.textbook:  # plain SGD on raw rewards diverges easily
                        check_divergence(self.setup, update, self.recent_returns)
                    snapshot = self.take_snapshot()
                    self.last_good_state, self.latest_state = self.latest_state, snapshot
                    self.next_snapshot_step = update.steps + SNAPSHOT_INTERVAL_STEPS

                if settings.stops_when_solved and settings.solved_at is not None:
                    run.score = self.check_early_stopping(settings.solved_at, update.steps)
                if run.score or budget_used >= budget:
                    break
                if settings.anneal:
                    self.anneal_learning_rates(1 - budget_used / budget)
                seconds_since_save = time.perf_counter() - self.last_save_time
                if run.directory and seconds_since_save > CHECKPOINT_INTERVAL_SECONDS:
                    self.try_save_checkpoint()

        logger.flush_row()
        self.latest_state = self.take_snapshot()  # in case Ctrl-C interrupts the evaluation
        run.score = run.score or self.evaluate_policy(settings.eval_episodes)
        self.last_good_state = self.take_snapshot()
        if settings.solved_at is None:
            run.status = "finished"
        else:
            run.status = "solved" if run.score.mean >= settings.solved_at else "not solved"
        self.save_with_retry()

    def record_returns(self, returns: list[float]) -> None:
        """Keep the last 10 episode returns, or all of this update's if there are more."""
        self.recent_returns = (self.recent_returns + returns)[-max(10, len(returns)) :]
        self.is_near_threshold = early_stopping.is_near_threshold(
            self.run.settings.solved_at, self.recent_returns
        )

    def evaluate_policy(self, episode_count: int, use_reference_env: bool = True) -> Score:
        seed = int(self.eval_rng.integers(2**63))
        return self.run.evaluate(episode_count, seed=seed, use_reference_env=use_reference_env)

    def check_early_stopping(self, reward_threshold: float, steps: int) -> Score | None:
        """Return the final evaluation if the run can stop, and otherwise None.

        One evaluation must exceed the threshold by a margin, and the final one must then reach it.
        """
        envs, episode_count = self.setup.envs, self.run.settings.eval_episodes
        if steps < self.next_stopping_check_step or not (
            self.is_near_threshold
            or early_stopping.has_longer_active_episodes(
                self.recent_returns, envs.recent_episode_lengths, envs.returns, envs.t
            )
        ):
            return None
        # A geometric schedule keeps these evaluations a small fraction of a long run.
        self.next_stopping_check_step = math.ceil(1.1 * steps)
        # 100 vectorized episodes take about as long as 25 sequential ones.
        round_size = 100 if self.run.config.env_config.get_vector_env_factory() else 25

        def sample_returns() -> Array:
            return self.evaluate_policy(round_size, use_reference_env=False).returns

        if not early_stopping.exceeds_threshold(reward_threshold, sample_returns, episode_count):
            return None
        score = self.evaluate_policy(episode_count)
        return score if score.mean >= reward_threshold else None

    def take_snapshot(self) -> dict[str, Array]:
        self.run.model_state.reference_states = np.array(self.setup.envs.recent_states)
        return self.run.model_state.state_dict()

    def anneal_learning_rates(self, remaining_fraction: float) -> None:
        self.setup.optimizer.lr = remaining_fraction * self.run.settings.lr
        if self.setup.critic_optimizer:
            self.setup.critic_optimizer.lr = remaining_fraction * self.run.settings.critic_lr
        # New observation statistics change the policy too, and a decaying learning rate could not
        # compensate for that.
        if self.setup.envs.scaler and remaining_fraction <= 0.5:
            self.setup.envs.scaler.frozen = True

    def restore_and_save(self, status: str, snapshot: dict[str, Array]) -> None:
        """Roll back to a snapshot, since an error or Ctrl-C may have interrupted an update."""
        self.run.status, self.run.score, self.last_good_state = status, None, snapshot
        self.run.model_state.load_state_dict(snapshot)
        with np.errstate(all="ignore"):
            self.logger.flush_row()
        try:
            self.save_with_retry()
        except OSError as error:  # the run is intact in memory, so the caller still gets it
            self.run.status += f", and could not be saved: {error}"
            self.run.directory = None

    def try_save_checkpoint(self) -> None:
        with suppress(OSError):  # a spreadsheet may have locked a file, and a later save may work
            self.save_checkpoint()

    def save_with_retry(self) -> None:
        """Retry an unwritable directory for a second, then fall back to a new sibling directory."""
        for _ in range(4):
            with suppress(OSError):
                return self.save_checkpoint()
            time.sleep(0.25)
        assert self.run.directory
        self.run.directory = storage.create_numbered_run_directory(
            self.run.directory, self.run.config.config_dict
        )
        self.save_checkpoint()

    def save_checkpoint(self) -> None:
        run, self.last_save_time = self.run, time.perf_counter()
        run.history = self.logger.get_history()
        run.steps = int(run.history["steps"].max(initial=0))
        run.seconds = self.last_save_time - self.start_time
        if run.directory:
            storage.write_run(run.directory, run.get_run_data(self.last_good_state))
