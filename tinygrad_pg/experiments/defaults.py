"""The default settings of a run: one ordered merge of the tables below, in which later ones win.

    BASE | ALGORITHM[algo] | POLICY_KIND[kind] | learning rates | ENV[id, algo] | overrides

docs/settings.md lists the result and gives the reasons, and a test compares it with this file.
"""

from typing import Any

from ..envs.spaces import Spaces
from .settings import MLP_SETTINGS, CustomComponents, Settings
from .textbook_defaults import get_textbook_defaults

# These deviate from the textbook, so that an env's units and scales need no tuning.
BASE: dict[str, Any] = {
    "max_steps": 500_000,
    "batch_episodes": 8,
    "min_batch_steps": 500,
    "gamma_t": False,
    "bootstrap": True,
    "standardize": True,
    "divide_by_steps": True,
    "optimizer": "soap",
    "critic_steps": 16,
    "momentum": 0.0,
    "clip_steps": True,
    "anneal": True,
    "hidden": (64, 32),
    "input_gain": 2.5,
    "std": "state",
    "std_spread": 0.95,
    "bound_mean": True,
    "scale_observations": True,
    "scale_rewards": True,
    "scale_actions": True,
}
# "step" is reinforce or baseline with form="step".
ALGORITHM: dict[str, dict[str, Any]] = {
    "reinforce": {"time_baseline": True, "scale_rewards": False},
    "baseline": {},
    "actor-critic": {
        "copies": 32,
        "stagger": True,
        "standardize": False,
        "input_gain": 1.5,
        "initial_std": 0.7,
        "std_spread": 0.85,
    },
    "step": {"optimizer": "adam", "input_gain": 1.5},
}
POLICY_KIND: dict[str, dict[str, Any]] = {
    "mlp": {},
    "custom": {},
    "linear": {"std": "free"},
    # Each state has its own row of a table, so SOAP would have no correlation to remove.
    "table": {"table": True, "optimizer": "adam", "batch_episodes": 32},
}
# By optimizer, policy kind and algorithm. SOAP's updates have the size of Adam's, so they share.
LR: dict[str, dict[str, dict[str, float]]] = {
    "adam": {
        "mlp": {"reinforce": 0.016, "baseline": 0.025, "actor-critic": 0.0015, "step": 0.0001},
        "custom": {"reinforce": 0.016, "baseline": 0.02, "actor-critic": 0.0015, "step": 0.0001},
        "linear": {"reinforce": 0.15, "baseline": 0.15, "actor-critic": 0.01, "step": 0.001},
        "table": {"reinforce": 0.1, "baseline": 0.1, "actor-critic": 0.03, "step": 0.01},
    },
    "sgd": {
        "mlp": {"reinforce": 0.5, "baseline": 0.5, "actor-critic": 0.05, "step": 0.001},
        "custom": {"reinforce": 0.3, "baseline": 0.3, "actor-critic": 0.05, "step": 0.001},
        "linear": {"reinforce": 2.0, "baseline": 2.0, "actor-critic": 1.0, "step": 0.01},
        "table": {"reinforce": 50.0, "baseline": 50.0, "actor-critic": 10.0, "step": 0.1},
    },
}
CRITIC_LR: dict[str, dict[str, dict[str, float]]] = {
    "adam": {
        "mlp": {"baseline": 0.01, "actor-critic": 0.01, "step": 0.001},
        "custom": {"baseline": 0.01, "actor-critic": 0.01, "step": 0.001},
        "linear": {"baseline": 0.05, "actor-critic": 0.01, "step": 0.01},
        "table": {"baseline": 0.03, "actor-critic": 0.01, "step": 0.01},
    },
    "sgd": {
        "mlp": {"baseline": 0.05, "actor-critic": 0.15, "step": 0.001},
        "custom": {"baseline": 0.05, "actor-critic": 0.15, "step": 0.001},
        "linear": {"baseline": 0.1, "actor-critic": 0.1, "step": 0.001},
        "table": {"baseline": 5.0, "actor-critic": 1.0, "step": 0.1},
    },
}
ENV: dict[tuple[str | None, str], dict[str, Any]] = {
    # With no critic, the noise of the initial angle needs a larger batch, and so a larger budget.
    ("Pendulum-v1", "reinforce"): {"gamma": 0.98, "batch_episodes": 32, "max_steps": 1_000_000},
    ("Pendulum-v1", "baseline"): {"gamma": 0.95},
    ("Pendulum-v1", "actor-critic"): {"gamma": 0.95},
}


def get_defaults(
    env_id: str | None, spaces: Spaces, custom: CustomComponents, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the default settings. `overrides` only selects the row of each table."""
    requested = Settings(**overrides)
    requires_network = custom.policy or any(name in overrides for name in MLP_SETTINGS)
    table = overrides.get("table", spaces.is_tabular and not requires_network)
    if requested.textbook:
        # The learning rates for an env's RBF features are far too high for a network.
        tuned_for = None if requires_network or custom.critic else env_id
        selectors = {"algo": requested.algo, "table": table}
        return get_textbook_defaults(tuned_for, spaces, overrides | selectors)

    is_stepwise = requested.algo != "actor-critic" and requested.form == "step"
    algo = "step" if is_stepwise else requested.algo
    kind = _get_policy_kind(requested, custom, table)
    optimizer = "sgd" if overrides.get("optimizer") == "sgd" else "adam"
    learning_rates = {
        "lr": LR[optimizer][kind][algo],
        "critic_lr": CRITIC_LR[optimizer][kind].get(algo, 0.0),  # reinforce has no critic
    }
    return BASE | ALGORITHM[algo] | POLICY_KIND[kind] | learning_rates | ENV.get((env_id, algo), {})


def _get_policy_kind(requested: Settings, custom: CustomComponents, table: bool) -> str:
    if custom.policy:
        return "custom"
    if table:
        return "table"
    return "linear" if requested.bumps or not requested.hidden else "mlp"
