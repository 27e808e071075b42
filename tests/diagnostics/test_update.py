"""`explain_update` and its page show the update that the trainer computes."""

import copy

import gymnasium as gym
import numpy as np
import pytest
from helpers import ScriptedEnv, parse_page_data
from numpy.testing import assert_allclose

import tinygrad_pg as tg

W = tg.weights
WEIGHT_FUNCTIONS = {
    "total return": W.total_return,
    "reward-to-go": W.with_gamma_t(W.reward_to_go),
    "baseline": W.textbook,
    "TD error": W.with_gamma_t(W.td_error),
}


def train_briefly(env, **settings):
    settings = {"steps": 600, "hidden": (4,), "gamma_t": True, "bootstrap": False} | settings
    return tg.train(env, batch_episodes=2, eval_episodes=2, progress=False, **settings)


@pytest.fixture(scope="module", params=["CartPole-v1", "Pendulum-v1"])
def run(request):
    return train_briefly(request.param, max_episode_steps=25)


@pytest.mark.parametrize("estimator_name", WEIGHT_FUNCTIONS)
def test_explain_update_matches_reinforce_step(run, estimator_name):
    theta_before = tg.flatten(p.data for p in run.agent.policy.parameters())
    update = tg.explain_update(run, seed=3)
    assert np.array_equal(tg.flatten(p.data for p in run.agent.policy.parameters()), theta_before)

    policy, critic = copy.deepcopy((run.agent.policy, run.critic))
    pi_before = policy(update.episode.states)
    next(
        tg.reinforce(
            tg.Envs(run.make_env, 1, seed=3),
            policy,
            tg.SGD(policy.parameters(), update.lr[estimator_name]),
            np.random.default_rng(3),
            gamma=run.settings.gamma,
            weights=WEIGHT_FUNCTIONS[estimator_name],
            critic=critic,
            critic_optimizer=tg.SGD(critic.parameters(), 0),
        )
    )
    change = tg.flatten(p.data for p in policy.parameters()) - theta_before
    assert np.abs(change).max() > 0.01
    assert_allclose(tg.flatten(update.changes[estimator_name].values()), change, atol=1e-6)

    data = parse_page_data(update.render_html())
    (estimator,) = [x for x in data["estimators"] if x["name"] == estimator_name]
    assert_allclose(np.array(estimator["deltaTheta"], float), change, rtol=1e-3, atol=1e-6)
    terms = np.array(estimator["terms"], float)
    assert (np.abs(terms.sum(1) - change) <= 1e-3 * np.abs(terms).sum(1) + 1e-6).all()
    for pi, outputs in [
        (pi_before, data["outputsBefore"]),
        (policy(update.episode.states), [x[0] for x in estimator["fullChanges"]]),
    ]:
        expected = (
            pi.probs().data
            if run.agent.spaces.is_discrete
            else np.hstack([pi.mean.data, pi.std.data])
        )
        assert_allclose(np.array(outputs, float), expected, rtol=1e-3, atol=1e-5)


def test_single_term_changes_probability_with_sign_of_weight(run):
    data = parse_page_data(tg.explain_update(run).render_html())
    for estimator in data["estimators"]:
        for t, options in enumerate(estimator["sliderOptions"]):
            assert [w for w, tick in options if tick is None] == [estimator["weights"][t]]
            tick_weights = {tick: float(w) for w, tick in options}
            assert tick_weights[4] < tick_weights[5] == 0 < tick_weights[6]
            directions = [relative_change[-4:] for *_, relative_change in data["tickChanges"][t]]
            assert directions[4:7] == ["less", "", "more"]


def test_explain_update_matches_closed_form_on_two_step_mdp():
    """Rewards 1 and 2, γ = ½, and a tabular policy that starts with π = (½, ½)."""
    mdp = tg.MDP(np.eye(3)[[[1, 1], [2, 2], [2, 2]]], [[1, 1], [2, 2], [0, 0]], [1, 0, 0], 2)
    run = tg.train(mdp.env, "reinforce", textbook=True, gamma=0.5, lr=0, steps=1, progress=False)
    update = tg.explain_update(run, lr=0.5)
    assert update.weights["total return"].tolist() == [2, 2]
    assert update.weights["reward-to-go"].tolist() == [2, 1]
    assert_allclose(update.episode.values, [2, 2], atol=0.02)  # the fitted critic
    estimator = parse_page_data(update.render_html())["estimators"][1]
    assert estimator["substitutedFormulas"] == ["1 × 2", "0.5 × 2"]
    # The logits change by ±α w/2 = ±½, so the action that was taken gets sigmoid(1) = 0.7311.
    assert estimator["termChanges"][0][0][update.episode.actions[0]] == "0.7311"
    assert estimator["termChanges"][0][2] == "46% more"


@pytest.mark.parametrize("env", ["CartPole-v1", "Pendulum-v1"])
@pytest.mark.slow
def test_substituted_formulas_evaluate_to_weights(env):
    for estimator in parse_page_data(tg.explain_update(env).render_html())["estimators"]:
        formulas = estimator["substitutedFormulas"]
        values = [eval(x.replace("×", "*").replace("−", "-")) for x in formulas]
        assert_allclose(values, np.array(estimator["weights"], float), rtol=2e-3, atol=0.2)


@pytest.mark.slow
def test_explain_update_supports_long_zero_reward_episode_and_closure_policy():
    def make_policy(spaces, rng):
        network = tg.MLP([1, 40, 2], rng)
        return tg.SoftmaxPolicy(lambda s: 2 * network(s))

    run = train_briefly(
        lambda: ScriptedEnv(np.zeros(1202), np.zeros(1201)), steps=1, policy=make_policy
    )
    data = parse_page_data(tg.explain_update(run).render_html())
    assert (len(data["steps"]), len(data["parameters"]), data["parameterCount"]) == (
        1000,
        50,
        "162",
    )
    assert set(data["estimators"][0]["deltaTheta"]) == {"0"}


def test_explain_update_rejects_custom_distribution():
    class CustomPolicy(tg.SoftmaxPolicy):
        def __call__(self, states):
            pi = super().__call__(states)
            return type("CustomDistribution", (), {"sample": pi.sample, "log_prob": pi.log_prob})()

    run = train_briefly(
        lambda: gym.make("CartPole-v1"),
        policy=lambda spaces, rng: CustomPolicy(tg.Linear(4, 2, rng)),
    )
    with pytest.raises(TypeError, match="Categorical or a Gaussian, not CustomDistribution"):
        tg.explain_update(run)
