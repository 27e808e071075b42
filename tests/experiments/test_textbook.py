"""`textbook=True` follows Sutton and Barto's pseudocode, and a run reports any deviation."""

import itertools

import gymnasium as gym
import numpy as np
import pytest
from helpers import are_arrays_equal
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.cli import main
from tinygrad_pg.experiments.config import create_config
from tinygrad_pg.experiments.settings import ALGORITHMS
from tinygrad_pg.nn.layers import TabularFunction

ENVS = ["CartPole-v1", "Pendulum-v1"]


def train_textbook(env, algo="actor-critic", **settings):
    defaults = {"textbook": True, "steps": 300, "eval_episodes": 2, "progress": False}
    return tg.train(env, algo, **defaults | settings)


@pytest.fixture
def recorded_steps(monkeypatch):
    """The result of every call to Envs.step, in order."""
    steps, original_step = [], tg.Envs.step

    def record_step(*args, **kwargs):
        steps.append(original_step(*args, **kwargs))
        return steps[-1]

    monkeypatch.setattr(tg.Envs, "step", record_step)
    return steps


def compute_rbf_features(observation, center_counts, width):
    """Return x(s), computed one feature at a time."""
    if len(observation) == 3:
        cos, sin, speed = observation
        centers, spacing = np.linspace(
            -np.pi, np.pi, center_counts[0], endpoint=False, retstep=True
        )
        activations = [
            np.exp((np.cos(np.arctan2(sin, cos) - centers) - 1) / (width * spacing) ** 2)
        ]
        dimensions = [(speed, 8, center_counts[1])]
    else:
        activations = []
        dimensions = zip(observation, (2.4, 1.5, 0.21, 1.5), center_counts, strict=True)
    for value, bound, n in dimensions:
        centers, spacing = np.linspace(-bound, bound, n, retstep=True)
        activations.append(np.exp(-((value - centers) ** 2) / (2 * (width * spacing) ** 2)))
    normalized = [h / np.sqrt(h @ h) for h in activations]
    return np.array([np.prod(factors) for factors in itertools.product(*normalized)])


def compute_score(env, theta, x, a):
    """Return ∇log π in closed form. θ has a column for each action, or for μ and for σ."""
    z = x @ theta
    if env == "CartPole-v1":
        return np.outer(x, np.eye(2)[a] - np.exp(z) / np.exp(z).sum())
    mu, sigma = z[0], np.exp(z[1])
    return np.outer(x, [(a[0] - mu) / sigma**2, (a[0] - mu) ** 2 / sigma**2 - 1])


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize("env", ENVS)
@pytest.mark.slow
def test_textbook_run_matches_numpy_pseudocode(env, algo, recorded_steps):
    run = train_textbook(env, algo)
    settings, gamma = run.settings, run.settings.gamma
    transitions = [[column[0] for column in step] for step in recorded_steps[: run.steps]]
    episode_starts = [i for i, transition in enumerate(transitions) if transition[-1] == 0]
    assert len(episode_starts) > 1

    theta, w = np.zeros((np.prod(settings.bumps), 2)), np.zeros(np.prod(settings.bumps))
    for episode in (transitions[i:j] for i, j in itertools.pairwise([*episode_starts, None])):
        for S, A, R, S_next, terminated, _, t in episode:
            x, x_next = (
                compute_rbf_features(y.astype(float), settings.bumps, settings.bump_width)
                for y in (S, S_next)
            )
            if algo == "actor-critic":
                delta = R + gamma * (0 if terminated else w @ x_next) - w @ x
            else:
                delta = sum(gamma**k * step[2] for k, step in enumerate(episode[t:])) - w @ x
            if algo != "reinforce":
                w = w + settings.critic_lr * delta * x
            theta = theta + settings.lr * gamma**t * delta * compute_score(env, theta, x, A)

    assert_allclose(np.hstack([p.data for p in run.agent.policy.parameters()]), theta, atol=1e-9)
    if algo != "reinforce":
        assert_allclose(run.critic.parameters()[0].data[:, 0], w, atol=1e-9)
    assert f"textbook: none\npolicy: RBF features; gamma {gamma}, lr {settings.lr:g}" in str(run)


def test_textbook_run_trains_on_unnormalized_transitions(recorded_steps):
    train_textbook("Pendulum-v1", steps=50)
    env = gym.make("Pendulum-v1").unwrapped
    for S, A, R, S_next, *_ in recorded_steps[:50]:
        env.state = np.array([np.arctan2(S[0, 1], S[0, 0]), S[0, 2]])
        observation, reward, *_ = env.step(A[0])
        assert_allclose([*S_next[0], *R], [*observation, reward], atol=1e-4)


@pytest.mark.parametrize("weights", ["total-return", "reward-to-go"])
def test_textbook_batch_form_averages_undiscounted_episode_gradients(weights, recorded_steps):
    settings = {"form": "batch", "weights": weights, "steps": 1, "batch_episodes": 3}
    untrained = train_textbook("CartPole-v1", "reinforce", lr=0, **settings)
    recorded_steps.clear()
    run = train_textbook("CartPole-v1", "reinforce", **settings)
    W1, b1, W2, b2 = theta = [p.data.astype(float) for p in untrained.agent.policy.parameters()]

    g, episodes, active_indices = [0] * 4, [[], [], []], [0, 1, 2]
    for step in recorded_steps:
        for i, S, A, terminated in zip([*active_indices], step[0], step[1], step[4], strict=False):
            episodes[i].append((S, A))
            if terminated:
                active_indices.remove(i)
    for episode in episodes:
        for t, (S, A) in enumerate(episode):
            G = len(episode) - t * (weights == "reward-to-go")  # each reward is 1
            h = np.tanh(S @ W1 + b1)
            dz = np.eye(2)[A] - np.exp(h @ W2 + b2) / np.exp(h @ W2 + b2).sum()
            dh = W2 @ dz * (1 - h**2)
            terms = np.outer(S, dh), dh, np.outer(h, dz), dz
            g = [total + G * term / 3 for total, term in zip(g, terms, strict=True)]
    for p, initial, gradient in zip(run.agent.policy.parameters(), theta, g, strict=True):
        assert_allclose(p.data - initial, run.settings.lr * gradient, atol=1e-6)
    assert run.settings.get_textbook_deviations() == []


