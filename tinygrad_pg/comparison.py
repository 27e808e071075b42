"""`compare`: train several variants on several seeds each, in parallel."""

import itertools
import re
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from .envs.env_config import EnvSource
from .experiments import storage
from .experiments.cloudpickle_wrapper import CloudpickleWrapper
from .experiments.config import RunConfig, get_display_name
from .experiments.history import validate_custom_columns
from .experiments.run import Run, create_untrained_run, restore_run
from .experiments.settings import Settings
from .experiments.terminal import create_progress_bar
from .experiments.train import TrainingError, execute_run
from .experiments.warm_start import resolve_config
from .optional import import_optional
from .plotting.learning_curves import plot
from .text import format_table

MAX_RUN_COUNT = 10_000
RunKey = tuple[str, int]  # a variant's label, and a seed


@dataclass(repr=False)
class Comparison:
    """The finished runs of each variant, in order of seed, and the error of each failed run."""

    runs: dict[str, list[Run]]
    failures: dict[RunKey, str] = field(default_factory=dict)
    reused: int = 0  # the number of runs that were loaded, not trained

    def plot(self, path: str | Path | None = None, **kwargs: Any) -> Any:
        return plot(self.runs, path, **kwargs)

    def __repr__(self) -> str:
        all_runs = [run for runs in self.runs.values() for run in runs]
        custom_columns = dict.fromkeys(
            name for run in all_runs for name in validate_custom_columns(run.history)
        )
        rows = [["variant", "median score", "quartiles", "solved", "steps", "seconds"]]
        rows[0] += [f"last {name}" for name in custom_columns]
        for label, runs in self.runs.items():
            run_count = len(runs) + sum(failed_label == label for failed_label, _ in self.failures)
            if not runs:
                rows.append([label, "failed", "", f"0/{run_count}", "", ""])
                rows[-1] += [""] * len(custom_columns)
                continue
            mean_returns = [run.score.mean for run in runs if run.score]
            low, median, high = np.percentile(mean_returns, [25, 50, 75])
            solved = f"{sum(run.solved for run in runs)}/{run_count}"
            solved = "n/a" if runs[0].settings.solved_at is None else solved
            steps, seconds = np.median([(run.steps, run.seconds) for run in runs], axis=0)
            cells = [f"{median:.4g}", f"{low:.4g} to {high:.4g}"]
            rows.append([label, *cells, solved, f"{steps:,.0f}", f"{seconds:.1f}"])
            rows[-1] += [_format_final_median(runs, name) for name in custom_columns]
        notes = [f"{label}, seed {seed}: {error}" for (label, seed), error in self.failures.items()]
        truncated_scores = [run.score for run in all_runs if run.score and run.score.cut_off]
        for limit in sorted({score.max_episode_steps for score in truncated_scores}):
            notes.append(f"the scores include episodes that were truncated at {limit:,} steps")
        if self.reused:
            notes.append(f"{self.reused} runs were already on disk, and were not trained again")
        return "\n".join([format_table(rows, "<>>>>>" + ">" * len(custom_columns)), *notes])


def _format_final_median(runs: list[Run], column_name: str) -> str:
    """Return the median over runs of a column's last value, or "" if no run has one."""
    columns = [np.asarray(run.history.get(column_name, []), float) for run in runs]
    last_values = [value for column in columns for value in column[~np.isnan(column)][-1:]]
    return f"{np.median(last_values):.4g}" if last_values else ""


