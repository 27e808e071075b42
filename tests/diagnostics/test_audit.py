"""The theorems behind the estimators, verified exactly on a small MDP with θ and w fixed."""

from functools import partial

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import measure_peak_megabytes
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg import weights as W
from tinygrad_pg.diagnostics.episodes import count_episodes, enumerate_episodes

ONE_HOT, INEXACT_VALUES = np.eye(4), [3.0, -1.0, 7.0, 0.0]
GAMMAS = [0.0, 0.5, 0.9, 1.0]
DISCOUNTED_REWARD_TO_GO = W.with_gamma_t(W.reward_to_go)


@pytest.fixture
def policy():
    return tg.SoftmaxPolicy(tg.MLP([4, 3, 2], np.random.default_rng(1), output_gain=1))


def assert_close(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-10)


def compute_exact_gradient(mdp, policy):
    return tg.flatten(tg.grad(mdp.J(policy(ONE_HOT).probs()), policy.parameters()))


def test_mdp_J_equals_expected_return_over_enumerated_episodes_and_passes_gradcheck(policy):
    mdp, pi = tg.tiny_mdp(), policy(ONE_HOT).probs().data
    episodes = list(enumerate_episodes(mdp, pi))
    assert len(episodes) == count_episodes(mdp, 1e6)
    assert_close(sum(p for p, _ in episodes), 1)
    assert_close(mdp.J(pi), sum(p * (0.9**episode.t @ episode.rewards) for p, episode in episodes))
    tg.gradcheck(lambda z: mdp.J(tg.softmax(z)), [np.log(pi)])


@pytest.mark.parametrize(
    ("p", "expected_gradient"), [(0.5, 2), (0.05, 75.8947), (2 - np.sqrt(2), 0)]
)
def test_short_corridor_J_and_gradient_match_closed_form(p, expected_gradient):
    logit = tg.Tensor(np.log(p / (1 - p)))
    J = tg.short_corridor().J(tg.softmax(logit * np.tile([1, 0], (4, 1))))
    assert_allclose(J.item(), (2 * p - 4) / (p * (1 - p)), rtol=1e-5)
    assert_allclose(tg.grad(J, [logit]), expected_gradient, rtol=1e-4, atol=1e-9)


def test_mdp_env_mean_return_matches_J(policy):
    mdp = tg.tiny_mdp(gamma=1)
    check_env(mdp.env().unwrapped, skip_render_check=True)
    evaluation = tg.evaluate(tg.Agent(policy, tg.Envs(mdp.env).spaces), mdp.env, 3000)
    exact_J = mdp.J(policy(ONE_HOT).probs().data)
    assert abs(evaluation.mean - exact_J) < 4 * evaluation.standard_error


def test_per_reward_gradient_equals_reward_to_go_gradient_on_every_episode(policy):
    theta = policy.parameters()
    for _, episode in enumerate_episodes(tg.tiny_mdp(1), policy(ONE_HOT).probs().data):
        S, A, G = episode.states, episode.actions, W.reward_to_go(episode, 1)
        log_pi = policy(S).log_prob(A)
        surrogate = sum(episode.rewards[k] * log_pi[: k + 1].sum() for k in episode.t)
        expected, _ = tg.policy_gradient(policy, theta, S, A, G)
        assert_close(tg.flatten(tg.grad(surrogate, theta)), tg.flatten(expected))


def test_total_return_and_reward_to_go_are_unbiased(policy):
    mdp = tg.tiny_mdp(gamma=1)
    report = tg.audit({"total": W.total_return, "to go": W.reward_to_go}, mdp, policy=policy)
    means = [stats.mean for stats in report.statistics.values()]
    assert_close(means, [compute_exact_gradient(mdp, policy)] * 2)
    assert report.exact
    assert report["to go"].variance < report["total"].variance


@pytest.mark.parametrize("gamma", GAMMAS)
def test_discounted_estimators_are_unbiased(gamma, policy):
    mdp = tg.tiny_mdp(gamma)
    report = tg.audit(mdp=mdp, policy=policy)
    unbiased_names = ["total return", "reward-to-go", "baseline, true v", "baseline, wrong v"]
    for name in [*unbiased_names, "one-step TD, true v", "all actions, true q"]:
        assert_close(report[name].mean, compute_exact_gradient(mdp, policy))
        assert report[name].unbiased
    assert report["one-step TD, wrong v"].unbiased == (gamma == 0)


