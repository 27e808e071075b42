"""A run: its config, its history, and the trained agent."""

from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..envs.agent import Agent
from ..envs.env_config import DEFAULT_MAX_EPISODE_STEPS, Env, EnvSource
from ..envs.normalized_modules import NormalizedCritic
from ..rl.evaluation import Score, evaluate
from . import migrations, storage
from .build import build_setup
from .config import RunConfig, restore_config
from .history import History, create_history, validate_history
from .model_state import ModelState
from .settings import CustomComponents, Settings


@dataclass(repr=False)
class Run:
    """The result of `train` or `load`.

    `status` is "solved", "not solved", "finished" (there was no reward threshold), "interrupted",
    "failed: <reason>", or "unfinished" (it is still training, or was killed).
    """

    config: RunConfig
    model_state: ModelState
    history: History = field(default_factory=lambda: create_history([]))
    status: str = "unfinished"
    steps: int = 0
    seconds: float = 0.0
    score: Score | None = None  # the final evaluation, with sampled actions
    directory: Path | None = None

    @cached_property
    def agent(self) -> Agent:
        """The policy as it was evaluated. `agent.policy` takes raw observations, (N, d)."""
        return Agent(self.model_state.policy, self.model_state.spaces, self.model_state.scaler)

    @cached_property
    def critic(self) -> NormalizedCritic | None:
        """v̂, from raw observations, (N, d), to the units of the env's rewards."""
        model = self.model_state
        return model.critic and NormalizedCritic(
            model.critic, model.scaler, model.reward_normalizer
        )

    @property
    def settings(self) -> Settings:
        return self.config.settings

    @property
    def solved(self) -> bool:
        return self.status == "solved"

    def make_env(self, **kwargs: Any) -> Env:
        """Return a new instance of this run's env. `kwargs` are added to its `env_kwargs`."""
        return self.config.env_config.make(**kwargs)

    def evaluate(self, episodes: int = 100, **kwargs: Any) -> Score:
        """Call `tg.evaluate` with this run's agent, env and time limit."""
        return evaluate(self.agent, self.config.env_config, episodes, **kwargs)

    def save(self, directory: str | Path) -> None:
        """Write the run into a new or empty directory."""
        run_data = self.get_run_data()
        storage.create_run_directory(Path(directory), run_data.config_dict)
        storage.write_run(Path(directory), run_data)

    def get_run_data(self, state_dict: dict[str, Array] | None = None) -> storage.RunData:
        """Return the run as serializable data. `state_dict` defaults to the current one."""
        result = {"status": self.status, "steps": self.steps, "seconds": round(self.seconds, 3)}
        score = self.score or Score(np.zeros(0), greedy=False)
        result |= {"returns": score.returns.tolist(), "cut_off": score.cut_off}
        state_dict = state_dict or self.model_state.state_dict()
        history = validate_history(self.history)
        return storage.RunData(self.config.config_dict, history, state_dict, result)

    def __repr__(self) -> str:
        settings, config_dict = self.settings, self.config.config_dict
        env_name, status = storage.get_env_name(config_dict), self.status
        if status in ("solved", "not solved"):
            status += f" (reward threshold {settings.solved_at:g})"
        lines = [
            f"{env_name}, {settings.algo}, seed {settings.seed}: {status}",
            f"deviations from the textbook: {self._format_deviations()}",
            *([self._format_textbook_choices()] if settings.textbook else []),
            *([self._format_warm_start()] if config_dict["start_from"] else []),
            *([f"saved in {self.directory}"] if self.directory else []),
            f"score {self.score or 'not measured'}, {self.steps:,} steps, {self.seconds:.1f} s",
        ]
        return "\n".join(lines)

    def _format_deviations(self) -> str:
        custom = [name for name in ("trainer", "weights") if name in self.config.config_dict["own"]]
        # A custom function may apply γᵗ itself, so gamma_t=False is then not reported.
        settings = replace(self.settings, gamma_t=self.settings.gamma_t or bool(custom))
        deviations = [f"custom {name}" for name in custom] + settings.get_textbook_deviations()
        text = ", ".join(deviations) or "none"
        if "weights" in custom:  # they replace the return that would have been bootstrapped
            text = text.replace("on truncation", "on truncation for the critic")
        return text

    def _format_warm_start(self) -> str:
        source = self.config.config_dict["start_from"]["folder"] or "an unsaved run"
        steps = self.config.pretrained_steps
        return f"warm-started from {source}, which had trained for {steps:,} steps"

    def _format_textbook_choices(self) -> str:
        """Describe what the book leaves open. Overriding one setting can change all of it."""
        settings, config_dict = self.settings, self.config.config_dict
        policy = "tabular" if settings.table else "RBF features" if settings.bumps else "network"
        names = [name for name in ("gamma", "lr", "critic_lr") if name in config_dict]
        hyperparameters = ", ".join(f"{name} {config_dict[name]:g}" for name in names)
        return f"policy: {'custom' if self.config.custom.policy else policy}; {hyperparameters}"


def load(directory: str | Path, env: EnvSource | None = None, **custom: Any) -> Run:
    """Load a saved run. If it used a custom env, policy or critic, pass that again."""
    run_data = storage.read_run(Path(directory))
    return restore_saved_run(Path(directory), run_data, env, CustomComponents(**custom))


def restore_saved_run(
    run_directory: Path, run_data: storage.RunData, env: EnvSource | None, custom: CustomComponents
) -> Run:
    """Return the run whose `run_data` was read from `run_directory`."""
    run = restore_run(run_data, restore_config(run_data.config_dict, env, custom))
    run.directory = run_directory
    return run


def create_untrained_run(run_config: RunConfig) -> Run:
    """Return a run whose networks have their initial parameters."""
    setup = build_setup(run_config, num_envs=1)
    with closing(setup.envs):
        return Run(run_config, ModelState(setup, run_config.custom))


def restore_run(run_data: storage.RunData, run_config: RunConfig) -> Run:
    """Build the networks, load the saved state dict, and verify that they reproduce its outputs."""
    config_dict, history, state_dict, result = run_data
    is_format_1 = config_dict["format"] == 1
    run_config = replace(run_config, config_dict=config_dict)
    run = create_untrained_run(migrations.migrate_config(run_config) if is_format_1 else run_config)
    if is_format_1:
        state_dict = migrations.migrate_state_dict(state_dict, run.model_state)
    run.model_state.load_state_dict(state_dict)
    run.model_state.verify_outputs(state_dict)
    run.history = history
    run.status, run.steps, run.seconds = result["status"], result["steps"], result["seconds"]
    if result["returns"]:
        max_episode_steps = run.config.env_config.max_episode_steps or DEFAULT_MAX_EPISODE_STEPS
        run.score = Score(np.array(result["returns"]), False, result["cut_off"], max_episode_steps)
    return run
