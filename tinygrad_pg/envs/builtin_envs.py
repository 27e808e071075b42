"""The facts about CartPole and Pendulum. The RBF grids of saved runs depend on these bounds."""

import math
from typing import Any, NamedTuple

from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from .pendulum import MAX_SPEED, PendulumVectorEnv


class Dimension(NamedTuple):
    name: str
    low: float  # may be −inf
    high: float
    unit: str = ""
    is_discrete: bool = False  # an integer from low to high, which a network receives one-hot


BUILTIN_DIMENSIONS = {  # by spec name, which is the id without its version
    "CartPole": [
        Dimension("position", -2.4, 2.4, "m"),  # an episode terminates at these bounds
        Dimension("speed", -1.5, 1.5, "m/s"),  # unbounded, but a balanced pole stays within ±1.5
        Dimension("angle", -0.21, 0.21, "rad"),  # as for position
        Dimension("angular speed", -1.5, 1.5, "rad/s"),  # as for speed
    ],
    "Pendulum": [  # the observation encodes these as (cos θ, sin θ, θ̇)
        Dimension("angle", -math.pi, math.pi, "rad from upright"),
        Dimension("angular speed", -MAX_SPEED, MAX_SPEED, "rad/s"),
    ],
}
BUILTIN_ACTION_NAMES = {"CartPole": ["left", "right"], "Pendulum": ["torque"]}
PENDULUM_REWARD_THRESHOLD = -200.0  # Gymnasium defines none
PENDULUM_ENTRY_POINT = "gymnasium.envs.classic_control.pendulum:PendulumEnv"
VECTOR_ENV_CLASSES: dict[str | None, Any] = {  # by the entry point of the reference implementation
    "gymnasium.envs.classic_control.cartpole:CartPoleEnv": CartPoleVectorEnv,
    PENDULUM_ENTRY_POINT: PendulumVectorEnv,
}
