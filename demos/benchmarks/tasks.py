"""Custom environments for the benchmarks, written as a student would write them."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

TAXI_ID = next(name for name in gym.registry if name.startswith("Taxi"))


class KeyAndDoor(gym.Env):
    """Fetch the key in one corner of a 5 × 5 grid, then reach the door in another for reward 1."""

    observation_space = Dict(position=MultiDiscrete([5, 5]), has_key=Discrete(2))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.has_key, self.t = np.array([0, 0]), False, 0
        return {"position": self.position, "has_key": 0}, {}

    def step(self, action):
        self.position = (self.position + [(0, 1), (1, 0), (0, -1), (-1, 0)][action]).clip(0, 4)
        self.has_key, self.t = self.has_key or tuple(self.position) == (0, 4), self.t + 1
        terminated = self.has_key and tuple(self.position) == (4, 0)
        observation = {"position": self.position, "has_key": int(self.has_key)}
        return observation, float(terminated), terminated, self.t == 60, {}


class Oven(gym.Env):
    """Hold an oven at a set point. Observations are in kelvins, and actions in watts."""

    observation_space, action_space = Box(250, 700, (2,)), Box(0, 3000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.temperature, self.setpoint, self.t = 295.0, self.np_random.uniform(380, 480), 0
        return np.array([self.temperature, self.setpoint]), {}

    def step(self, action):
        heating, cooling = 0.005 * action[0], 0.04 * (self.temperature - 295)
        self.temperature += heating - cooling + self.np_random.normal()
        self.t += 1
        reward = -((self.temperature - self.setpoint) ** 2)
        return np.array([self.temperature, self.setpoint]), reward, False, self.t == 100, {}


class Inventory(gym.Env):
    """Order up to 2,000 items a day, against a demand of about 100. Stock costs money to keep."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(0, 2000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.t = 0.0, 0
        return np.array([self.stock]), {}

    def step(self, action):
        order = float(action[0])
        sold = min(self.stock + order, self.np_random.poisson(100))
        self.stock, self.t = self.stock + order - sold, self.t + 1
        profit = 5 * sold - 2 * order - 0.1 * self.stock
        return np.array([self.stock]), profit, False, self.t == 30, {}


class Catch(gym.Env):
    """Move a paddle under a ball that falls ten rows. Rewards are 1 for a catch, −1 for a miss."""

    observation_space, action_space = MultiDiscrete([11, 7, 7]), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.ball, self.paddle = 10, int(self.np_random.integers(7)), 3
        return np.array([self.height, self.ball, self.paddle]), {}

    def step(self, action):
        self.height, self.paddle = self.height - 1, min(max(self.paddle + action - 1, 0), 6)
        reward = 0 if self.height else 1 if self.paddle == self.ball else -1
        return np.array([self.height, self.ball, self.paddle]), reward, not self.height, False, {}


class Puck(gym.Env):
    """Push a sliding puck to the middle of a table. It observes position and velocity."""

    observation_space, action_space = Box(-np.inf, np.inf, (4,)), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v, self.t = self.np_random.uniform(-2, 2, 2), np.zeros(2), 0
        return np.concatenate([self.x, self.v]), {}

    def step(self, action):
        self.v = 0.98 * self.v + 0.1 * action
        self.x, self.t = self.x + 0.1 * self.v, self.t + 1
        reward = -np.hypot(*self.x) - 0.1 * action @ action
        return np.concatenate([self.x, self.v]), reward, False, self.t == 100, {}