def compare(
    env: EnvSource | None = None,
    vary: Mapping[str, Any] | None = None,
    seeds: int | Iterable[int] = 5,
    *,
    out: str | Path | None = None,
    workers: int = -1,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Train every variant on every seed. `settings` are shared, and `vary` takes two forms:

        {"gamma": [0.9, 0.99], "standardize": [True, False]}          a grid: every combination
        {"plain": {"algo": "reinforce"}, "GAE": {"weights": "gae"}}   named variants

    `seeds` is a count or a list. With `out`, each run is saved under that directory when it
    finishes, and runs that are already there are reused. `workers=-1` uses every core.
    """
    variants = _expand_variants(vary or {}, settings.get("algo", "default"))
    seeds = range(seeds) if isinstance(seeds, int | np.integer) else list(seeds)
    if not 0 < len(variants) * len(seeds) <= MAX_RUN_COUNT:
        raise ValueError(
            f"a comparison takes from 1 to {MAX_RUN_COUNT:,} runs, but vary and seeds give "
            f"{'more' if variants and seeds else 'none'}"
        )
    if any("seed" in overrides for overrides in (settings, *variants.values())):
        raise ValueError("compare does not take seed, which it sets for each run: pass seeds")
    # Every config is validated before any run starts, so an invalid setting wastes no training.
    configs = {label: resolve_config(env, settings | variants[label]) for label in variants}
    for run_config in configs.values():
        _check_unshared_parameters(run_config)
    jobs = {(label, seed): configs[label].replace_seed(seed) for label in configs for seed in seeds}
    if out is None:
        return _run_jobs(jobs, {}, workers, progress)
    run_directories, filelock = _prepare_directories(Path(out), jobs), import_optional("filelock")
    lock = filelock.FileLock(Path(out, ".lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise ValueError(
            f"another compare is using {out}: wait, or pass another directory as out"
        ) from None
    try:
        return _run_jobs(jobs, run_directories, workers, progress)
    finally:
        lock.release()


def _run_jobs(
    jobs: dict[RunKey, RunConfig], run_directories: dict[RunKey, Path], workers: int, progress: bool
) -> Comparison:
    finished = {
        key: _load_cached_run(path, jobs[key])
        for key, path in run_directories.items()
        if path.exists()
    }
    reused_count, failures, joblib = len(finished), {}, import_optional("joblib")
    wrappers = {label: CloudpickleWrapper(run_config) for (label, _), run_config in jobs.items()}
    calls = [joblib.delayed(_run_job)(key, wrappers[key[0]]) for key in jobs if key not in finished]
    parallel = joblib.Parallel(workers, return_as="generator_unordered", batch_size=1)
    # With the threading backend, one run's exit would otherwise lift this limit for the others.
    with threadpool_limits(1, "blas"):
        results = create_progress_bar(
            progress, iterable=parallel(calls), total=len(jobs), initial=reused_count, unit="run"
        )
        for key, run_data, failure in results:
            try:
                if not failure:
                    finished[key] = restore_run(run_data, jobs[key])
            except ValueError as error:
                failure = f"failed: {error}"
            if failure:
                failures[key] = failure
            if run_data and run_directories:
                _store_run(run_directories[key], run_data, failed=bool(failure))

    runs: dict[str, list[Run]] = {label: [] for label in wrappers}
    for key in jobs:
        if key in finished:
            runs[key[0]].append(finished[key])
    return Comparison(runs, {key: failures[key] for key in jobs if key in failures}, reused_count)


def _check_unshared_parameters(run_config: RunConfig) -> None:
    """Raise ValueError if runs would share a parameter, as they would only within one process."""
    if run_config.custom.policy or run_config.custom.critic:
        first, second = (
            create_untrained_run(run_config).model_state.named_parameters() for _ in range(2)
        )
        for name, parameter in first.items():
            if parameter is second.get(name):
                raise ValueError(
                    f"every run would train the same {name}: policy= and critic= must create new "
                    "parameters on each call, or copy them with copy.deepcopy"
                )


def _expand_variants(vary: Mapping[str, Any], default_label: str) -> dict[str, dict[str, Any]]:
    """Return each variant's overrides, by label."""
    if not vary:
        return {default_label: {}}
    if all(isinstance(overrides, Mapping) for overrides in vary.values()):
        return {label: dict(overrides) for label, overrides in vary.items()}
    for name, values in vary.items():
        if not isinstance(values, list | tuple | range | np.ndarray):
            raise ValueError(f"vary needs a list of values for {name}, but has {values!r}")
    variants = {}
    for values in itertools.islice(itertools.product(*vary.values()), MAX_RUN_COUNT + 1):
        overrides = dict(zip(vary, values, strict=True))
        label = " ".join(
            f"{k}={get_display_name(v) if callable(v) else v}" for k, v in overrides.items()
        )
        if label in variants:
            raise ValueError(f"two variants have the label {label!r}: pass named variants as vary")
        variants[label] = overrides
    return variants


def _prepare_directories(output_directory: Path, keys: Iterable[RunKey]) -> dict[RunKey, Path]:
    """Return the path of each run directory, and create its parent."""
    paths = {}
    for label, seed in keys:
        variant_name = re.sub(r"[^\w=+-]+", "_", label.replace(".", "p"))
        paths[label, seed] = output_directory / variant_name / f"seed-{seed}"
    if len({str(path).lower() for path in paths.values()}) < len(paths):
        raise ValueError("two variants' labels differ only in case or punctuation: rename one")
    for path in paths.values():  # so that an unwritable directory fails before any training
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    return paths


def _load_cached_run(run_directory: Path, run_config: RunConfig) -> Run:
    """Load a stored run. Raise ValueError unless its settings and code match `run_config`."""
    run_data = storage.read_run(run_directory)
    # A setting that was added after the run was saved had its default value.
    saved, requested = (vars(Settings()) | x.config_dict for x in (run_data, run_config))
    for name in requested:
        if name not in ("format", "fingerprints") and saved[name] != requested[name]:
            raise ValueError(
                f"{run_directory} has {name} {saved[name]}, not {requested[name]}: pass another "
                "directory as out"
            )
    for name, fingerprint in requested["fingerprints"].items():
        is_gymnasium_env = name == "env" and run_config.env_config.is_gymnasium_env
        if is_gymnasium_env and name not in saved["fingerprints"]:
            continue  # format 1 has no fingerprints, and this env needs none
        if saved["fingerprints"].get(name) != fingerprint:
            raise ValueError(
                f"{run_directory} may have been trained with another {name}: its fingerprint, "
                "which covers the code and the values that it reads, does not match. Reset any "
                "log or counter that the code modifies, or pass another directory as out"
            )
    return restore_run(run_data, run_config)


def _run_job(
    key: RunKey, wrapper: CloudpickleWrapper
) -> tuple[RunKey, storage.RunData | None, str]:
    """Train one run, and return its key, data and error. It may be remote, so it writes no file."""
    try:
        run = execute_run(wrapper.config.replace_seed(key[1]), None, progress=False)
    except TrainingError as error:
        return key, error.run.get_run_data(), error.run.status
    except Exception as error:
        return key, None, f"failed: {type(error).__name__}: {error}"
    if run.status == "interrupted":
        raise KeyboardInterrupt
    return key, run.get_run_data(), ""


def _store_run(run_directory: Path, run_data: storage.RunData, failed: bool) -> None:
    """Save a run. Only a complete, successful one gets its final name, so others are retried."""
    stem = run_directory.with_name(f"{run_directory.name}-{'failed' if failed else 'partial'}")
    staging_directory = storage.create_numbered_run_directory(stem, run_data.config_dict)
    storage.write_run(staging_directory, run_data)
    if not failed:
        staging_directory.rename(run_directory)
