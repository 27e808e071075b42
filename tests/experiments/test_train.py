"""`train`: its settings, when it stops_early, and what it records."""

import itertools
from functools import partial
from unittest.mock import Mock

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from helpers import FaultInjectionWrapper, ScriptedEnv, are_arrays_equal
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.experiments.build import build_estimators
from tinygrad_pg.experiments.config import create_config
from tinygrad_pg.experiments.early_stopping import exceeds_threshold
from tinygrad_pg.experiments.settings import ALGORITHMS, SETTING_FIELDS

train_briefly = partial(tg.train, progress=False, steps=1500, eval_episodes=2)
ONE_EPISODE = {"batch_episodes": 1, "min_batch_steps": None}


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.slow
def test_train_solves_cartpole_and_stops_early(algo, capsys):
    run = tg.train("CartPole-v1", algo)
    assert run.solved
    assert run.steps < run.settings.max_steps
    assert run.evaluate(seed=123).mean >= 475
    assert f"{run.steps:,} steps" in capsys.readouterr().err.splitlines()[-1]


@pytest.mark.parametrize("anneal", [True, False])
def test_anneal_decays_lr_and_freezes_normalizer_halfway(anneal):
    schedule = {}

    def record_schedule(setup):
        while True:
            schedule[setup.envs.steps] = setup.optimizer.lr, setup.envs.scaler.mean.item()
            setup.collect()
            yield tg.Update(setup.envs.steps, setup.envs.take_returns(), 0.0, 0.0)

    env = partial(ScriptedEnv, np.arange(11), np.ones(10))
    offsets = itertools.count()

    def make_drifting_env():
        return gym.wrappers.TransformObservation(env(), lambda state: state + next(offsets), None)

    train_briefly(
        make_drifting_env,
        trainer=record_schedule,
        steps=4000,
        batch_steps=100,
        lr=0.5,
        anneal=anneal,
    )
    steps, (lr, mean) = np.array(list(schedule)), np.array(list(schedule.values())).T
    assert_allclose(lr, 0.5 * (1 - anneal * steps / 4000))
    assert np.ptp(mean[(steps > 1000) & (steps < 2000)]) > 100
    assert (np.ptp(mean[steps >= 2000]) == 0) == anneal


def test_early_stopping_does_not_wait_for_long_active_episodes():
    lengths = iter([3] * 40)  # and 200 steps for every later episode

    class GrowingEpisodeEnv(ScriptedEnv):
        def reset(self, **kwargs):
            self.rewards = np.ones(next(lengths, 200))
            return super().reset(**kwargs)

    env = partial(GrowingEpisodeEnv, np.zeros(201))
    run = train_briefly(env, "actor-critic", copies=8, steps=None, solved_at=100)
    assert run.solved
    assert run.history["episodes"][-1] <= 40  # so no long one had ended


@pytest.mark.parametrize(("margin", "stops_early"), [(0.1, False), (1.0, True)])
def test_early_stopping_requires_margin_above_noise(margin, stops_early):
    noise = itertools.cycle([1, -1])

    class NoisyRewardEnv(ScriptedEnv):
        def reset(self, **kwargs):
            self.rewards = [margin + next(noise)]
            return super().reset(**kwargs)

    run = tg.train(NoisyRewardEnv, solved_at=0, max_steps=2000, progress=False)
    assert run.solved  # by its final score, in both cases
    assert (run.steps < 2000) == stops_early


def test_exceeds_threshold_samples_more_rounds_when_inconclusive():
    def get_result_and_round_count(margin):
        sample_returns = Mock(return_value=margin + np.tile([1.0, -1.0], 50))
        return exceeds_threshold(0, sample_returns, 100), sample_returns.call_count

    # With std 1, k rounds need a margin of 2.5 √(1/100k + 1/100): 0.354, 0.306, 0.289, …
    assert [get_result_and_round_count(margin) for margin in (0.36, 0.3, 0.26, 0.24)] == [
        (True, 1),
        (True, 3),
        (False, 8),
        (False, 1),
    ]


def test_final_evaluation_is_unbiased():
    run = tg.train("CartPole-v1", lr=0, solved_at=5, progress=False)
    assert len(run.score.returns) == 100
    assert abs(run.score.mean - run.evaluate(2000).mean) < 3 * run.score.standard_error


@pytest.mark.slow
def test_plot_connects_training_returns_to_final_score():
    runs = [
        train_briefly("CartPole-v1", "actor-critic", steps=None, solved_at=60, seed=i)
        for i in (0, 1)
    ]
    scores = [run.score.mean for run in runs]
    curve, connector, *_ = tg.plot(runs[0]).axes[0].lines
    assert_allclose(connector.get_ydata(), [curve.get_ydata()[-1], scores[0]])
    assert_allclose(tg.plot({"both": runs}).axes[0].lines[0].get_ydata()[-1], np.mean(scores))