class Battery(gym.Env):
    """Buy or sell up to 5 kWh an hour for two days, at a price that rises and falls each day."""

    observation_space = Dict(hour=Discrete(24), charge=Box(0, 20, (1,)))
    action_space = Box(-5, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.charge, self.t = 0.0, 0
        return {"hour": 0, "charge": [self.charge]}, {}

    def step(self, action):
        price = 30 - 15 * np.cos(2 * np.pi * self.t / 24) + self.np_random.normal(0, 3)
        bought = min(max(float(action[0]), -self.charge), 20 - self.charge)
        self.charge, self.t = self.charge + bought, self.t + 1
        observation = {"hour": self.t % 24, "charge": [self.charge]}
        return observation, -price * bought, False, self.t == 48, {}


class Fishery(gym.Env):
    """Catch a fraction of the fish each year. The stock regrows, unless it is below 100 tonnes."""

    observation_space, action_space = Box(0, np.inf, (1,)), Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.biomass, self.t = 5000.0, 0
        return np.array([self.biomass]), {}

    def step(self, action):
        catch = float(action[0]) * self.biomass
        stock, self.t = self.biomass - catch, self.t + 1
        self.biomass = stock + self.np_random.uniform(0.3, 0.7) * stock * (1 - stock / 10_000)
        return np.array([self.biomass]), catch, self.biomass < 100, self.t == 50, {}


class Cruise(gym.Env):
    """Hold a car at a set speed on a slope. Observations are in km/h, and actions in newtons."""

    observation_space, action_space = Box(0, 250, (2,)), Box(-4000, 4000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.speed, self.setpoint), self.t = self.np_random.uniform(50, 120, 2), 0
        self.slope = self.np_random.uniform(-0.03, 0.03)
        return np.array([self.speed, self.setpoint]), {}

    def step(self, action):
        net_force = float(action[0]) - 0.03 * self.speed**2 - 1200 * 9.8 * self.slope
        self.speed, self.t = max(self.speed + 3.6 * net_force / 1200, 0), self.t + 1
        reward = -abs(self.speed - self.setpoint)
        return np.array([self.speed, self.setpoint]), reward, False, self.t == 40, {}


class Tickets(gym.Env):
    """Price 50 tickets each day for two weeks. The higher the price, the fewer are sold."""

    observation_space, action_space = Box(0, 50, (2,)), Box(0, 300, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.stock, self.days = 50, 14
        return np.array([self.stock, self.days]), {}

    def step(self, action):
        price = float(action[0])
        sold = min(self.stock, self.np_random.poisson(20 * np.exp(-price / 40)))
        self.stock, self.days = self.stock - sold, self.days - 1
        terminated = self.stock == 0 or self.days == 0
        return np.array([self.stock, self.days]), price * sold, terminated, False, {}


class Windy(gym.Env):
    """Sutton and Barto's windy grid: cross it, while a wind pushes up. Each step costs 1."""

    observation_space, action_space = Discrete(70), Discrete(4)
    WIND = (0, 0, 0, 1, 1, 1, 2, 2, 1, 0)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, self.column = 3, 0
        return 30, {}

    def step(self, action):
        down, right = [(0, 1), (1, 0), (0, -1), (-1, 0)][action]
        self.row = min(max(self.row + down - self.WIND[self.column], 0), 6)
        self.column = min(max(self.column + right, 0), 9)
        return 10 * self.row + self.column, -1.0, (self.row, self.column) == (3, 7), False, {}


class Maze(gym.Env):
    """Walk around a wall to a corner of an 8 × 8 grid. Each step costs 1, for at most 150."""

    observation_space, action_space = Box(0, 7, (2,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.y, self.t = 0, 0, 0
        return np.array([self.x, self.y]), {}

    def step(self, action):
        dx, dy = [(0, 1), (1, 0), (0, -1), (-1, 0)][action]
        x, y = min(max(self.x + dx, 0), 7), min(max(self.y + dy, 0), 7)
        if not (x == 4 and y < 5):
            self.x, self.y = x, y
        self.t += 1
        return np.array([self.x, self.y]), -1.0, (self.x, self.y) == (7, 0), self.t == 150, {}


class Docking(gym.Env):
    """Steer a boat to within 0.2 of a buoy at the origin. Each step costs 1, for at most 100."""

    observation_space, action_space = Box(-3, 3, (2,)), Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.t = self.np_random.uniform(-2, 2, 2), 0
        return self.position, {}

    def step(self, action):
        self.position, self.t = (self.position + 0.1 * action).clip(-3, 3), self.t + 1
        return self.position, -1.0, np.hypot(*self.position) < 0.2, self.t == 100, {}


class Hover(gym.Env):
    """Hold a drone at a height of 5 m. The cost is the squared error, but at most 1 per step."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(0, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, self.speed, self.t = self.np_random.uniform(0, 10), 0.0, 0
        return np.array([self.height, self.speed]), {}

    def step(self, action):
        self.speed = 0.98 * self.speed + 0.05 * (float(action[0]) - 9.8)
        self.height, self.t = self.height + 0.05 * self.speed, self.t + 1
        reward = -min((self.height - 5) ** 2, 1)
        return np.array([self.height, self.speed]), reward, False, self.t == 200, {}


class Parking(gym.Env):
    """Brake, coast or accelerate, to stop a car in a bay. Each step costs 1, for at most 80."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.distance, self.speed, self.t = self.np_random.uniform(5, 20), 0.0, 0
        return np.array([self.distance, self.speed]), {}

    def step(self, action):
        self.speed = 0.95 * self.speed + 0.2 * (action - 1)
        self.distance, self.t = self.distance - self.speed, self.t + 1
        terminated = abs(self.distance) < 1 and abs(self.speed) < 0.3
        return np.array([self.distance, self.speed]), -1.0, terminated, self.t == 80, {}


class Tanks(gym.Env):
    """Pump water into one tank, which drains into a second, to hold the second at a set level."""

    observation_space, action_space = Box(0, np.inf, (3,)), Box(0, 10, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels, self.setpoint, self.t = np.zeros(2), self.np_random.uniform(10, 50), 0
        return np.append(self.levels, self.setpoint), {}

    def step(self, action):
        outflows = np.minimum(0.6 * np.sqrt(self.levels), self.levels)
        inflows = np.array([action[0], outflows[0]])
        self.levels, self.t = self.levels + inflows - outflows, self.t + 1
        reward = -min(abs(self.levels[1] - self.setpoint) / 10, 1)
        return np.append(self.levels, self.setpoint), reward, False, self.t == 120, {}


class Machine(gym.Env):
    """Run, service or replace a machine. Wear lowers its output, and makes a breakdown likelier."""

    observation_space, action_space = Box(0, np.inf, (1,)), Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wear, self.t = 0.0, 0
        return np.array([self.wear]), {}

    def step(self, action):
        if action:
            self.wear, reward = (self.wear / 2, -20) if action == 1 else (0.0, -100)
        elif self.np_random.random() < (self.wear / 40) ** 2:
            self.wear, reward = 0.0, -400
        else:
            self.wear, reward = self.wear + self.np_random.exponential(), 50 - 2 * self.wear
        self.t += 1
        return np.array([self.wear]), reward, False, self.t == 60, {}


class Savings(gym.Env):
    """Choose what fraction of one's wealth to spend in each of 30 years. The rest earns 5%."""

    observation_space, action_space = Box(0, np.inf, (2,)), Box(0, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.wealth, self.years = 100_000.0, 30
        return np.array([self.wealth, self.years]), {}

    def step(self, action):
        spending, self.years = float(action[0]) * self.wealth, self.years - 1
        self.wealth = (self.wealth - spending) * self.np_random.normal(1.05, 0.05)
        return np.array([self.wealth, self.years]), spending**0.5, self.years == 0, False, {}


class Bandit(gym.Env):
    """Pull one of ten arms, whose mean rewards go from 0 to 0.9. Each episode is one step."""

    observation_space, action_space = Discrete(1), Discrete(10)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, self.np_random.normal(action / 10), True, False, {}


class Grid(gym.Env):
    """Walk to the middle of a 70 × 70 grid, within 1,000 steps. Each cell is a state."""

    observation_space, action_space = Discrete(70 * 70), Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        (self.x, self.y), self.t = self.np_random.integers(70, size=2).tolist(), 0
        return 70 * self.y + self.x, {}

    def step(self, action):
        dx, dy = [(0, 1), (1, 0), (0, -1), (-1, 0)][action]
        self.x, self.y = min(max(self.x + dx, 0), 69), min(max(self.y + dy, 0), 69)
        self.t += 1
        return 70 * self.y + self.x, -1.0, self.x == self.y == 35, self.t == 1000, {}
