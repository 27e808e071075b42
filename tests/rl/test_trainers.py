"""Each trainer replays a scripted episode, and must reach parameters that are computed by hand.

The policy has logits [θs, 0], so π(0|s) = sigmoid(θs). The critic is v̂(s) = ws.
"""

import itertools
import math

import numpy as np
import pytest
from gymnasium.spaces import Box
from helpers import ScriptedEnv, measure_peak_megabytes
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.rl.gradients import CHUNK_SIZE

S, R = [1.0, -2.0, 0.5, 3.0], [1.0, 0.5, 2.0]
THETA, W, ALPHA, ALPHA_W, GAMMA = 0.3, 0.2, 0.1, 0.05, 0.9
G = [1 + 0.9 * 0.5 + 0.81 * 2, 0.5 + 0.9 * 2, 2]


def compute_score(theta, s, a):
    return ((a == 0) - 1 / (1 + math.exp(-theta * s))) * s


class TrainerHarness:
    def __init__(self, *scripts, w=W, maximize=True):
        self.scripted_envs = scripts or [ScriptedEnv(S, R)]
        self.envs = tg.Envs(iter(self.scripted_envs).__next__, len(self.scripted_envs))
        self.policy = tg.SoftmaxPolicy(tg.LinearFeatures(lambda s: s[:, None] * [[1], [0]], 1))
        self.critic = tg.ValueFunction(tg.LinearFeatures(lambda s: s, (1, 1)))
        (self.theta,), (self.w,) = self.policy.parameters(), self.critic.parameters()
        self.theta.data, self.w.data = [THETA], [[w]]
        self.maximize = maximize

    def run_trainer(self, trainer, updates=1, critic=False, **options):
        if critic:
            optimizer = tg.SGD([self.w], ALPHA_W, maximize=self.maximize)
            options = {"critic": self.critic, "critic_optimizer": optimizer} | options
        optimizer, rng = (
            tg.SGD([self.theta], ALPHA, maximize=self.maximize),
            np.random.default_rng(0),
        )
        generator = trainer(self.envs, self.policy, optimizer, rng, **{"gamma": GAMMA} | options)
        return list(itertools.islice(generator, updates))

    def assert_parameters(self, theta, w=W):
        assert_allclose([self.theta.item(), self.w.item()], [theta, w], rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "long", "short", "divisor"),
    [
        ({"gamma": 1, "weights": tg.weights.total_return}, [3.5, 3.5, 3.5], 4, 2),
        ({"gamma": 1}, [3.5, 2.5, 2], 4, 2),
        ({}, [G[0], 0.9 * G[1], 0.81 * G[2]], 4, 2),
        ({"weights": tg.weights.reward_to_go, "divide_by_steps": True}, G, 4, 4),
    ],
)
def test_reinforce_matches_hand_computed_update(options, long, short, divisor):
    harness = TrainerHarness(ScriptedEnv(S, R), ScriptedEnv([2, 7], [4]))
    (update,) = harness.run_trainer(tg.reinforce, **options)
    first, second = (env.received_actions for env in harness.scripted_envs)
    g = sum(long[t] * compute_score(THETA, S[t], first[t]) for t in range(3))
    g = (g + short * compute_score(THETA, 2, second[0])) / divisor
    harness.assert_parameters(THETA + ALPHA * g)
    assert (update.steps, sorted(update.returns)) == (4, [3.5, 4])
    assert_allclose(update.gradient_norm, abs(g))


@pytest.mark.parametrize("ending", ["terminated", "truncated"])
@pytest.mark.parametrize("maximize", [True, False])
def test_reinforce_with_baseline_matches_hand_computed_update(ending, maximize):
    harness = TrainerHarness(ScriptedEnv(S, R, ending), maximize=maximize)
    harness.run_trainer(tg.reinforce, critic=True)
    A, delta = harness.scripted_envs[0].received_actions, [G[t] - W * S[t] for t in range(3)]
    harness.assert_parameters(
        THETA
        + ALPHA * sum(GAMMA**t * delta[t] * compute_score(THETA, S[t], A[t]) for t in range(3)),
        W + ALPHA_W * sum(delta[t] * S[t] for t in range(3)) / 3,
    )


@pytest.mark.parametrize("gamma_t", [True, False])
@pytest.mark.parametrize("baseline", [False, True])
def test_reinforce_stepwise_matches_hand_computed_updates(baseline, gamma_t):
    harness = TrainerHarness()
    harness.run_trainer(
        tg.reinforce_stepwise, 2, baseline, **({} if gamma_t else {"gamma_t": False})
    )
    theta, w = THETA, W
    for t, a in zip([0, 1, 2] * 2, harness.scripted_envs[0].received_actions, strict=True):
        delta = G[t] - baseline * w * S[t]
        w += baseline * ALPHA_W * delta * S[t]
        theta += ALPHA * GAMMA ** (t * gamma_t) * delta * compute_score(theta, S[t], a)
    harness.assert_parameters(theta, w)


