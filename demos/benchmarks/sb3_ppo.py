"""Train Stable-Baselines3's PPO with RL Zoo's hyperparameters, up to the reward threshold.

Usage: sb3_ppo.py ENV SEED MAX_STEPS. It prints JSON with the keys steps, solved and eval_seconds.
"""

import json
import sys
import time

import gymnasium as gym
import numpy as np
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

env_id, seed, max_steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
if env_id == "CartPole-v1":
    reward_threshold, num_envs = 475, 8
    kwargs = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "gamma": 0.98, "gae_lambda": 0.8}
    kwargs["learning_rate"] = lambda progress_remaining: 1e-3 * progress_remaining
    kwargs["clip_range"] = lambda progress_remaining: 0.2 * progress_remaining
else:
    reward_threshold, num_envs = -200, 4
    kwargs = {"n_steps": 1024, "n_epochs": 10, "gamma": 0.9, "gae_lambda": 0.95}
    kwargs |= {"learning_rate": 1e-3, "use_sde": True, "sde_sample_freq": 4}


class EarlyStoppingCallback(BaseCallback):
    """Evaluates 100 episodes at intervals of 1,024 steps or more, with no margin on the threshold.

    On Pendulum it evaluates deterministic actions, an easier criterion than tinygrad_pg's. With
    gSDE's exploration noise, PPO needs about twice the steps.
    """

    solved, eval_seconds, next_eval_step = False, 0.0, 1024

    def _on_rollout_start(self):
        if self.num_timesteps < self.next_eval_step:
            return
        self.next_eval_step, start = self.num_timesteps + 1024, time.perf_counter()
        envs = gym.make_vec(env_id, 100)
        observations, _ = envs.reset(seed=self.num_timesteps + seed)
        returns, active = np.zeros(100), np.ones(100, bool)
        while active.any():
            actions, _ = self.model.predict(observations, deterministic=self.model.use_sde)
            observations, rewards, terminated, truncated, _ = envs.step(actions)
            returns += rewards * active
            active &= ~(terminated | truncated)
        self.solved = bool(returns.mean() >= reward_threshold)
        self.eval_seconds += time.perf_counter() - start

    def _on_step(self):
        return not self.solved and self.num_timesteps < max_steps


callback = EarlyStoppingCallback()
train_envs = make_vec_env(env_id, num_envs, seed)
model = PPO("MlpPolicy", train_envs, seed=seed, device="cpu", **kwargs)
model.learn(100_000, callback)
result = {"steps": model.num_timesteps, "solved": callback.solved}
print(json.dumps(result | {"eval_seconds": callback.eval_seconds}))