@pytest.mark.parametrize("gamma", GAMMAS)
def test_all_actions_satisfies_policy_gradient_theorem(gamma, policy):
    mdp, pi = tg.tiny_mdp(gamma), policy(ONE_HOT).probs().data
    _, q = mdp.compute_values(pi)
    state_distribution, total = mdp.start, 0
    for t in range(mdp.horizon):
        weighted_q = gamma**t * state_distribution[:, None] * q[t]
        total += tg.flatten(tg.all_actions(policy, policy.parameters(), ONE_HOT, weighted_q))
        state_distribution = np.einsum("s,sa,san->n", state_distribution, pi, mdp.transitions)
    assert_close(total, compute_exact_gradient(mdp, policy))


def test_all_actions_is_zero_for_state_dependent_baseline(policy):
    b = np.repeat(INEXACT_VALUES, 2).reshape(4, 2)
    assert_close(tg.flatten(tg.all_actions(policy, policy.parameters(), ONE_HOT, b)), 0)


def test_baseline_preserves_mean_and_reduces_variance(policy):
    estimators = {
        "no baseline": DISCOUNTED_REWARD_TO_GO,
        "baseline": W.with_gamma_t(W.minus_baseline(W.reward_to_go)),
        "reference": W.with_gamma_t(lambda b, gamma: W.reward_to_go(b, gamma) - b.values),
    }
    report = tg.audit(estimators, policy=policy)
    assert_close(report["baseline"].mean, report["no baseline"].mean)
    assert_close(report["baseline"].variance, report["reference"].variance)
    assert report["baseline"].variance < report["no baseline"].variance / 5


def test_audit_statistics_match_closed_form_on_bandit():
    bandit = tg.MDP(np.ones((1, 2, 1)), [[4, 0]], [1], horizon=1)
    uniform = tg.SoftmaxPolicy(tg.LinearFeatures(lambda s: s, (1, 2)))
    report = tg.audit({"R": W.reward_to_go, "−R": lambda b, _: -b.rewards}, bandit, policy=uniform)
    # g is [2, −2] or [0, 0], each with probability ½.
    assert_close(
        [report.J, *report.gradient, report["R"].variance, report["R"].angle], [2, 1, -1, 2, 0]
    )
    assert_close([report["−R"].bias, report["−R"].angle], [np.sqrt(8), 180])


BIASED_ESTIMATORS = {
    "no γᵗ": W.reward_to_go,
    "omits R_{t+1}": W.with_gamma_t(lambda b, gamma: W.reward_to_go(b, gamma) - b.rewards),
    "action-dependent baseline": W.with_gamma_t(lambda b, g: W.reward_to_go(b, g) - 3 * b.actions),
}


@pytest.mark.parametrize("name", BIASED_ESTIMATORS)
def test_audit_detects_biased_estimator(name):
    report = tg.audit(BIASED_ESTIMATORS[name])
    assert not report
    assert not report.unbiased
    assert "BIASED" in str(report)


def test_adding_previous_reward_is_unbiased():
    def add_previous_reward(batch, gamma):
        previous_rewards = np.where(batch.t > 0, np.roll(batch.rewards, 1), 0)
        return gamma**batch.t * (previous_rewards / gamma + W.reward_to_go(batch, gamma))

    assert tg.audit(add_previous_reward)["add_previous_reward"].bias < 1e-10


def test_batch_mean_baseline_shrinks_gradient_and_leave_one_out_is_unbiased():
    tiny = tg.tiny_mdp()
    mdp = tg.MDP(tiny.transitions, tiny.rewards, tiny.start, 2, terminal=[3])

    def subtract_batch_mean(batch, gamma):
        G = W.total_return(batch, gamma)
        return G - G[batch.t == 0].mean()

    estimators = {
        "batch mean": subtract_batch_mean,
        "leave-one-out": W.minus_time_mean(W.reward_to_go),
    }
    report = tg.audit(estimators, mdp, episodes=2)
    assert report.exact
    assert_close(report["batch mean"].mean, report.gradient / 2)
    assert_close(report["leave-one-out"].mean, report.gradient)


