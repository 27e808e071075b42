"""Parallel environments, normalization, rollouts and evaluation."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv
from helpers import ScriptedEnv
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_pg as tg
from tinygrad_pg.envs.normalization import ObservationNormalizer
from tinygrad_pg.envs.pendulum import PendulumVectorEnv


def get_uniform_distribution(states):
    return tg.Categorical(np.zeros((len(states), 2)))


def collect_random_batch(envs, **size):
    return tg.collect(envs, get_uniform_distribution, np.random.default_rng(0), **size)


def test_pendulum_vector_env_matches_reference_env():
    rng, vector_env = np.random.default_rng(0), PendulumVectorEnv(5)
    reference_envs = [gym.make("Pendulum-v1") for _ in range(5)]
    assert vector_env.single_observation_space == reference_envs[0].observation_space
    assert vector_env.single_action_space == reference_envs[0].action_space
    vector_env.reset(seed=0)
    for _ in range(2):
        for env, theta, speed in zip(
            reference_envs, vector_env.theta, vector_env.speed, strict=True
        ):
            env.reset()
            env.unwrapped.state = np.array([theta, speed])
        for _ in range(200):
            # Torque along the velocity reaches MAX_SPEED, and the noise exceeds MAX_TORQUE.
            torques = np.sign(vector_env.speed) + 2 * rng.normal(size=5)
            actions = torques.astype(np.float32)[:, None]
            results = [env.step(a)[:4] for env, a in zip(reference_envs, actions, strict=True)]
            columns = zip(*results, strict=True)
            for actual, expected in zip(vector_env.step(actions)[:4], columns, strict=True):
                assert_allclose(actual, expected, rtol=1e-6, atol=1e-6)
        _, rewards, terminated, truncated, _ = vector_env.step(actions)  # autoreset
        assert not np.any([rewards, terminated, truncated])

    large_vector_env = PendulumVectorEnv(10_000)
    large_vector_env.reset(seed=0)
    for values, bound in ((large_vector_env.theta, np.pi), (large_vector_env.speed, 1)):
        assert_allclose(np.quantile(values, [0, 0.25, 1]) / bound, [-1, -0.5, 1], atol=0.04)


def test_envs_step_excludes_autoreset_from_transitions():
    scripted_envs = ScriptedEnv(range(5), [1] * 4), ScriptedEnv(np.zeros(100), [0] * 99)
    envs = tg.Envs(iter(scripted_envs).__next__, 2)
    envs.reset()
    transitions = []
    for _ in range(10):
        is_env_0 = envs.playing == 0
        step = envs.step(np.zeros(len(envs.playing), int))
        transitions += np.c_[step.states, step.next_states, step.t][is_env_0].tolist()
    assert transitions == [[0, 1, 0], [1, 2, 1], [2, 3, 2], [3, 4, 3]] * 2
    assert (envs.steps, envs.take_returns()) == (8 + 10, [4, 4])


def test_vectorized_cartpole_transitions_match_reference_env():
    envs, reference_env = tg.Envs("CartPole-v1", 6), gym.make("CartPole-v1")
    rng = np.random.default_rng(0)
    envs.reset()
    lengths = []
    for _ in range(80):
        step = envs.step(get_uniform_distribution(envs.states).sample(rng))
        lengths += (step.t[step.terminated] + 1).tolist()
        assert (np.abs(step.states[step.t == 0]) <= 0.05).all()
        for s, a, r, s_next, terminated in zip(*step[:5], strict=True):
            reference_env.reset()
            reference_env.unwrapped.state = s
            expected = reference_env.step(int(a))
            assert_allclose(s_next, expected[0], atol=1e-5)
            assert (r, terminated) == expected[1:3]
    assert len(lengths) > 10
    assert envs.take_returns() == lengths


@pytest.mark.parametrize("env", ["CartPole-v1", lambda: gym.make("CartPole-v1")])
@pytest.mark.parametrize("episodes", [3, 5, 12])
def test_collect_returns_complete_episodes_in_order(env, episodes):
    envs = tg.Envs(env, 5, max_episode_steps=20)
    batch = collect_random_batch(envs, episodes=episodes)
    continues = ~batch.last[:-1]
    assert batch.n_episodes == batch.last.sum() == episodes
    assert_array_equal(batch.t[1:], np.where(continues, batch.t[:-1] + 1, 0))
    assert_array_equal(batch.states[1:][continues], batch.next_states[:-1][continues])
    assert_array_equal(batch.truncated, batch.t == 19)
    assert envs.steps == len(batch.t) == sum(envs.take_returns())


def test_collect_stops_at_first_episode_that_reaches_step_count():
    envs = tg.Envs(ScriptedEnv, 32)
    for _ in range(2):
        assert len(collect_random_batch(envs, steps=9).t) == 10


@pytest.mark.parametrize(
    ("episodes", "steps", "expected_length"), [(3, 9, 10), (7, 9, 14), (3, 6, 6)]
)
def test_collect_reaches_both_episode_count_and_step_count(episodes, steps, expected_length):
    envs = tg.Envs(ScriptedEnv, 4)  # each episode has two steps
    for _ in range(2):
        assert len(collect_random_batch(envs, episodes=episodes, steps=steps).t) == expected_length


@pytest.mark.parametrize("size", [{"episodes": 0}, {"steps": 0}, {"episodes": 3, "steps": 0}])
def test_collect_rejects_empty_batch(size):
    with pytest.raises(ValueError, match="episodes and steps must be at least 1"):
        collect_random_batch(tg.Envs(ScriptedEnv), **size)


def test_envs_copies_reused_observation_buffer():
    batch = collect_random_batch(tg.Envs(ScriptedEnv), episodes=2)
    assert np.c_[batch.states, batch.next_states].tolist() == [[1, 2], [2, 3]] * 2


@pytest.mark.parametrize("env", ["CartPole-v1", "Acrobot-v1"])
def test_envs_seed_gives_reproducible_and_disjoint_initial_states(env):
    def get_initial_states(seed):
        batch = collect_random_batch(tg.Envs(env, 4, seed, max_episode_steps=1), episodes=8)
        return {tuple(state) for state in batch.states}

    assert get_initial_states(0) == get_initial_states(0)
    assert len(get_initial_states(0) | get_initial_states(1)) == 16


def test_envs_does_not_vectorize_modified_env(monkeypatch):
    def has_gravity(env, **options):
        """Return whether any of 8 pendulums gains speed with no torque."""
        envs = tg.Envs(env, 8, **options)
        envs.reset()
        step = envs.step(np.zeros((8, 1)))
        return not np.allclose(step.states[:, 2], step.next_states[:, 2])

    assert has_gravity("Pendulum-v1")
    assert not has_gravity(lambda: gym.make("Pendulum-v1", g=0))
    with monkeypatch.context() as patch:
        patch.setattr(gym.spec("Pendulum-v1"), "kwargs", {"g": 0})
        assert not has_gravity("Pendulum-v1")
    monkeypatch.setattr(PendulumEnv.__init__, "__defaults__", (None, 0))
    assert not has_gravity("Pendulum-v1", use_reference_env=True)


def test_scale_rewards_accepts_discount_or_false():
    def collect_rewards(scale):
        envs = tg.Envs(partial(ScriptedEnv, rewards=[2, 3]), scale_rewards=scale)
        return collect_random_batch(envs).rewards.tolist()

    assert collect_rewards(False) == collect_rewards(np.False_) == collect_rewards(None) == [2, 3]
    assert collect_rewards(0)[0] == 1
    for invalid_value in (True, 1.5):
        with pytest.raises(ValueError, match="discount"):
            collect_rewards(invalid_value)


def test_envs_truncates_at_default_limit_when_env_has_none():
    for length, expected in (1999, (1999, False, True)), (10_001, (10_000, True, False)):
        env = partial(ScriptedEnv, np.zeros(length + 1), [1] * length)
        batch = collect_random_batch(tg.Envs(env))
        assert (len(batch.t), batch.truncated[-1], batch.terminated[-1]) == expected


def test_weight_function_accepts_batch_without_critic_values():
    batch = collect_random_batch(tg.Envs(ScriptedEnv))
    assert_allclose(tg.weights.textbook(batch, 0.5), [1.5, 0.5])


def test_envs_accepts_single_element_array_reward():
    envs = tg.Envs(partial(ScriptedEnv, rewards=[np.array([2.0]), np.float32([[3]])]))
    assert collect_random_batch(envs).rewards.tolist() == [2, 3]


@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("reset", np.zeros(1), "reset must return"),
        ("reset", np.zeros(2), "reset must return"),
        ("reset", (0, 1), "reset must return"),
        ("reset", None, "reset must return"),
        ("step", (np.zeros(1), 1, True, {}), "step must return"),
        ("step", (np.zeros(1), np.ones(2), True, False, {}), "a scalar reward"),
        ("step", (np.zeros(1), None, True, False, {}), "reward must be finite"),
        ("step", (np.zeros(2), 1, True, False, {}), "the observation .* is not from"),
    ],
)
def test_envs_reports_gymnasium_api_violation(method, result, message):
    env_class = type("InvalidEnv", (ScriptedEnv,), {method: lambda *_, **__: result})
    with pytest.raises(ValueError, match=message):
        collect_random_batch(tg.Envs(env_class))


@pytest.mark.parametrize(
    "wrapper_class", [gym.wrappers.NormalizeObservation, gym.wrappers.NormalizeReward]
)
def test_envs_and_train_reject_normalization_wrapper_unless_frozen(wrapper_class):
    def make_env(update_running_mean=True):
        env = wrapper_class(gym.make("CartPole-v1"))
        env.update_running_mean = update_running_mean
        return gym.wrappers.RecordEpisodeStatistics(env)

    for entry_point in (partial(tg.Envs, n=2), partial(tg.train, form="step")):
        with pytest.raises(ValueError, match="scale_observations and scale_rewards"):
            entry_point(make_env)
    assert tg.Envs(partial(make_env, False), 2).n == 2


def test_envs_rejects_shared_env_instance():
    env = ScriptedEnv()
    with pytest.raises(TypeError, match="function that creates"):
        tg.Envs(env)
    with pytest.raises(ValueError, match="new environment"):
        tg.Envs(lambda: env, 2)


def test_observation_normalizer_tracks_mean_and_std():
    data = np.random.default_rng(0).normal([5, 1e9, 0.1], [1e-9, 1e3, 0], (600, 3))
    normalizer = ObservationNormalizer(3)
    for batch in np.split(data, [1, 10, 300]):
        normalizer.update(batch)
    expected = (data - data.mean(0)) / (data.std(0) + 1e-99)
    assert_allclose(normalizer(data)[:, :2], expected[:, :2], atol=1e-4)
    assert_allclose(normalizer(data)[:, 2], 0, atol=1e-9)


def test_scale_rewards_divides_by_rms_return_and_reports_raw_returns():
    envs = tg.Envs(partial(ScriptedEnv, rewards=[2, 3]), scale_rewards=0.5)
    batch = collect_random_batch(envs, episodes=2)
    mean_squares = np.cumsum([2**2, 4**2, 2**2, 4**2]) / [1, 2, 3, 4]
    assert_allclose(batch.rewards, [2, 3, 2, 3] / np.sqrt(mean_squares))
    assert envs.take_returns() == [5, 5]


def test_evaluate_is_not_biased_toward_short_episodes():
    lengths = iter([1, 30] * 13)

    def make_env():
        length = next(lengths)
        return ScriptedEnv(np.zeros(length + 1), [1] * length)

    agent = tg.Agent(get_uniform_distribution, tg.Envs(ScriptedEnv).spaces)
    evaluation = tg.evaluate(agent, make_env, 10)
    assert sorted(evaluation.returns) == [1] * 5 + [30] * 5
    assert "sampled" in str(evaluation)


def test_evaluate_matches_gymnasium_loop_and_leaves_normalizer_unchanged():
    run = tg.train("Pendulum-v1", steps=1, progress=False, eval_episodes=2)
    mean, env, returns = run.agent.policy.scaler.mean.copy(), gym.make("Pendulum-v1"), []
    for seed in range(3):
        observation, _ = env.reset(seed=seed)
        returns.append(0)
        for _ in range(200):
            observation, reward, *_ = env.step(run.agent.act(observation, greedy=True))
            returns[-1] += reward
    evaluation = run.evaluate(greedy=True, reset_seeds=range(3))
    assert_allclose(evaluation.returns, returns, rtol=1e-4)
    assert "greedy" in str(evaluation)
    assert_array_equal(run.agent.policy.scaler.mean, mean)
    with pytest.raises(ValueError, match=r"but env has \(4, Discrete\(2\)\)"):
        tg.evaluate(run.agent, "CartPole-v1")


def test_envs_rejects_max_episode_steps_above_env_time_limit():
    with pytest.raises(ValueError, match="truncates episodes at 200"):
        tg.Envs(lambda: gym.make("Pendulum-v1"), max_episode_steps=300)


def test_envs_copies_observation_buffer_shared_by_sub_environments():
    shared_buffer, env_indices = {"x": (np.zeros(1),)}, iter(range(3))

    def make_env():
        env_index = next(env_indices)

        def write_observation(observation):
            shared_buffer["x"][0][:] = observation + 10 * env_index
            return shared_buffer

        space = spaces.Dict(x=spaces.Tuple([spaces.Box(0, 99, (1,))]))
        return gym.wrappers.TransformObservation(ScriptedEnv(), write_observation, space)

    batch = collect_random_batch(tg.Envs(make_env, 3))
    assert batch.states.ravel().tolist() == [1, 2, 11, 12, 21, 22]


def test_envs_step_before_reset_says_to_call_reset():
    with pytest.raises(ValueError, match=r"Call envs\.reset\(\) first"):
        tg.Envs("CartPole-v1").step(np.zeros(1, int))
