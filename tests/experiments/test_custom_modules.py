"""Custom policies and critics are trained, saved and loaded without changing their behavior."""

import copy
import runpy
from functools import partial
from types import ModuleType

import gymnasium as gym
import numpy as np
import pytest
from helpers import ROOT, ScriptedEnv, are_arrays_equal
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg

train_briefly = partial(tg.train, progress=False, steps=600, eval_episodes=2)
STATES = np.random.default_rng(0).normal(size=(6, 4))
OTHER_MODULE = ModuleType("other_module")
OTHER_MODULE.network = tg.Linear(4, 2, gain=0)


def compute_logits(run):
    return run.agent.policy(STATES).logits.data


def test_network_in_bound_method_is_trained_and_saved(tmp_path):
    def create_policy(spaces, rng):
        return tg.GaussianPolicy(tg.Linear(3, 1, gain=0).__call__, [0.0])

    trained = train_briefly("Pendulum-v1", policy=create_policy, out=tmp_path)
    loaded = tg.load(tmp_path, policy=create_policy)
    means = [run.agent.policy(np.eye(3)).mean.data for run in (trained, loaded)]
    assert means[0].all()
    assert_allclose(*means)


class LinearPolicy(tg.Module):
    """Logits b + s W, where W = get_weights(self). `value` is create_value(self, random array)."""

    def __init__(self, create_value, get_weights, spaces, rng):
        self.b, self.get_weights = tg.Tensor(np.zeros(2)), get_weights
        self.value = create_value(self, rng.normal(size=(4, 2)))

    def __call__(self, states):
        return tg.Categorical(self.b + tg.Tensor(states) @ self.get_weights(self))


def create_scaled_parameter(module, array):
    module.unscaled = tg.Tensor(array)
    return module.unscaled * 0.01


def get_lazy_parameter(module):
    return vars(module).setdefault("lazy", tg.Tensor(np.zeros((4, 2))))


NOT_A_LEAF, NOT_REGISTERED = "output of multiply", r"was not in policy\.parameters\(\)"


@pytest.mark.parametrize(
    ("create_value", "get_weights", "message"),
    [
        (lambda _, x: tg.Tensor(x) * 0.01, lambda module: module.value, NOT_A_LEAF),
        (create_scaled_parameter, lambda module: module.value, NOT_A_LEAF),
        (lambda _, x: {tg.Tensor(x)}, lambda module: min(module.value, key=id), NOT_REGISTERED),
        (lambda *_: None, lambda module: OTHER_MODULE.network.W, NOT_REGISTERED),
        (lambda *_: None, get_lazy_parameter, NOT_REGISTERED),
    ],
)
def test_train_rejects_untrainable_policy_tensor(create_value, get_weights, message, tmp_path):
    policy = partial(LinearPolicy, create_value, get_weights)
    with pytest.raises(ValueError, match=rf"policy uses a Tensor of shape \(4, 2\).*{message}"):
        train_briefly("CartPole-v1", policy=policy, out=tmp_path / "run")
    assert not list(tmp_path.iterdir())


def test_train_rejects_untrainable_critic_tensor():
    def create_critic(spaces, rng):
        scale, network = 2 * tg.Tensor(1.0), tg.Linear(4, 1, rng)
        return tg.ValueFunction(lambda states: scale * network(states))

    with pytest.raises(ValueError, match="critic uses a Tensor"):
        train_briefly("CartPole-v1", critic=create_critic)


def test_train_accepts_constant_array_and_input_wrapped_in_tensor():
    policy = partial(LinearPolicy, lambda _, x: x, lambda module: module.value)
    assert train_briefly("CartPole-v1", policy=policy).agent.policy.inner.b.data.all()


def create_mlp_policy(preprocess, spaces, rng):
    network = tg.MLP([4, 8, 2], rng)
    return tg.SoftmaxPolicy(lambda states: network(preprocess(states)))