@pytest.mark.parametrize(
    ("settings", "deviations"),
    [
        ({"algo": "actor-critic", "copies": 24}, ["24 parallel environments"]),
        ({"gamma_t": False}, ["no γᵗ"]),
        ({"gamma_t": False, "gamma": 1}, []),
        ({"form": "batch", "weights": "gae"}, ["gae returns"]),
        ({"form": "batch", "critic_steps": 4}, ["4 critic steps per batch"]),
        ({"form": "batch", "batch_steps": 99}, ["batch size in steps"]),
        ({"optimizer": "adam", "anneal": True}, ["Adam", "annealed learning rates"]),
    ],
)
def test_textbook_overrides_are_reported_as_deviations(settings, deviations):
    run_config = create_config("CartPole-v1", {"textbook": True} | settings)
    assert run_config.settings.get_textbook_deviations() == deviations


@pytest.mark.parametrize("algo", ALGORITHMS)
@pytest.mark.parametrize(
    ("env", "settings", "network_type"),
    [
        ("FrozenLake-v1", {}, TabularFunction),
        ("MountainCar-v0", {}, tg.MLP),
        ("MountainCar-v0", {"bumps": (3, 3)}, tg.LinearFeatures),
        ("CartPole-v1", {"hidden": (8,)}, tg.MLP),
        ("CartPole-v1", {"bumps": ()}, tg.MLP),
    ],
)
def test_textbook_selects_function_approximator(env, settings, network_type, algo):
    run = train_textbook(env, algo, steps=20, **settings)
    assert type(run.agent.policy.inner.network) is network_type
    assert run.settings.get_textbook_deviations() == []


@pytest.mark.parametrize("env", ENVS)
def test_textbook_run_supports_load_config_explain_and_play(env, tmp_path, capsys):
    run_directory = tmp_path / "run"
    run = train_textbook(env, out=run_directory, max_episode_steps=20)
    assert tg.load(run_directory).evaluate(3).mean == run.evaluate(3).mean
    assert are_arrays_equal(
        tg.train(config=run_directory).model_state.state_dict(), run.model_state.state_dict()
    )
    assert main(["explain", str(run_directory)]) == 0
    assert "closed form" in capsys.readouterr().out
    assert main(["play", str(run_directory), "--out", str(tmp_path / "a.gif")]) == 0

    path = run_directory / "settings.json"
    path.write_text(path.read_text().replace('"bump_width": 0.', '"bump_width": 1.'))
    with pytest.raises(ValueError, match="trained with bump_width"):
        tg.load(run_directory)


@pytest.mark.parametrize("textbook", [True, False])
def test_config_replaces_all_defaults_when_textbook_changes(textbook, tmp_path):
    train_textbook("CartPole-v1", "baseline", textbook=not textbook, seed=3, out=tmp_path)
    overrides = {"steps": 300, "eval_episodes": 2, "seed": 3, "textbook": textbook}
    changed = create_config(None, {"textbook": textbook}, tmp_path)
    assert changed.settings == create_config("CartPole-v1", overrides).settings


@pytest.mark.parametrize(
    ("env", "algo", "name", "settings"),
    [
        ("CartPole-v1", "actor-critic", "critic_lr", {"critic_lr": 20}),
        ("CartPole-v1", "baseline", "critic_lr", {"critic_lr": 1, "hidden": (32,)}),
        ("Pendulum-v1", "baseline", "critic_lr", {"critic_lr": 3}),  # the policy overflows first
        ("Pendulum-v1", "baseline", "critic_lr", {"critic_lr": 0.1, "hidden": (32,)}),
        ("Pendulum-v1", "actor-critic", "lr", {"lr": 0.1, "hidden": (32,)}),
        ("Pendulum-v1", "baseline", "lr", {"lr": 1e-4, "hidden": (32,)}),  # in its first episode
        ("Pendulum-v1", "baseline", "lr", {"lr": 0.1}),
        # These two stay finite.
        ("Pendulum-v1", "actor-critic", "lr", {"lr": 10, "steps": 600}),
        ("CartPole-v1", "actor-critic", "critic_lr", {"critic_lr": 10, "steps": 600}),
        ("Pendulum-v1", "reinforce", "lr", {"lr": 0.1, "hidden": (32,)}),
    ],
)
def test_divergence_error_names_learning_rate_to_lower(env, algo, name, settings):
    with pytest.raises(tg.TrainingError, match=f"lower {name} from {settings[name]:g}"):
        train_textbook(env, algo, **{"steps": 20_000} | settings)


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"bumps": (4, 4)}, "needs 4 numbers"),
        ("CartPole-v1", {"bumps": (99, 99, 99, 99)}, "over 10,000 features"),
        ("CartPole-v1", {"scale_observations": True}, "there are RBF features"),
        ("Pendulum-v1", {"initial_std": 2}, "starts at 1"),
        ("Acrobot-v1", {"bump_width": 1}, "no RBF features"),
        ("Blackjack-v1", {"bumps": (3, 3, 3)}, "Box with bounds"),
    ],
)
def test_train_rejects_invalid_rbf_settings(env, settings, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train_textbook(env, out=tmp_path / "run", **settings)
    assert not list(tmp_path.iterdir())
