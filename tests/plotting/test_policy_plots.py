"""Policy plots show the agent's outputs at the correct coordinates."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from helpers import ScriptedEnv
from numpy.testing import assert_allclose

import tinygrad_pg as tg
from tinygrad_pg.envs.coordinates import Coordinates
from tinygrad_pg.envs.env_config import EnvConfig


def train_briefly(env, algo="actor-critic"):
    return tg.train(env, algo, steps=1500, eval_episodes=2, progress=False)


def get_panels(figure):
    return {axes.get_title(): axes for axes in figure.axes if axes.get_title()}


def get_cell(axes, row, column):
    """Return (x, y, value) for one cell of a heat map."""
    mesh = axes.collections[0]
    corners = mesh.get_coordinates()[row : row + 2, column : column + 2]
    return *corners.mean((0, 1)), mesh.get_array()[row, column]


def test_plot_policy_shows_pendulum_over_angle_in_env_units():
    run = train_briefly("Pendulum-v1")
    panels = get_panels(tg.plot_policy(run))
    angle, speed, _ = get_cell(panels["μ of torque"], 20, 70)
    assert (angle, speed) == pytest.approx((0.4 * np.pi, -4.8))
    states = np.array([[np.cos(angle), np.sin(angle), speed]])
    expected = [
        run.agent.policy(states).mean.item(),
        run.agent.policy(states).std.item(),
        run.critic(states).item(),
    ]
    assert_allclose([get_cell(axes, 20, 70)[2] for axes in panels.values()], expected, rtol=1e-4)

    line = panels["σ of torque"].lines[0].get_xydata()
    assert np.nanmax(np.abs(np.diff(line[:, 0]))) < 0.5 and np.isnan(line).any()


def test_plot_policy_selects_coordinates_by_name_or_index():
    run = train_briefly("CartPole-v1", "reinforce")
    (axes,) = get_panels(tg.plot_policy(run)).values()
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("angle (rad)", "angular speed (rad/s)")

    figure = tg.plot_policy(run, coordinates=["angle", 0])
    angle, position, p = get_cell(get_panels(figure)["π(right)"], 10, 90)
    speed, angular_speed = (
        float(x.split()[0].strip(",."))
        for x in figure.get_supxlabel().replace("\n", " ").split("= ")[1:]
    )
    pi = run.agent.policy(np.array([[position, speed, angle, angular_speed]]))
    assert p == pytest.approx(pi.probs().data[0, 1], abs=1e-3)
    for invalid_coordinates in (["tilt", 0], [1, 1], [0, 1, 2], [4]):
        with pytest.raises(ValueError, match=r"2 \(angle\)"):
            tg.plot_policy(run, coordinates=invalid_coordinates)


def test_plot_policy_shows_discrete_states_as_table(tmp_path):
    run = train_briefly(tg.tiny_mdp().env)
    (axes,) = tg.plot_policy(run, tmp_path / "table.png").axes
    table = np.reshape([float(text.get_text()) for text in axes.texts], (-1, 4)).T
    assert_allclose(table[:, :2], run.agent.policy(np.eye(4)).probs().data, atol=0.005)
    assert_allclose(table[:, 2], run.critic(np.eye(4)).data, rtol=1e-3)
    assert 2 <= table[:, 3].sum() <= 5


def test_plot_policy_shows_one_dimensional_state_as_curves():
    run = train_briefly(lambda: ScriptedEnv(actions=Box(0, 10, (1,))))
    x, mean = get_panels(tg.plot_policy(run))["μ of action 0"].lines[0].get_data()
    assert_allclose(mean, run.agent.policy(x[:, None]).mean.data[:, 0], rtol=1e-5)


def test_coordinates_match_flattened_observation_layout():
    subspaces = {"b": Discrete(3, start=5), "a": Tuple([Box(0, 1, (2, 1)), MultiBinary(1)])}
    env = ScriptedEnv()
    env.observation_space = Dict(subspaces | {"c": MultiDiscrete([2, 4], start=[1, -1])})
    coordinates = Coordinates(EnvConfig(lambda: env))
    names = [dimension.name for dimension in coordinates.dimensions]
    assert names == ["a[0][0]", "a[0][1]", "a[1]", "b", "c[0]", "c[1]"]
    observation = {"a": ([[0.25], [0.5]], [1]), "b": 6, "c": [2, -1]}
    flat = tg.Spaces(env.observation_space, env.action_space).flatten(observation)[None]
    assert coordinates.convert_to_points(flat).tolist() == [[0.25, 0.5, 1, 6, 2, -1]]
    assert np.array_equal(
        coordinates.convert_to_observations(coordinates.convert_to_points(flat)), flat
    )
