"""Resolve and validate a run's config, which specifies exactly what the run will do."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ..autodiff.core import Array
from ..envs.env_config import DEFAULT_MAX_EPISODE_STEPS, EnvConfig, EnvSource
from ..envs.episode_length import get_training_step_limit, may_never_terminate
from ..envs.registry import is_registered
from .defaults import get_defaults
from .fingerprint import compute_fingerprint
from .settings import SETTING_FIELDS, CustomComponents, Settings
from .storage import FORMAT_VERSION, read_settings
from .validation import validate_setting

# The settings that select a preset, which is a row of each table in defaults.py.
PRESET_KEYS = ("algo", "textbook", "form", "table", "bumps", "hidden", "optimizer")
BUDGET_SETTINGS = ("steps", "episodes", "max_steps")
SettingsDict = dict[str, Any]


@dataclass(frozen=True)
class RunConfig:
    """`config_dict` is settings.json. `env` and `custom` are code, which that file cannot hold."""

    config_dict: SettingsDict
    env: EnvSource
    custom: CustomComponents
    initial_state: dict[str, Array] | None = None  # the state dict that a warm start loads

    @cached_property
    def settings(self) -> Settings:
        return Settings.from_dict(self.config_dict)

    @cached_property
    def env_config(self) -> EnvConfig:
        return _create_env_config(self.env, self.config_dict)

    @property
    def pretrained_steps(self) -> int:
        """The total training steps of the runs that this one is warm-started from."""
        start_record = self.config_dict["start_from"]
        return int(start_record["steps"]) if start_record else 0

    def replace_seed(self, seed: int) -> "RunConfig":
        config_dict = self.config_dict | {"seed": validate_setting("seed", seed)}
        return replace(self, config_dict=config_dict)


def create_config(
    env: EnvSource | None, kwargs: Mapping[str, Any], config: str | Path | None = None
) -> RunConfig:
    """Merge the defaults, the `config` file or run directory, and `kwargs`. Later sources win."""
    custom, overrides = split_kwargs(kwargs)
    if config is None:
        if env is None:
            raise ValueError("env is missing: name an environment, or a saved run as config")
        return _resolve_defaults(env, custom, overrides, {})
    config_dict = read_settings(Path(config))
    if start_record := config_dict["start_from"]:
        raise ValueError(
            f"config {config} was warm-started from {start_record['folder'] or 'another run'}: "
            "to repeat it, pass that run as start_from too"
        )
    return apply_overrides(config_dict, env, custom, overrides, pinned={})


def apply_overrides(
    config_dict: SettingsDict,
    env: EnvSource | None,
    custom: CustomComponents,
    overrides: SettingsDict,
    pinned: SettingsDict,
) -> RunConfig:
    """Apply `overrides` to saved settings. A change of preset keeps those in `pinned`."""
    saved = restore_config(config_dict, env, custom, required=CustomComponents._fields)
    inherited = _get_inherited_settings(saved, overrides) | pinned
    return _resolve_defaults(saved.env, custom, overrides, inherited)


def split_kwargs(kwargs: Mapping[str, Any]) -> tuple[CustomComponents, SettingsDict]:
    """Split keyword arguments into custom components and validated settings."""
    components = {k: v for k, v in kwargs.items() if k in CustomComponents._fields and callable(v)}
    overrides = {k: validate_setting(k, v) for k, v in kwargs.items() if not components.get(k)}
    return CustomComponents(**components), overrides


def restore_config(
    config_dict: SettingsDict,
    env: EnvSource | None,
    custom: CustomComponents,
    required: tuple[str, ...] = ("policy", "critic"),
) -> RunConfig:
    """Combine saved settings with the code that the caller passes. No saved name is imported."""
    components = custom._asdict() | {"env": env}
    for name in ("env", *required):
        if name in config_dict["own"] and components[name] is None:
            raise ValueError(
                f"this run used a custom {name}, {config_dict['own'][name]}: pass it as {name}=, "
                "in Python"
            )
    if env is None and not is_registered(config_dict["env"]):
        raise ValueError(
            f"the saved env {config_dict['env']!r} is not registered, and a saved run imports no "
            "code: pass env, as module:Id if a module that you trust registers it"
        )
    return RunConfig(config_dict, env or config_dict["env"], custom)


def _resolve_defaults(
    env: EnvSource, custom: CustomComponents, overrides: SettingsDict, inherited: SettingsDict
) -> RunConfig:
    """Fill in the missing settings from the defaults, and keep those that have an effect."""
    merged = inherited | overrides
    env_config = _create_env_config(env, merged)
    spaces, step_limit = env_config.get_spaces(), env_config.max_episode_steps
    defaults = get_defaults(env_config.id, spaces, custom, merged) | {
        "solved_at": validate_setting("solved_at", env_config.reward_threshold)
    }
    merged["max_episode_steps"] = get_training_step_limit(env_config)
    if step_limit and step_limit > DEFAULT_MAX_EPISODE_STEPS and may_never_terminate(env_config):
        # Evaluating a hundred episodes of this length would take far longer than training.
        episode_count = Settings.eval_episodes * DEFAULT_MAX_EPISODE_STEPS // step_limit
        defaults["eval_episodes"] = max(2, episode_count)
    active_settings = Settings(**defaults | merged).get_active_settings(spaces, custom, overrides)

    components = {name: obj for name, obj in custom._asdict().items() if obj}
    named = components if env_config.id else components | {"env": env}
    hashed = components | {"env": env_config.get_code_objects()}
    metadata = {
        "format": FORMAT_VERSION,
        "env": env_config.id,
        "own": {name: get_display_name(obj) for name, obj in named.items()},
        "fingerprints": {name: compute_fingerprint(obj) for name, obj in hashed.items()},
        "start_from": None,
    }
    return RunConfig(metadata | active_settings, env_config.id_or_factory, custom)


def _get_inherited_settings(saved: RunConfig, overrides: SettingsDict) -> SettingsDict:
    """Return the saved settings that remain valid once `overrides` are applied."""
    values = _select_keys(SETTING_FIELDS, saved.config_dict)
    custom = CustomComponents(
        **{k: x for k, x in saved.custom._asdict().items() if k in saved.config_dict["own"]}
    )
    resolved = _resolve_defaults(saved.env, custom, {}, values).config_dict
    if not _has_env_changed(saved.config_dict, resolved):
        _resolve_defaults(saved.env, custom, values, {})  # the file must be valid by itself
    changed_keys = {k for k in PRESET_KEYS if k in overrides and overrides[k] != resolved.get(k)}
    if changed_keys:
        # One preset's learning rates do not suit another, so keep only the non-default values.
        preset_keys = _select_keys(PRESET_KEYS, values)
        primary_keys = _select_keys(("algo", "textbook"), values)
        # A preset depends on `primary_keys`, and then on the other preset keys.
        defaults = _resolve_defaults(saved.env, custom, {}, preset_keys).config_dict
        primary_defaults = _resolve_defaults(saved.env, custom, {}, primary_keys).config_dict
        defaults |= {name: primary_defaults.get(name) for name in PRESET_KEYS}
        values = {k: v for k, v in values.items() if v != defaults.get(k)} | primary_keys
        if values.get("optimizer") == "adam" and changed_keys & {"algo", "form"}:
            # Adam's rates may be the defaults of an earlier release, which suit only that algo.
            values = {k: v for k, v in values.items() if k not in ("lr", "critic_lr")}
    if _has_env_changed(saved.config_dict, resolved | overrides):
        values.pop("solved_at", None)  # a reward threshold is specific to its env
    if "batch_episodes" in overrides:
        values.pop("batch_steps", None)
    if any(overrides.get(name) for name in BUDGET_SETTINGS):
        values = {k: v for k, v in values.items() if k not in BUDGET_SETTINGS}
    return values


def _has_env_changed(saved: SettingsDict, current: SettingsDict) -> bool:
    if saved["env"] is None and "env" not in saved["own"]:  # a settings file for any env
        return False
    if any(saved.get(name) != current[name] for name in ("env", "env_kwargs", "max_episode_steps")):
        return True
    # Two functions may share a name, so names are compared only if no fingerprint was saved.
    key = "fingerprints" if "env" in saved["fingerprints"] else "own"
    return saved["env"] is None and saved[key]["env"] != current[key]["env"]


def _create_env_config(env: EnvSource, values: SettingsDict) -> EnvConfig:
    return EnvConfig.from_env(env, values.get("env_kwargs"), values.get("max_episode_steps"))


def _select_keys(names: Container[str], values: SettingsDict) -> SettingsDict:
    return {name: value for name, value in values.items() if name in names}


def get_display_name(obj: Any) -> str:
    """Return the name of a function or class, with the arguments that `partial` has bound."""
    if isinstance(obj, partial):
        bound = [("", v) for v in obj.args] + [(f"{k}=", v) for k, v in obj.keywords.items()]
        arguments = (k + (str(v) if np.isscalar(v) else get_display_name(v)) for k, v in bound)
        return f"{get_display_name(obj.func)}({', '.join(arguments)})"
    return str(getattr(obj, "__name__", type(obj).__name__))