@pytest.mark.slow
def test_sampled_audit_matches_exact_audit_within_standard_errors():
    estimators = {"unbiased": W.textbook, "biased": W.with_gamma_t(W.td_error)}
    exact, sampled = (tg.audit(estimators, values=INEXACT_VALUES, samples=n) for n in (None, 3000))
    for name in estimators:
        expected, actual = exact[name], sampled[name]
        tolerance = 4 * actual.bias_error + 1e-12  # bias_error may be 0
        assert np.linalg.norm(expected.mean - actual.mean) < tolerance
        assert abs(expected.variance - actual.variance) < 4 * actual.variance_error
        assert expected.unbiased == actual.unbiased == (name == "unbiased")
    assert not tg.audit(W.textbook, tg.short_corridor(), samples=100).exact


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"transitions": np.full((2, 1, 2), 0.6)}, "sum to 1"),
        ({"rewards": [1, 2]}, r"rewards.*\(2, 1\)"),
        ({"start": [2, -1]}, "start"),
        ({"horizon": 10**9}, "limits"),
        ({"gamma": 1.5}, "gamma"),
        ({"terminal": [False, True]}, "state indices"),
        ({"terminal": [0]}, "cannot start"),
    ],
)
def test_mdp_rejects_invalid_arguments(overrides, message):
    valid_kwargs = {
        "transitions": np.full((2, 1, 2), 0.5),
        "rewards": [[1], [2]],
        "start": [1, 0],
        "horizon": 2,
    }
    with pytest.raises(ValueError, match=message):
        tg.MDP(**valid_kwargs | overrides)


def test_audit_detects_estimator_that_mixes_episodes():
    report = tg.audit(lambda b, gamma: gamma ** np.arange(len(b.t)) * W.reward_to_go(b, gamma))
    assert not report.unbiased
    assert "MIXES EPISODES" in str(report)


def test_audit_detects_estimator_that_ignores_truncation():
    report = tg.audit(lambda b, g: g**b.t * W.discounted_sums(b.rewards, g, b.terminated))
    assert not report.unbiased
    assert "a time limit truncated" in " ".join(str(report).split())


@pytest.mark.parametrize("episodes", [1, 2])
def test_audit_detects_stateful_estimator(episodes):
    returns = [0.0]

    def subtract_running_mean(batch, gamma):
        b = np.mean(returns[-5:])
        returns.append(batch.rewards.sum())
        return DISCOUNTED_REWARD_TO_GO(batch, gamma) - b

    report = tg.audit(subtract_running_mean, episodes=episodes, samples=100)
    assert (report["subtract_running_mean"].verdict, report.unbiased) == ("KEEPS STATE", False)
    assert "keeps state between calls" in " ".join(str(report).split())


@pytest.mark.slow
def test_sampled_audit_detects_bias_and_is_inconclusive_for_high_variance():
    estimators = {
        "doubled": lambda batch, gamma: 2 * DISCOUNTED_REWARD_TO_GO(batch, gamma),
        "no γᵗ": W.reward_to_go,
        "unbiased": DISCOUNTED_REWARD_TO_GO,
        "noisy": lambda batch, gamma: (
            DISCOUNTED_REWARD_TO_GO(batch, gamma) + 1000 * batch.states[:, 1]
        ),
    }
    verdicts = [stats.verdict for stats in tg.audit(estimators, episodes=2).statistics.values()]
    assert verdicts == ["BIASED", "BIASED", "none seen", "too few samples"]
    assert not tg.audit(estimators["noisy"], episodes=2, samples=100).unbiased


def test_sampled_audit_is_inconclusive_when_no_reward_is_sampled():
    n = 30  # action 1 advances along a chain with a reward at its end; action 0 resets to state 0
    transitions = np.eye(n)[[[0, min(s + 1, n - 1)] for s in range(n)]]
    chain = tg.MDP(transitions, np.outer(np.eye(n)[-2], [0, 1]), np.eye(n)[0], n, terminal=[n - 1])
    report = tg.audit({"unbiased": DISCOUNTED_REWARD_TO_GO}, chain, samples=100)
    assert (report["unbiased"].variance, report["unbiased"].verdict) == (0, "too few samples")


@pytest.mark.slow
def test_audit_peak_memory_is_bounded_for_long_horizon():
    # 100 copies of P would take 64 MB, and 100 episodes of one-hot states as much.
    P = np.full((200, 2, 200), 1 / 200)
    mdp = tg.MDP(P, np.tile([0, 1], (200, 1)), P[0, 0], horizon=100)
    uniform = tg.SoftmaxPolicy(tg.LinearFeatures(lambda s: np.ones((len(s), 1)), (1, 2)))
    run_audit = partial(tg.audit, W.textbook, mdp, policy=uniform, samples=100)
    assert measure_peak_megabytes(run_audit) < 12
    assert_allclose(run_audit().gradient, [-25, 25])  # J = 100 π(1), and π(1) π(0) = ¼


def test_mdp_J_has_second_derivatives():
    tg.gradcheck(lambda z: tg.tiny_mdp().J(tg.softmax(z)), [np.arange(8.0).reshape(4, 2) % 3])
