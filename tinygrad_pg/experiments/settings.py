"""Every setting of a run, declared once. Each is a keyword of `train` and a flag of the command.

To add one, declare it in `Settings`, use it in build.py, and give it a row in docs/settings.md. If
it has an effect only sometimes, say when in `_get_inactive_settings`. List it in `DEVIATION_LABELS`
if it deviates from the textbook, and in storage.py's `ARCHITECTURE_SETTINGS` if it changes the
policy that saved parameters define.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

import numpy as np

from ..envs.spaces import Spaces
from ..nn.layers import ACTIVATIONS
from ..nn.module import Module
from ..rl.batch import Update
from ..rl.weights import WeightFunction

ALGORITHMS = ("reinforce", "baseline", "actor-critic")
OPTIMIZER_NAMES = {"sgd": "SGD", "adam": "Adam", "soap": "SOAP"}
MLP_SETTINGS = ("hidden", "activation", "input_gain")


class CustomComponents(NamedTuple):
    """User code that replaces built-in components. It is not saved in a run directory."""

    policy: Callable[[Spaces, np.random.Generator], Module] | None = None
    critic: Callable[[Spaces, np.random.Generator], Module] | None = None
    weights: WeightFunction | None = None
    trainer: Callable[..., Iterator[Update]] | None = None  # called with the Setup


def define_setting(
    default: Any,
    help: str,
    value_type: type | None = None,
    *,
    choices: Iterable[str] = (),
    bounds: tuple[float, float] = (-math.inf, math.inf),
) -> Any:
    metadata = {"help": help, "value_type": value_type or type(default), "choices": tuple(choices)}
    return field(default=default, metadata=metadata | {"bounds": bounds})


@dataclass(frozen=True)
class Settings:
    """The defaults here are the textbook's. defaults.py overrides them for each run."""

    algo: str = define_setting("baseline", "the algorithm", choices=ALGORITHMS)
    textbook: bool = define_setting(False, "use the textbook's algorithm, with no deviations")
    seed: int = define_setting(0, "the random seed of the run", bounds=(0, math.inf))

    steps: int | None = define_setting(
        None, "train for this many environment steps, solved or not", int, bounds=(1, 1e10)
    )
    episodes: int | None = define_setting(
        None, "train for this many episodes, solved or not", int, bounds=(1, 1e10)
    )
    max_steps: int = define_setting(
        1_000_000, "stop after this many steps, if not solved earlier", bounds=(1, 1e10)
    )
    solved_at: float | None = define_setting(
        None,
        "the mean return that counts as solved (default: the env's reward threshold)",
        float,
    )
    eval_every: int | None = define_setting(
        None, "steps between the evaluations that are logged in the history", int, bounds=(1, 1e10)
    )
    eval_episodes: int = define_setting(100, "episodes per evaluation", bounds=(2, 100_000))

    env_kwargs: dict[str, Any] | None = define_setting(
        None, "keyword arguments for the env, as JSON", dict
    )
    max_episode_steps: int | None = define_setting(
        None,
        "the truncation length (default: the env's limit; 1000 if it may never end)",
        int,
        bounds=(1, 1e6),
    )

    form: str = define_setting(
        "batch", "update once per batch, or once per step", choices=("batch", "step")
    )
    batch_episodes: int = define_setting(
        16, "the minimum number of episodes per batch", bounds=(1, 10_000)
    )
    min_batch_steps: int | None = define_setting(
        None, "add episodes to a batch that has fewer steps than this", int, bounds=(1, 1e6)
    )
    batch_steps: int | None = define_setting(
        None,
        "collect complete episodes until a batch has this many steps; it can get far more",
        int,
        bounds=(1, 1e6),
    )
    copies: int = define_setting(1, "the number of parallel environments", bounds=(1, 4096))
    stagger: bool = define_setting(
        False, "truncate each parallel environment once, early, so that they run out of phase"
    )

    gamma: float = define_setting(0.99, "the discount factor γ", bounds=(0, 1))
    weights: str = define_setting(
        "reward-to-go",
        "the advantage estimator that weights ∇log π; n-step and gae need the baseline algorithm",
        choices=("total-return", "reward-to-go", "n-step", "gae"),
    )
    n_step: int = define_setting(5, "n of the n-step return", bounds=(1, 1e6))
    lam: float = define_setting(0.95, "λ of GAE", bounds=(0, 1))
    gamma_t: bool = define_setting(
        True, "multiply each advantage by γᵗ, as the gradient of J requires"
    )
    bootstrap: bool = define_setting(
        False, "bootstrap the return of a truncated episode with γ v̂(S)"
    )
    time_baseline: bool = define_setting(
        False, "subtract a time-dependent baseline: the other episodes' mean at each t"
    )
    standardize: bool = define_setting(
        False, "normalize each update's advantages to mean 0 and standard deviation 1"
    )
    divide_by_steps: bool = define_setting(
        False, "average the gradient over steps, not over episodes"
    )
    entropy_bonus: float = define_setting(
        0.0, "the coefficient of the policy's entropy", bounds=(0, math.inf)
    )

    optimizer: str = define_setting(
        "sgd", "the optimizer of the policy and the critic", choices=OPTIMIZER_NAMES
    )
    lr: float = define_setting(1e-2, "the policy's learning rate", bounds=(0, math.inf))
    critic_lr: float = define_setting(1e-2, "the critic's learning rate", bounds=(0, math.inf))
    critic_steps: int = define_setting(1, "critic minibatches per batch", bounds=(1, 10_000))
    momentum: float = define_setting(0.9, "β₁ of Adam or SOAP", bounds=(0, 0.999))
    clip_steps: bool = define_setting(
        False, "clip each element of Adam's update to twice the learning rate"
    )
    anneal: bool = define_setting(
        False,
        "anneal the learning rates linearly to 0, and freeze the observation normalizer halfway",
    )
    max_grad_norm: float | None = define_setting(
        None, "clip each gradient to this norm", float, bounds=(1e-12, math.inf)
    )

    table: bool = define_setting(
        False, "use a table, with a parameter for each state and action, instead of a network"
    )
    bumps: tuple[int, ...] = define_setting(
        (),
        "use radial basis functions (RBFs), this many per dimension, instead of a network",
        bounds=(1, 1000),
    )
    bump_width: float = define_setting(
        0.8, "the RBF width, as a fraction of the distance between centers", bounds=(0.01, 100)
    )
    hidden: tuple[int, ...] = define_setting(
        (32, 32), "hidden layer sizes, such as 64,64; none for linear", bounds=(1, 4096)
    )
    activation: str = define_setting(
        "tanh", "the activation function of the hidden layers", choices=ACTIVATIONS
    )
    input_gain: float = define_setting(
        1.0, "the gain of the first layer's weight initialization", bounds=(1e-3, 1e3)
    )
    std: str = define_setting(
        "free", "a Gaussian's σ: state-dependent, or a free parameter", choices=("state", "free")
    )
    initial_std: float = define_setting(1.0, "a Gaussian's initial σ", bounds=(1e-6, 1e6))
    std_spread: float | None = define_setting(
        None,
        "keep σ within this fraction of initial_std, above or below",
        float,
        bounds=(0.001, 0.999),
    )
    bound_mean: bool = define_setting(
        False, "keep a Gaussian's μ within one σ of the action bounds"
    )

    scale_observations: bool = define_setting(
        False, "normalize observations by their running mean and standard deviation"
    )
    scale_rewards: bool = define_setting(
        False, "normalize rewards by the running root mean square of the return"
    )
    scale_actions: bool = define_setting(
        False, "rescale a Gaussian's actions from [−1, 1] to the action bounds"
    )

    @staticmethod
    def from_dict(config_dict: Mapping[str, Any]) -> "Settings":
        """Return the settings in a run's settings.json, ignoring its metadata."""
        return Settings(
            **{name: value for name, value in config_dict.items() if name in SETTING_FIELDS}
        )

    def _get_inactive_settings(
        self, spaces: Spaces, custom: CustomComponents
    ) -> Iterator[tuple[str, str]]:
        """Yield the space-separated names of settings that have no effect, and the reason."""
        yield from self._get_inactive_algorithm_settings()
        yield from self._get_inactive_policy_settings(spaces, custom)

    def _get_inactive_algorithm_settings(self) -> Iterator[tuple[str, str]]:
        batch_only = (
            "batch_episodes min_batch_steps batch_steps weights n_step lam bootstrap "
            "time_baseline divide_by_steps critic_steps"
        )
        if self.steps is not None:
            yield "episodes max_steps", f"steps is {self.steps}"
        elif self.episodes is not None:
            yield "max_steps", f"episodes is {self.episodes}"
        if self.algo == "reinforce":
            yield "critic_lr critic_steps bootstrap", "algo is reinforce"
        if self.algo != "actor-critic":
            yield "copies stagger", f"algo is {self.algo}"

        if self.algo == "actor-critic":
            yield f"form {batch_only}", "algo is actor-critic"
            if self.copies == 1:
                yield "standardize", "copies is 1, so an update has only one advantage"
                yield "stagger", "copies is 1, so there is no other environment"
        elif self.form == "step":
            yield f"standardize {batch_only}", "form is step: set form to batch"
        else:
            if self.batch_steps is not None:
                yield "batch_episodes min_batch_steps", f"batch_steps is {self.batch_steps}"
            elif self.batch_episodes == 1 and self.min_batch_steps is None:
                yield "time_baseline", "batch_episodes is 1, so there are no other episodes"
                if self.weights == "total-return":
                    yield "standardize", "batch_episodes is 1, so there is only one total return"
            unused = {
                "total-return": "n_step lam gamma_t",  # G_0 is discounted from t = 0 already
                "reward-to-go": "n_step lam",
                "n-step": "lam bootstrap",  # these two always bootstrap
                "gae": "n_step bootstrap",
            }
            yield unused[self.weights], f"weights is {self.weights}"

        if self.optimizer == "sgd":
            yield "momentum clip_steps", f"optimizer is {self.optimizer}"

    def _get_inactive_policy_settings(
        self, spaces: Spaces, custom: CustomComponents
    ) -> Iterator[tuple[str, str]]:
        gaussian_settings = "std initial_std std_spread bound_mean"
        mlp_settings = " ".join(MLP_SETTINGS)
        if not spaces.is_continuous:
            yield f"{gaussian_settings} scale_actions", f"the action space is {spaces.action_space}"
        if custom.policy:
            yield gaussian_settings, "the policy is custom"
        if self.std != "state":
            yield "std_spread", f"std is {self.std}"
        elif self.bumps and not self.std_spread:
            yield "initial_std", "σ = exp(θᵀx) starts at 1"
        if not (self.scale_actions and spaces.is_bounded):
            yield "bound_mean", "the actions are not rescaled to bounds"

        if custom.policy and (custom.critic or self.algo == "reinforce"):  # so no network is built
            yield f"table bumps bump_width {mlp_settings}", "the policy is custom"
        elif self.table:
            yield f"scale_observations bumps bump_width {mlp_settings}", "table is True"
        elif self.bumps:
            yield (
                f"scale_observations {mlp_settings}",
                "there are RBF features: set bumps to none for a network",
            )
        elif not self.hidden:
            yield "activation input_gain", "there is no hidden layer"
        if not self.bumps:
            yield "bump_width", "bumps is none, so there are no RBF features"

    def get_active_settings(
        self, spaces: Spaces, custom: CustomComponents, overrides: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Return the settings that have an effect. Raise ValueError if `overrides` has another."""
        values = dict(vars(self))
        if self.table and not spaces.is_tabular:
            raise ValueError(
                f"table=True needs Discrete observations and Discrete actions, but "
                f"the env has {spaces}"
            )
        for names, reason in self._get_inactive_settings(spaces, custom):
            for name in names.split():
                values.pop(name, None)
                already_off = getattr(Settings, name) is False and overrides.get(name) is False
                if name in overrides and not already_off:
                    raise ValueError(f"{name} would have no effect, because {reason}")
        needs_critic = custom.critic or values.get("weights") in ("n-step", "gae")
        if self.algo == "reinforce" and needs_critic:
            argument = "critic=" if custom.critic else f"weights={self.weights}"
            raise ValueError(
                f"algo reinforce has no critic, which {argument} needs: set algo to baseline"
            )
        if custom.weights and "weights" not in values:
            raise ValueError(
                "a custom weights= function needs the batch form of reinforce or baseline"
            )
        return values

    def get_textbook_deviations(self) -> list[str]:
        """Return a label for each way in which this run differs from the textbook's algorithm."""
        changed = [
            name for name in DEVIATION_LABELS if getattr(self, name) != getattr(Settings, name)
        ]
        is_equivalent = {"gamma_t": self.gamma == 1, "weights": self.weights == "total-return"}
        values = vars(self) | {"optimizer_name": OPTIMIZER_NAMES[self.optimizer]}
        return [DEVIATION_LABELS[k].format_map(values) for k in changed if not is_equivalent.get(k)]

    @property
    def budget(self) -> int:
        """The maximum run length: in episodes if `episodes` is set, and otherwise in steps."""
        return self.episodes or self.steps or self.max_steps

    @property
    def stops_when_solved(self) -> bool:
        return self.steps is None and self.episodes is None


SETTING_FIELDS = {f.name: f.metadata for f in fields(Settings)}
DEVIATION_LABELS = {
    "copies": "{copies} parallel environments",
    "stagger": "staggered episodes",
    "min_batch_steps": "at least {min_batch_steps} steps per batch",
    "batch_steps": "batch size in steps",
    "weights": "{weights} returns",
    "gamma_t": "no γᵗ",
    "bootstrap": "bootstrapping on truncation",
    "time_baseline": "time-dependent baseline",
    "standardize": "normalized advantages",
    "divide_by_steps": "gradient averaged over steps",
    "critic_steps": "{critic_steps} critic steps per batch",
    "entropy_bonus": "entropy bonus",
    "optimizer": "{optimizer_name}",
    "clip_steps": "update clipping",
    "anneal": "annealed learning rates",
    "max_grad_norm": "gradient clipping",
    "std_spread": "bounded σ",
    "bound_mean": "bounded μ",
    "scale_observations": "normalized observations",
    "scale_rewards": "normalized rewards",
    "scale_actions": "rescaled actions",
}