def test_load_rejects_policy_with_different_outputs(tmp_path):
    shared_rng = np.random.default_rng(1)  # not the run's, so each policy gets another array
    random_policy = partial(
        LinearPolicy, lambda *_: [shared_rng.normal(size=(4, 2))], lambda module: module.value[0]
    )
    for name, saved_policy, other_policy in [
        ("array", random_policy, random_policy),
        ("function", partial(create_mlp_policy, np.tanh), partial(create_mlp_policy, np.sin)),
    ]:
        run = train_briefly("CartPole-v1", policy=saved_policy, out=tmp_path / name)
        with pytest.raises(ValueError, match=r"policy .* does not reproduce the saved outputs"):
            tg.load(tmp_path / name, policy=other_policy)

    tg.load(tmp_path / "function", policy=saved_policy).save(tmp_path / "resaved")
    loaded = tg.load(tmp_path / "resaved", policy=saved_policy)
    assert_allclose(compute_logits(loaded), compute_logits(run))
    with pytest.raises(ValueError, match="saved outputs"):
        tg.load(tmp_path / "resaved", policy=other_policy)


def test_load_restores_buffers_exactly(tmp_path):
    shared_rng = np.random.default_rng(1)

    def create_value(module, _):
        module.call_count = None
        return shared_rng.normal(size=(4, 2))

    def get_weights(module):
        module.call_count = (module.call_count or 0) + 1
        return module.value * module.call_count / 100

    policy = partial(LinearPolicy, create_value, get_weights)
    run = train_briefly("CartPole-v1", policy=policy, out=tmp_path)
    assert_array_equal(compute_logits(tg.load(tmp_path, policy=policy)), compute_logits(run))


class RunningMeanPolicy(tg.Module):
    """Centers its input on a running mean, which each call updates in place."""

    def __init__(self, spaces, rng):
        self.network, self.mean = tg.Linear(4, 2, rng), np.zeros(4)

    def __call__(self, states):
        self.mean += 0.9 * (states.mean(axis=0) - self.mean)
        return tg.Categorical(self.network(states - self.mean))


def test_save_plot_and_load_do_not_update_running_mean(tmp_path):
    run = train_briefly("CartPole-v1", policy=RunningMeanPolicy)
    expected_mean = run.agent.policy.inner.mean.copy()
    assert expected_mean.all()
    run.save(tmp_path)
    tg.plot(run)
    assert_array_equal(run.agent.policy.inner.mean, expected_mean)
    loaded = tg.load(tmp_path, policy=RunningMeanPolicy)
    assert_array_equal(loaded.agent.policy.inner.mean, expected_mean)


def test_load_rejects_critic_with_different_outputs(tmp_path):
    def create_critic(scale, spaces, rng):
        network = tg.Linear(4, 1, rng)
        return tg.ValueFunction(lambda states: scale * network(states))

    train_briefly("CartPole-v1", critic=partial(create_critic, 1), out=tmp_path)
    tg.load(tmp_path, critic=partial(create_critic, 1))
    with pytest.raises(ValueError, match=r"critic .* does not reproduce the saved outputs"):
        tg.load(tmp_path, critic=partial(create_critic, 2))


def test_policy_with_dropout_loads_and_is_reproducible(tmp_path):
    def create_policy(spaces, rng):
        return create_mlp_policy(lambda x: x * (rng.random(x.shape) < 0.8), spaces, rng)

    run = train_briefly("CartPole-v1", policy=create_policy, out=tmp_path)
    assert tg.load(tmp_path, policy=create_policy).steps == run.steps
    assert are_arrays_equal(train_briefly("CartPole-v1", policy=create_policy).history, run.history)


def test_action_value_critic_is_trained_and_loaded_with_custom_trainer(tmp_path):
    class QFunction(tg.Linear):
        def __call__(self, states, actions):
            return super().__call__(states)[np.arange(len(actions)), actions]

    def train_critic(setup):
        while True:
            batch = setup.collect()
            q = setup.critic(batch.states, batch.actions)
            setup.critic_optimizer.ascend(tg.grad(q.mean(), setup.critic.parameters()))
            yield tg.Update(setup.envs.steps, setup.envs.take_returns(), 0, 0)

    custom = {"critic": lambda spaces, rng: QFunction(4, 2, gain=0), "trainer": train_critic}
    train_briefly("CartPole-v1", out=tmp_path, **custom)
    assert tg.load(tmp_path, **custom).critic.inner.b.data.all()