def test_max_steps_ends_unsolved_run_and_steps_disables_early_stopping():
    assert tg.train("CartPole-v1", max_steps=300, progress=False).status == "not solved"
    run = train_briefly("CartPole-v1", solved_at=5, eval_every=500)
    assert run.solved
    assert run.steps >= 1500
    assert np.isfinite(run.history["eval_return"]).sum() >= 2


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lr": -1}, "lr must be at least 0"),
        ({"lr": float("nan")}, "finite"),
        ({"lr": "0.1"}, "number"),
        ({"gamma": 1.1}, "from 0 to 1"),
        ({"batch_episodes": 0}, "from 1"),
        ({"batch_episodes": 2.5}, "an integer"),
        ({"hidden": [10**9]}, "4096"),
        ({"hidden": [4096] * 3}, "parameters"),
        ({"standardize": "false"}, "true or false"),
        ({"gama": 0.9}, "did you mean 'gamma'"),
        ({"algo": "ppo"}, "one of"),
        ({"env_kwargs": {"f": print}}, "JSON"),
        ({"algo": "reinforce", "critic_lr": 0.1}, "no effect, because algo is reinforce"),
        ({"algo": "reinforce", "weights": "gae"}, "no critic"),
        ({"algo": "actor-critic", "batch_episodes": 4}, "no effect"),
        ({"algo": "actor-critic", "weights": tg.weights.td_error}, "batch form"),
        ({"algo": "actor-critic", "copies": 1, "standardize": True}, "only one advantage"),
        ({"form": "step", "standardize": True}, "form is step"),
        ({"lam": 0.9}, "weights is reward-to-go"),
        ({"weights": "total-return", "gamma_t": True}, "weights is total-return"),
        ({"batch_steps": 100, "batch_episodes": 4}, "batch_steps is 100"),
        ({"max_steps": 10}, "steps is 1500"),
        ({"initial_std": 2}, "Discrete"),
        ({"batch_steps": 100, "min_batch_steps": 4}, "batch_steps is 100"),
        (ONE_EPISODE | {"time_baseline": True}, "no other episodes"),
        (ONE_EPISODE | {"weights": "total-return", "standardize": True}, "one total"),
        ({"env": "Pendulum-v1", "scale_actions": False, "bound_mean": True}, "not rescaled"),
        ({"hidden": (), "activation": "relu"}, "no hidden layer"),
        ({"table": True}, "needs Discrete observations"),
    ],
)
def test_train_rejects_invalid_settings_before_writing(settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train_briefly(out=tmp_path / "run", **{"env": "CartPole-v1"} | settings)
    assert not list(tmp_path.iterdir())


SETTING_CHANGES = [
    ({}, name, value)
    for name, value in {
        "algo": "reinforce", "seed": 1, "steps": 1200, "env_kwargs": {"g": 5},
        "max_episode_steps": 9,
        "batch_episodes": 5, "batch_steps": 50, "gamma": 0.5, "gamma_t": True,
        "weights": "total-return", "bootstrap": False, "time_baseline": True, "standardize": False,
        "entropy_bonus": 0.5, "optimizer": "sgd", "lr": 0.1, "critic_lr": 0.1, "critic_steps": 3,
        "momentum": 0.1, "anneal": False, "clip_steps": False,
        "max_grad_norm": 1e-3, "hidden": (), "activation": "relu",
        "input_gain": 0.1, "std": "free", "initial_std": 0.5, "std_spread": 0.1,
        "bound_mean": False, "scale_observations": False,
        "scale_rewards": False, "scale_actions": False, "textbook": True, "bumps": (3, 3),
    }.items()
] + [
    ({"env": "FrozenLake-v1"}, "table", False),
    ({"batch_episodes": 2}, "min_batch_steps", 50),
    ({"lr": 0.001, "critic_lr": 0.001}, "form", "step"),  # each form has its own default rates
    ({"textbook": True}, "bump_width", 0.3),
    ({"weights": "gae"}, "lam", 0.1),
    ({"weights": "n-step"}, "n_step", 2),
    ({"optimizer": "sgd"}, "divide_by_steps", False),
    ({"form": "step"}, "gamma_t", True),
    ({"algo": "actor-critic"}, "copies", 5),
    ({"algo": "actor-critic"}, "stagger", False),
    ({}, "optimizer", "adam"),
    ({"algo": "actor-critic", "copies": 8}, "gamma_t", True),
    ({"algo": "actor-critic", "copies": 8}, "standardize", True),
]  # fmt: skip


def flatten_parameters(run):
    return np.concatenate([p.data.ravel() for p in run.model_state.named_parameters().values()])


@pytest.mark.parametrize(("base", "name", "value"), SETTING_CHANGES)
def test_every_setting_changes_trained_parameters(base, name, value):
    base = {"env": "Pendulum-v1", "max_episode_steps": 5, "steps": 600} | base
    # Only the parameters count: a state dict gains keys from a normalizer that has no effect.
    unchanged, changed = (
        flatten_parameters(train_briefly(**base | x)) for x in ({}, {name: value})
    )
    assert not np.array_equal(unchanged, changed)


def test_setting_changes_cover_every_setting():
    stopping_and_evaluation_settings = {
        "episodes",
        "max_steps",
        "solved_at",
        "eval_every",
        "eval_episodes",
    }
    assert {
        name for _, name, _ in SETTING_CHANGES
    } | stopping_and_evaluation_settings == SETTING_FIELDS.keys()


# Rewards 1 and 2, then a time limit. γ = 0.5, and v̂ is 10, 20 and 40 at the three states.
@pytest.mark.parametrize(
    ("settings", "advantages", "targets"),
    [
        ({}, [2 - 10, 2 - 20], [2, 2]),
        ({"gamma_t": True}, [2 - 10, (2 - 20) / 2], [2, 2]),
        ({"bootstrap": True}, [12 - 10, 22 - 20], [12, 22]),
        ({"weights": "total-return"}, [2 - 10, 2 - 20], [2, 2]),
        ({"weights": "total-return", "bootstrap": True}, [12 - 10, 12 - 20], [12, 22]),
        ({"weights": "n-step", "n_step": 1}, [11 - 10, 22 - 20], [11, 22]),
        ({"weights": "gae", "lam": 0.5}, [1 + 2 / 4, 2], [11.5, 22]),
    ],
)
def test_build_estimators_matches_hand_computed_values(settings, advantages, targets):
    run_config = create_config(
        "CartPole-v1", {"gamma": 0.5, "standardize": False, "bootstrap": False} | settings
    )
    terminated_and_truncated = [False, False], [False, True]
    batch = tg.Batch(
        *map(np.array, ([], [], [1, 2], [], *terminated_and_truncated, [0, 1], [10, 20], [20, 40]))
    )
    estimators = build_estimators(run_config.settings, run_config.custom)
    assert_allclose([estimate(batch, 0.5) for estimate in estimators], [advantages, targets])


@pytest.mark.parametrize("batch_size", [ONE_EPISODE, {"batch_steps": 1}])
def test_single_episode_total_return_is_not_normalized_to_zero(batch_size):
    class ActionRewardEnv(ScriptedEnv):
        def step(self, action):
            observation, _, *rest = super().step(action)
            return observation, action, *rest

    run = train_briefly(
        ActionRewardEnv, "reinforce", weights="total-return", steps=400, **batch_size
    )
    assert run.agent.policy(np.ones((1, 1))).probs().data[0, 1] > 0.9


def test_setup_optimizers_minimize_loss():
    def minimize_losses(setup):
        S = np.zeros((1, 4))
        for steps in range(1, 50):
            for optimizer, loss in [
                (setup.optimizer, -setup.policy(S).log_prob([1]).sum()),
                (setup.critic_optimizer, ((setup.critic(S) - 1) ** 2).sum()),
            ]:
                optimizer.step(tg.grad(loss, optimizer.parameters))
            yield tg.Update(steps, [], 0, 0)

    run = train_briefly("CartPole-v1", trainer=minimize_losses)
    assert run.agent.policy(np.zeros((1, 4))).probs().data[0, 1] > 0.99
    assert abs(run.critic(np.zeros((1, 4))).item() - 1) < 0.1


def test_run_repr_limits_bootstrapping_to_critic_with_custom_weights():
    assert "on truncation for the critic" in str(
        train_briefly("CartPole-v1", weights=tg.weights.textbook)
    )
    assert "on truncation," in str(train_briefly("CartPole-v1"))


def test_batch_steps_is_a_documented_lower_bound():
    lengths = itertools.chain([2] * 5, itertools.repeat(50))

    class GrowingEpisodeEnv(ScriptedEnv):
        def reset(self, **kwargs):
            self.rewards = np.ones(next(lengths))
            return super().reset(**kwargs)

    run = train_briefly(
        partial(GrowingEpisodeEnv, np.zeros(51)), batch_steps=20, steps=1, max_episode_steps=50
    )
    assert run.steps > 10 * 20
    assert "far more" in SETTING_FIELDS["batch_steps"]["help"]


def test_eval_every_does_not_change_trained_state():
    assert are_arrays_equal(
        train_briefly("CartPole-v1").model_state.state_dict(),
        train_briefly("CartPole-v1", eval_every=300).model_state.state_dict(),
    )


def test_textbook_deviations_are_listed_and_can_be_disabled():
    disabled = ["standardize", "divide_by_steps", "time_baseline", "scale_observations", "anneal"]
    overrides = {"algo": "reinforce", "optimizer": "sgd", "gamma_t": True, "min_batch_steps": None}
    overrides |= dict.fromkeys(disabled, False)
    assert create_config("CartPole-v1", overrides).settings.get_textbook_deviations() == []
    settings = create_config("CartPole-v1", overrides | {"gamma_t": False}).settings
    assert settings.get_textbook_deviations() == ["no γᵗ"]


def test_modified_env_is_trained_without_default_threshold():
    run = train_briefly("CartPole-v1", env_kwargs={"sutton_barto_reward": True})
    assert (run.history["return"] == -1).all()
    assert (run.status, run.score.mean) == ("finished", -1)
    run = train_briefly("CartPole-v1", max_episode_steps=5)
    assert (*set(run.history["return"]), run.score.mean, run.status) == (5, 5, "finished")


class NestedSpacesEnv(ScriptedEnv):
    def __init__(self):
        super().__init__(actions=spaces.Box(-1, 2, (2, 2)))
        pair = spaces.Tuple([spaces.Discrete(3, start=5), spaces.MultiBinary(2)])
        self.observation_space = spaces.Dict(
            {"a": pair, "b": spaces.Box(0, 255, (2, 2), np.uint8)}, seed=0
        )

    def get_observation(self):
        return self.observation_space.sample()


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    "env",
    [
        NestedSpacesEnv,
        partial(ScriptedEnv, actions=spaces.Discrete(3, start=-7)),
        partial(gym.make, "Blackjack-v1"),
    ],
)
def test_train_supports_nested_offset_and_tuple_spaces(env, algo):
    run, instance = train_briefly(env, algo, steps=100), env()
    assert instance.action_space.contains(
        run.agent.act(instance.reset()[0], np.random.default_rng(0))
    )