@pytest.mark.parametrize("ending", ["terminated", "truncated", "both"])
def test_actor_critic_matches_textbook_pseudocode(ending):
    harness = TrainerHarness(ScriptedEnv(S, R, ending))
    harness.run_trainer(tg.actor_critic, 6, critic=True)
    theta, w, actions = THETA, W, iter(harness.scripted_envs[0].received_actions)
    for _ in range(2):
        discount = 1
        for t in range(3):
            v_next = 0 if t == 2 and ending != "truncated" else w * S[t + 1]
            delta = R[t] + GAMMA * v_next - w * S[t]
            w += ALPHA_W * delta * S[t]
            theta += ALPHA * discount * delta * compute_score(theta, S[t], next(actions))
            discount *= GAMMA
    harness.assert_parameters(theta, w)


def test_actor_critic_averages_sub_environments_and_skips_resets():
    harness = TrainerHarness(ScriptedEnv(S, R), ScriptedEnv([2, 7], [4]))
    updates = harness.run_trainer(tg.actor_critic, 4, critic=True)
    actions = [iter(env.received_actions) for env in harness.scripted_envs]
    short = (1, 2, 4, 0, 0)  # env_index, s, r, s′ (0 if terminal), t
    theta, w = THETA, W
    for transitions in [
        [(0, 1, 1, -2, 0), short],
        [(0, -2, 0.5, 0.5, 1)],
        [(0, 0.5, 2, 0, 2), short],
        [(0, 1, 1, -2, 0), short],  # both had ended, so both were reset at once
    ]:
        d_theta = d_w = 0
        for env_index, s, r, s_next, t in transitions:
            delta = r + GAMMA * w * s_next - w * s
            d_w += delta * s / len(transitions)
            d_theta += (
                GAMMA**t
                * delta
                * compute_score(theta, s, next(actions[env_index]))
                / len(transitions)
            )
        theta, w = theta + ALPHA * d_theta, w + ALPHA_W * d_w
    harness.assert_parameters(theta, w)
    assert [(u.steps, u.returns) for u in updates] == [(2, [4]), (3, []), (5, [3.5, 4]), (7, [4])]


def test_actor_critic_standardizes_across_sub_environments():
    harness = TrainerHarness(ScriptedEnv([1, 0], [1]), ScriptedEnv([2, 0], [9]))
    harness.run_trainer(tg.actor_critic, critic=True, standardize=True)
    a, b = (env.received_actions[0] for env in harness.scripted_envs)
    expected = THETA + ALPHA * (compute_score(THETA, 2, b) - compute_score(THETA, 1, a)) / 2
    assert_allclose(harness.theta.item(), expected, rtol=1e-7)


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1), ("both", 1)])
def test_critic_target_bootstraps_only_on_truncation(ending, target):
    bootstrapped = {"critic_targets": tg.weights.n_step_return(1)}
    for trainer, options in [(tg.actor_critic, {}), (tg.reinforce, bootstrapped)]:
        harness = TrainerHarness(ScriptedEnv([4, 10], [1], ending), w=1)
        (update,) = harness.run_trainer(trainer, critic=True, **options)
        assert (update.values, update.targets) == (4, target)
        assert_allclose(harness.w.item(), 1 + ALPHA_W * (target - 4) * 4)


TRAINERS = [tg.reinforce, tg.reinforce_stepwise, tg.actor_critic]


@pytest.mark.parametrize("trainer", TRAINERS)
def test_trainer_adds_entropy_bonus(trainer):
    harness = TrainerHarness(ScriptedEnv([2, 0], [0]), w=0)
    harness.run_trainer(trainer, critic=True, entropy_bonus=0.5)
    z = THETA * 2
    p = 1 / (1 + math.exp(-z))
    harness.assert_parameters(THETA + ALPHA * 0.5 * -z * p * (1 - p) * 2, 0)  # dH/dz = −z p (1 − p)


@pytest.mark.parametrize("trainer", TRAINERS)
def test_trainer_clips_action_for_env_and_scores_unclipped_sample(trainer):
    class StubGenerator:
        def standard_normal(self, shape):
            return np.full(shape, 1.5)

        def permutation(self, n):
            return np.arange(n)

    env = ScriptedEnv([0, 0], [1], actions=Box(-1, 1, (1,)))
    mean, critic = tg.Linear(1, 1, gain=0), tg.ValueFunction(tg.Linear(1, 1, gain=0))
    mean.b.data = [1.5]
    arguments = (
        tg.Envs(lambda: env),
        tg.GaussianPolicy(mean, [0.0]),
        tg.SGD([mean.b], 1),
        StubGenerator(),
    )
    next(trainer(*arguments, critic=critic, critic_optimizer=tg.SGD(critic.parameters(), 0)))
    assert env.received_actions == [1]
    assert mean.b.item() == 1.5 + 1.5