@pytest.fixture(scope="module", params=["CartPole-v1", "Pendulum-v1"])
def env_and_solved_run(request):
    return request.param, tg.train(request.param, "actor-critic", progress=False)


def is_near_score(returns, run):
    return abs(np.mean(returns) - run.score.mean) < 40


@pytest.mark.slow
def test_agent_policy_takes_raw_observations(env_and_solved_run):
    env, run = env_and_solved_run
    envs = tg.Envs(env, 100)
    tg.collect(envs, run.agent.policy, np.random.default_rng(0))
    assert is_near_score(envs.take_returns(), run)
    assert is_near_score(tg.evaluate(tg.Agent(run.agent.policy, envs.spaces), env).returns, run)


@pytest.mark.slow
def test_normalizing_trained_module_twice_raises(env_and_solved_run):
    env, run = env_and_solved_run
    train_copy = partial(
        train_briefly, env, policy=lambda *_: copy.deepcopy(run.agent.policy), lr=0
    )
    normalized_envs, rng = tg.Envs(env, scale_observations=True), np.random.default_rng(0)
    for normalize_twice in [
        train_copy,
        lambda: tg.collect(normalized_envs, lambda states: run.agent.policy(states), rng),
        lambda: tg.Agent(run.agent.policy, normalized_envs.spaces, normalized_envs.scaler),
        lambda: train_briefly(env, critic=lambda *_: copy.deepcopy(run.critic)),
    ]:
        with pytest.raises(ValueError, match="scale_observations=False"):
            normalize_twice()
    new_run = train_copy(scale_observations=False, scale_actions=False, eval_episodes=100)
    assert is_near_score(new_run.score.returns, run)


@pytest.mark.slow
def test_run_critic_returns_values_in_reward_units(tmp_path):
    env = partial(ScriptedEnv, observations=[5000, 6000, 7000], rewards=[-100, -300])
    run = train_briefly(env, gamma=0.5, steps=6000, anneal=True, out=tmp_path)
    for critic in (run.critic, tg.load(tmp_path, env).critic):
        assert_allclose(critic(np.array([[5000], [6000]])).data, [-250, -300], rtol=0.02)
    format_1_run = tg.load(ROOT / "tests/released/8363896/pendulum")
    with pytest.raises(ValueError, match="scale of its rewards"):
        format_1_run.critic(np.eye(3))


@pytest.mark.parametrize("head", ["Gaussian", "Kumaraswamy"])
def test_agent_policy_density_is_over_env_actions(head):
    demo = runpy.run_path(str(ROOT / "demos/extensions/new_head.py"))
    kwargs = {"initial_std": 0.2} if head == "Gaussian" else {"policy": demo["KumaraswamyPolicy"]}
    env = partial(ScriptedEnv, actions=gym.spaces.Box(10, 30, (1,)))
    policy, n = train_briefly(env, steps=1, **kwargs).agent.policy, 10_000
    states, actions = np.full((n, 1), 2), np.linspace(10, 30, 2 * n + 1)[1::2, None]
    pi = policy(states)
    mass = np.exp(pi.log_prob(actions).data) * 20 / n
    samples = pi.sample(np.random.default_rng(0))
    assert_allclose([mass.sum(), actions[mass.argmax(), 0]], [1, pi.mode()[0, 0]], atol=5e-3)
    unscaled_pi = policy.inner(policy.normalize_observations(states))
    assert_allclose(samples, 20 + 10 * unscaled_pi.sample(np.random.default_rng(0)), rtol=1e-5)
    assert_allclose(samples.mean(), mass @ actions[:, 0], atol=4 * samples.std() / np.sqrt(n))