def test_multidiscrete_actions_require_custom_policy():
    env = partial(ScriptedEnv, actions=spaces.MultiDiscrete([3, 3]))
    with pytest.raises(ValueError, match=r"MultiDiscrete.*policy="):
        train_briefly(env)

    class MultiCategorical(tg.Categorical):
        def log_prob(self, actions):
            return super().log_prob(actions).sum(-1)

    class MultiCategoricalPolicy(tg.Module):
        def __init__(self, spaces, rng):
            self.parts = {"layers": [tg.Linear(spaces.n_inputs, 6, gain=0)]}

        def __call__(self, states):
            return MultiCategorical(self.parts["layers"][0](states).reshape(-1, 2, 3))

    run = train_briefly(env, "actor-critic", policy=MultiCategoricalPolicy)
    assert run.model_state.state_dict()["policy.parts.layers.0.W"].any()


def raise_interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    ("fault", "status"),
    [
        (raise_interrupt, "interrupted"),
        (lambda *_: 1 / 0, "failed: ZeroDivisionError"),
        (lambda s, r, *rest: (s, np.nan, *rest), "failed: ValueError: the environment's reward"),
    ],
)
@pytest.mark.slow
def test_failed_or_interrupted_run_saves_history_and_policy(fault, status, algo, tmp_path):
    env = partial(FaultInjectionWrapper, fault, after=150)
    try:
        run = train_briefly(env, algo, steps=50_000, out=tmp_path)
    except tg.TrainingError as error:
        run = error.run
    loaded = tg.load(tmp_path, env)
    assert loaded.status.startswith(status)
    assert len(loaded.history["steps"]) >= 2
    assert are_arrays_equal(loaded.model_state.state_dict(), run.model_state.state_dict())
    untrained = train_briefly(env, algo, steps=1, lr=0).agent.policy.parameters()[0]
    assert (loaded.agent.policy.parameters()[0] != untrained).any()


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_diverged_run_saves_finite_policy(algo, tmp_path):
    with pytest.raises(tg.TrainingError, match="FloatingPointError"):
        train_briefly(
            "Pendulum-v1", algo, optimizer="sgd", std="free", lr=1e6, steps=500_000, out=tmp_path
        )
    assert np.isfinite(tg.load(tmp_path).evaluate(2).mean)
