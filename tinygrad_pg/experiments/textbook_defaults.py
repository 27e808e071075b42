"""The default settings of `textbook=True`, which deviate from the book in nothing."""

from typing import Any

from ..envs.spaces import Spaces

# With raw rewards and SGD no learning rate suits every env, so these are conservative: by function
# approximator, and then by algorithm.
TEXTBOOK_LEARNING_RATES: dict[str, dict[str, dict[str, Any]]] = {
    "table": {
        "reinforce": {"lr": 0.01},
        "baseline": {"lr": 0.01, "critic_lr": 0.1},
        "actor-critic": {"lr": 0.1, "critic_lr": 0.1},
    },
    "features": {
        "reinforce": {"lr": 0.0003},
        "baseline": {"lr": 0.003, "critic_lr": 0.01},
        "actor-critic": {"lr": 0.03, "critic_lr": 0.3},
    },
    "network": {
        "reinforce": {"lr": 3e-5},
        "baseline": {"lr": 1e-4, "critic_lr": 1e-4},
        "actor-critic": {"lr": 1e-3, "critic_lr": 1e-3},
    },
}
TEXTBOOK_BATCH_DEFAULTS: dict[str, Any] = {"max_steps": 3_000_000, "gamma": 1.0, "lr": 4e-4}
# On each of these envs the three algorithms share their RBF features and γ, to be comparable.
RBF_DEFAULTS: dict[str, dict[str, Any]] = {
    "CartPole-v1": {"bumps": (3, 3, 4, 5), "bump_width": 0.85, "gamma": 0.993},
    "Pendulum-v1": {"bumps": (14, 15), "bump_width": 0.78, "gamma": 0.968},
}
RBF_LEARNING_RATES: dict[tuple[str, str], dict[str, Any]] = {
    ("CartPole-v1", "reinforce"): {"lr": 0.00028},
    ("CartPole-v1", "baseline"): {"lr": 0.0065, "critic_lr": 0.015},
    ("CartPole-v1", "actor-critic"): {"lr": 0.1, "critic_lr": 1.0},
    ("Pendulum-v1", "reinforce"): {"lr": 2e-5},
    ("Pendulum-v1", "baseline"): {"lr": 2e-4, "critic_lr": 0.025},
    ("Pendulum-v1", "actor-critic"): {"lr": 0.015, "critic_lr": 0.9},
}


def get_textbook_defaults(
    env_id: str | None, spaces: Spaces, overrides: dict[str, Any]
) -> dict[str, Any]:
    """Return the defaults. `env_id` selects RBF features, and `overrides` has algo and table."""
    algo, table = overrides["algo"], overrides["table"]
    in_batches = algo != "actor-critic" and overrides.get("form") == "batch"
    values = {"max_steps": 500_000, "form": "step", "std": "state", "table": table, "hidden": (32,)}
    if env_id in RBF_DEFAULTS and not in_batches and overrides.get("bumps") != ():
        return values | RBF_DEFAULTS[env_id] | RBF_LEARNING_RATES[env_id, algo]

    approximator = "table" if table else "features" if overrides.get("bumps") else "network"
    values |= TEXTBOOK_LEARNING_RATES[approximator][algo]
    if in_batches:
        values |= TEXTBOOK_BATCH_DEFAULTS
    # A Gaussian's ∇log π has no bound, and grows as σ falls. At γ = 1 the returns are large too.
    if spaces.is_continuous:
        values["lr"] = 1e-6 if in_batches else values["lr"] / 10
    return values
