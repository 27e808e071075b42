"""Warm start: the config of a new run that is initialized from what an earlier run learned."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..envs.env_config import EnvSource
from ..envs.registry import is_registered
from . import storage
from .config import (
    RunConfig,
    SettingsDict,
    apply_overrides,
    create_config,
    get_display_name,
    split_kwargs,
)
from .run import Run, create_untrained_run, restore_saved_run
from .settings import MLP_SETTINGS, CustomComponents

# An update of Adam or SOAP has magnitude lr however good the policy is, and would first degrade it.
WARM_START_LR_DIVISOR = 3


def resolve_config(
    env: EnvSource | None, kwargs: Mapping[str, Any], config: str | Path | None = None
) -> RunConfig:
    """Return the config of a warm start if `kwargs` has `start_from`, or else `create_config`'s."""
    other_kwargs = {name: value for name, value in kwargs.items() if name != "start_from"}
    start_from = kwargs.get("start_from")
    if start_from is None:
        return create_config(env, other_kwargs, config)

    custom, overrides = split_kwargs(other_kwargs)
    source = (
        start_from if isinstance(start_from, Run) else _load_source_run(start_from, env, custom)
    )
    custom = source.config.custom._replace(**{k: obj for k, obj in custom._asdict().items() if obj})
    if config:
        config_dict = storage.read_settings(Path(config))
    else:
        config_dict = _drop_stale_env_settings(source.config.config_dict, env)
    if env is None and not (config and config_dict["env"]):
        env = source.config.env
    if source.settings.lr == 0 and not config:  # that run only evaluated, and this one should learn
        config_dict = {k: v for k, v in config_dict.items() if k != "lr"}
    elif source.config.pretrained_steps and source.settings.optimizer != "sgd" and not config:
        # Undo the last division, so that a chain of warm starts divides lr only once, and a
        # default lr is not mistaken for an override.
        lr = float(f"{source.settings.lr * WARM_START_LR_DIVISOR:.12g}")
        config_dict = config_dict | {"lr": lr}
    run_config = apply_overrides(config_dict, env, custom, overrides, _get_pinned_settings(source))
    _check_compatibility(source, run_config)

    if run_config.settings.optimizer != "sgd" and not ("lr" in overrides or config):
        lr = float(f"{run_config.settings.lr / WARM_START_LR_DIVISOR:.15g}")
        run_config = replace(run_config, config_dict=run_config.config_dict | {"lr": lr})
    return _attach_initial_state(run_config, source)


def _load_source_run(directory: str | Path, env: EnvSource | None, custom: CustomComponents) -> Run:
    """Load as `load` does, except that a new `env` can replace a custom one, which is not saved."""
    if not isinstance(directory, str | Path):
        raise TypeError(f"start_from must be a run or a run directory, but is {directory!r}")
    run_data = storage.read_run(Path(directory))
    if run_data.config_dict["env"] and is_registered(run_data.config_dict["env"]):
        env = None
    run_data = run_data._replace(config_dict=_drop_stale_env_settings(run_data.config_dict, env))
    return restore_saved_run(Path(directory), run_data, env, custom)


def _drop_stale_env_settings(config_dict: SettingsDict, env: EnvSource | None) -> SettingsDict:
    """Return the saved settings, without the env-specific ones if `env` is not the saved env."""
    env_name = env.rpartition(":")[2] if isinstance(env, str) else get_display_name(env)
    if env is None or env_name == storage.get_env_name(config_dict):
        return config_dict
    env_settings = ("env_kwargs", "max_episode_steps", "solved_at")
    return {k: v for k, v in config_dict.items() if k not in env_settings}


def _get_pinned_settings(source: Run) -> SettingsDict:
    """Return the settings that must not change, because the source run's state depends on them."""
    config_dict = source.config.config_dict
    names = storage.get_architecture_settings(config_dict).keys() - {"env", "env_kwargs"}
    if source.critic:
        names.add("scale_rewards")
    names -= set(MLP_SETTINGS) - config_dict.keys()  # if it built no MLP
    # Not from config_dict: a setting that was added after the run was off, and must stay off.
    return {name: value for name, value in vars(source.settings).items() if name in names}


def _check_compatibility(source: Run, run_config: RunConfig) -> None:
    """Raise ValueError if the source's parameters would define another policy in the new run."""
    for name, saved in _get_pinned_settings(source).items():
        if (requested := run_config.config_dict.get(name, saved)) != saved:
            raise ValueError(
                f"{name} cannot change to {requested}: start_from was trained with {saved}"
            )
    saved_spaces, new_spaces = source.model_state.spaces, run_config.env_config.get_spaces()
    if len({(x.n_inputs, repr(x.action_space)) for x in (saved_spaces, new_spaces)}) > 1:
        raise ValueError(f"start_from has {saved_spaces}, but this env has {new_spaces}")
    if source.settings.bumps and (
        source.config.config_dict["env"] != run_config.env_config.id
        or saved_spaces.observation_space != new_spaces.observation_space
    ):
        raise ValueError(
            "start_from uses RBF features, which are specific to one env id and its bounds: keep "
            "the id, and change the env with env_kwargs"
        )


def _attach_initial_state(run_config: RunConfig, source: Run) -> RunConfig:
    """Return the config with the source run's state dict, after verifying that it loads."""
    source_model, new_model = source.model_state, create_untrained_run(run_config).model_state
    state_dict = source_model.state_dict()
    if set(new_model.named_parameters().values()) & set(source_model.named_parameters().values()):
        raise ValueError(
            "training would also modify start_from, which shares parameters with the new run: "
            "policy= and critic= must create new parameters on each call"
        )
    if source_model.critic is None or new_model.critic is None:  # a change of algorithm
        state_dict = {k: x for k, x in state_dict.items() if not _is_critic_key(k)}
        state_dict |= {k: x for k, x in new_model.state_dict().items() if _is_critic_key(k)}
    new_model.load_state_dict(state_dict)
    new_model.verify_outputs(state_dict)

    digest = hashlib.sha256(b"".join(state_dict[key].tobytes() for key in sorted(state_dict)))
    start_record = {
        "folder": source.directory and str(source.directory),
        "steps": source.config.pretrained_steps + source.steps,
        "sha256": digest.hexdigest(),
    }
    config_dict = run_config.config_dict | {"start_from": start_record}
    return replace(run_config, config_dict=config_dict, initial_state=state_dict)


def _is_critic_key(key: str) -> bool:
    return key.startswith(("critic.", "state.critic", "probe.critic", "reward_scale"))