@pytest.mark.parametrize("trainer", TRAINERS)
@pytest.mark.parametrize(
    ("script", "field"), [(([1, 2], [np.nan]), "reward"), (([1, np.inf], [1]), "observation")]
)
def test_trainer_names_non_finite_env_output_and_changes_nothing(trainer, script, field):
    harness = TrainerHarness(ScriptedEnv(*script))
    with pytest.raises(ValueError, match=f"{field} .* step 1"):
        harness.run_trainer(trainer, critic=True)
    harness.assert_parameters(THETA)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (lambda batch, gamma: batch.rewards[:, None], r"\(3,\).*\(3, 1\)"),
        (lambda batch, gamma: tg.Tensor(batch.rewards), "detach"),
        (lambda batch, gamma: batch.rewards * np.nan, "finite"),
        (lambda batch, gamma: batch.rewards.__imul__(2), "read-only"),
    ],
)
@pytest.mark.parametrize("argument", ["weights", "critic_targets"])
def test_reinforce_rejects_invalid_weights_and_targets(weights, message, argument):
    with pytest.raises((ValueError, TypeError, FloatingPointError), match=message):
        TrainerHarness().run_trainer(tg.reinforce, critic=True, **{argument: weights})


@pytest.mark.parametrize("trainer", TRAINERS)
def test_trainer_rejects_critic_with_column_output(trainer):
    harness = TrainerHarness()
    harness.critic = harness.critic.network
    with pytest.raises(ValueError, match=r"\(\d,\).*\(\d, 1\)|\(\d, 1\).*\(\d,\)"):
        harness.run_trainer(trainer, critic=True)


def test_policy_gradient_sums_chunks():
    rng = np.random.default_rng(0)
    policy = tg.GaussianPolicy(tg.MLP([3, 4, 2], rng))
    n = 2 * CHUNK_SIZE + 300
    states, actions, weights = rng.normal(size=(n, 3)), rng.normal(size=(n, 1)), rng.random(n)
    g, entropy = tg.policy_gradient(policy, policy.parameters(), states, actions, weights)
    log_pi = policy(states).log_prob(actions)
    assert_allclose(
        tg.flatten(g), tg.flatten(tg.grad((log_pi * weights).sum(), policy.parameters()))
    )
    # The entropy comes from at most 1,024 transitions, so it is exact for a batch of that size.
    assert abs(entropy + log_pi.data.mean()) < 4 * log_pi.data.std() / np.sqrt(1024)
    subset = states[:1024], actions[:1024], weights[:1024]
    assert_allclose(tg.policy_gradient(policy, [], *subset)[1], -log_pi.data[:1024].mean())


def test_reinforce_sums_chunks_with_entropy_bonus(monkeypatch):
    monkeypatch.setattr("tinygrad_pg.rl.gradients.CHUNK_SIZE", 2)
    harness = TrainerHarness()
    harness.run_trainer(tg.reinforce, entropy_bonus=0.5)
    g = 0
    for t, a in enumerate(harness.scripted_envs[0].received_actions):
        p = 1 / (1 + math.exp(-THETA * S[t]))
        entropy_gradient = -THETA * S[t] * p * (1 - p) * S[t]
        g += GAMMA**t * G[t] * compute_score(THETA, S[t], a) + 0.5 * entropy_gradient
    harness.assert_parameters(THETA + ALPHA * g)


def test_reinforce_averages_over_episodes_not_sub_environments():
    harness = TrainerHarness(ScriptedEnv([2, 7], [4]))
    harness.run_trainer(tg.reinforce, batch_episodes=3)
    harness.assert_parameters(
        THETA
        + ALPHA
        * sum(4 * compute_score(THETA, 2, a) for a in harness.scripted_envs[0].received_actions)
        / 3
    )


@pytest.mark.parametrize("trainer", TRAINERS)
def test_trainer_rejects_optimizer_of_other_module(trainer):
    harness = TrainerHarness()
    with pytest.raises(ValueError, match="none of the critic's parameters"):
        harness.run_trainer(trainer, critic=True, critic_optimizer=tg.SGD([harness.theta], 0.1))


def test_gradient_memory_is_independent_of_chunk_count(monkeypatch):
    monkeypatch.setattr("tinygrad_pg.rl.gradients.CHUNK_SIZE", 1)
    rng, step_count = np.random.default_rng(0), 100
    policy = tg.SoftmaxPolicy(tg.MLP([1, 350, 350, 2], rng))  # one gradient takes 1 MB
    theta, ones = policy.parameters(), np.ones(step_count)
    envs = tg.Envs(lambda: ScriptedEnv(np.ones(step_count + 1), ones))
    trainer = tg.reinforce(envs, policy, tg.SGD(theta, 0), rng)
    assert measure_peak_megabytes(lambda: next(trainer)) < 20
    arguments = policy, theta, ones[:, None], ones.astype(int), ones
    assert measure_peak_megabytes(lambda: tg.policy_gradient(*arguments)) < 20
