"""Solve CartPole and Pendulum with your library. Your code computes every gradient here.

python train.py reinforce       on CartPole, after exercise 7
python train.py baseline        on CartPole, after exercise 8
python train.py actor-critic    on Pendulum, after exercise 8
"""

import argparse
import itertools

import numpy as np
from ex1_node import Node
from ex3_arrays import total
from ex4_network import mlp, new_layer
from ex5_softmax import softmax_log_pi, softmax_sample
from ex6_gaussian import gaussian_log_pi, gaussian_sample
from ex7_reinforce import ascend, policy_gradient, reinforce_weights, rewards_to_go
from ex8_critic import actor_critic_gradients, baseline_weights, critic_gradient
from given import GradientNormalizer, ParallelEnvs

# A network learns best when its inputs have a similar scale, so each state is divided by these.
STATE_SCALES = {"CartPole-v1": [1, 0.5, 0.05, 0.5], "Pendulum-v1": [0.4, 0.4, 2]}
# A task counts as solved when the mean return of 100 episodes reaches its *reward threshold*.
REWARD_THRESHOLDS = {"CartPole-v1": 475, "Pendulum-v1": -200}
EVALUATION_INTERVAL = 20_000  # in environment steps
MAX_STEPS = 1_000_000


class Network:
    """A multilayer perceptron (MLP) whose inputs are the scaled states of the environment."""

    def __init__(self, env_id, hidden_sizes, output_size, rng):
        self.state_scale = np.array(STATE_SCALES[env_id])
        layer_sizes = [len(self.state_scale), *hidden_sizes, output_size]
        self.layers = [new_layer(m, n, rng) for m, n in itertools.pairwise(layer_sizes)]
        self.parameters = [parameter for layer in self.layers for parameter in layer]
        output_W, _ = self.layers[-1]
        output_W.value = 0.1 * output_W.value  # so that the initial policy prefers no action

    def __call__(self, states):
        return mlp(self.layers, Node(states / self.state_scale))


def train_reinforce(env_id, seed, with_baseline=False):
    """Yield (the policy, the step count) after each update, which learns from 16 episodes."""
    rng, envs, gamma = np.random.default_rng(seed), ParallelEnvs(env_id, 16, seed), 0.998
    # A baseline reduces the variance of the gradient, which allows a larger learning rate.
    actor_lr, critic_lr = (0.025 if with_baseline else 0.01), 0.003
    actor, critic = Network(env_id, [32], 2, rng), Network(env_id, [32], 1, rng)
    theta, phi = actor.parameters, critic.parameters
    actor_normalizer, critic_normalizer = GradientNormalizer(), GradientNormalizer()

    def sample_actions(states):
        return softmax_sample(actor(states).value, rng)

    def predict_values(states):
        return 100 * total(critic(states), axis=1)  # returns here are in the hundreds

    while True:
        episodes = envs.collect_episodes(sample_actions)
        states = np.concatenate([episode.states for episode in episodes])
        actions = np.concatenate([episode.actions for episode in episodes])
        if with_baseline:
            weights = [
                baseline_weights(episode.rewards, predict_values(episode.states).value, gamma)
                for episode in episodes
            ]
            G = np.concatenate([rewards_to_go(episode.rewards, gamma) for episode in episodes])
            for _ in range(10):
                critic_gradients = critic_gradient(predict_values(states), G, phi)
                ascend(phi, critic_normalizer(critic_gradients), critic_lr)
        else:
            weights = [reinforce_weights(episode.rewards, gamma) for episode in episodes]

        log_pi = softmax_log_pi(actor(states), actions)
        actor_gradients = policy_gradient(log_pi, np.concatenate(weights) / len(states), theta)
        ascend(theta, actor_normalizer(actor_gradients), actor_lr)
        yield sample_actions, envs.step_count


def train_reinforce_with_baseline(env_id, seed):
    return train_reinforce(env_id, seed, with_baseline=True)


def train_actor_critic(env_id, seed):
    """Yield (the policy, the step count) after each update, which learns from 64 transitions."""
    rng, envs, gamma = np.random.default_rng(seed), ParallelEnvs(env_id, 64, seed), 0.95
    actor_lr, critic_lr = 0.002, 0.004
    actor, critic = Network(env_id, [64, 16], 1, rng), Network(env_id, [64, 16], 1, rng)
    log_sigma = Node(np.log([1.5]))
    theta, phi = [*actor.parameters, log_sigma], critic.parameters
    actor_normalizer, critic_normalizer = GradientNormalizer(), GradientNormalizer()

    def sample_actions(states):
        return gaussian_sample(actor(states).value, log_sigma.value, rng)

    def predict_values(states):
        return 50 * total(critic(states), axis=1)  # values here go down to about −150

    while True:
        step = envs.step(sample_actions)
        log_pi = gaussian_log_pi(actor(step.states), log_sigma, step.actions)
        v, v_next = predict_values(step.states), predict_values(step.next_states)
        actor_gradients, critic_gradients = actor_critic_gradients(
            log_pi, v, v_next, step, gamma, theta, phi
        )
        ascend(theta, actor_normalizer(actor_gradients), actor_lr)
        ascend(phi, critic_normalizer(critic_gradients), critic_lr)
        yield sample_actions, envs.step_count


TRAINERS = {
    "reinforce": (train_reinforce, "CartPole-v1"),
    "baseline": (train_reinforce_with_baseline, "CartPole-v1"),
    "actor-critic": (train_actor_critic, "Pendulum-v1"),
}


def evaluate_policy(policy, envs):
    """Return the mean undiscounted return of one new episode in each sub-environment."""
    return np.mean([episode.rewards.sum() for episode in envs.collect_episodes(policy)])


def train_until_solved(algorithm, seed=0):
    """Train, and return whether an evaluation reaches the reward threshold within MAX_STEPS."""
    trainer, env_id = TRAINERS[algorithm]
    threshold = REWARD_THRESHOLDS[env_id]
    evaluation_envs = ParallelEnvs(env_id, 20, seed + 1)
    confirmation_envs = ParallelEnvs(env_id, 100, seed + 2)
    next_evaluation_step = 0
    for policy, step_count in trainer(env_id, seed):
        if step_count < next_evaluation_step:
            continue
        next_evaluation_step = step_count + EVALUATION_INTERVAL
        mean_return = evaluate_policy(policy, evaluation_envs)
        if mean_return >= threshold:  # the mean of 20 episodes is noisy, so confirm it with 100
            mean_return = evaluate_policy(policy, confirmation_envs)
        print(f"{env_id}: after {step_count:,} steps, the mean return is {mean_return:.0f}")
        if mean_return >= threshold or step_count > MAX_STEPS:
            return mean_return >= threshold


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Train a policy with your library.")
    parser.add_argument("algorithm", choices=TRAINERS)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    print("Solved." if train_until_solved(args.algorithm, args.seed) else "Not solved.")
