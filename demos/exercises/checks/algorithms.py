"""Checks of exercises 7 and 8. Each takes the student's function f, and their class Node."""

from types import SimpleNamespace

import numpy as np

from . import reference
from .assertions import (
    DETACHED,
    AnyOf,
    assert_close,
    assert_true,
    call_without_mutation,
    require_gradient_list,
)

REWARDS = np.array([1.0, 2.0, 4.0])
EPISODE_CONTEXT = "For the rewards [1, 2, 4] and γ = 0.5,"
SUM_NOT_MEAN = (
    "This is the sum over the batch, and it should be the mean. np.mean has no effect on a Node, "
    "so divide its `total` by the batch size N."
)


def _check_random_episodes(f, Node, reference_function, array_count=1):
    """Compare f with its reference implementation, on `array_count` random arrays of length T."""
    for T in (1, 5):
        arrays = np.random.default_rng(T).normal(size=(array_count, T))
        expected = reference_function(Node, *arrays, 0.9)
        label = f"For an episode of length {T} and γ = 0.9, the result"
        assert_close(label, f(*arrays, 0.9), expected)


def check_rewards_to_go(f, Node):
    mistakes = {
        "This is G without R_{t+1}, which is rewards[t]: the reward for the action itself.": AnyOf(
            [2, 2, 0], [4, 4, 0]
        ),
        "The rewards are not discounted.": [7, 6, 4],
        "Your returns are in reverse order.": [4, 4, 3],
        "These are the rewards before each step. G_t sums those that follow.": AnyOf(
            [1, 2.5, 5.25], [1, 2, 3]
        ),
        "This discounts from the start of the episode. G_t discounts from step t.": [3, 2, 1],
        "This is the whole episode's return at every step.": [3, 3, 3],
        "R_{t+1} itself should not be discounted.": [1.5, 2, 2],
        "This adds only the next reward. Add the next return, G_{t+1}.": [2, 4, 4],
        "This is only G_0. Return G_t for every step.": 3,
    }
    actual = call_without_mutation(f, REWARDS.copy(), 0.5)
    assert_close(f"{EPISODE_CONTEXT} G", actual, [3, 4, 4], mistakes)
    integer_dtype = "G was rounded, because it has the integer dtype of `rewards`. Use np.zeros(T)."
    label = "For the integer rewards [1, 1] and γ = 0.5, G"
    assert_close(label, f(np.array([1, 1]), 0.5), [1.5, 1], {integer_dtype: [1, 1]})
    _check_random_episodes(f, Node, reference.compute_rewards_to_go)


def check_reinforce_weights(f, Node):
    mistakes = {
        "The factor γᵗ is missing.": [3, 4, 4],
        "t starts at 0, so the first weight has γ⁰ = 1.": [1.5, 1, 0.5],
        "This is γ G_t. The exponent of γ is the step t: gamma ** np.arange(T).": [1.5, 2, 2],
        "This is γᵗ times the reward, and it should be γᵗ times G_t.": [1, 1, 1],
    }
    actual = call_without_mutation(f, REWARDS.copy(), 0.5)
    assert_close(f"{EPISODE_CONTEXT} w", actual, [3, 2, 1], mistakes)
    _check_random_episodes(f, Node, reference.compute_reinforce_weights)


def check_policy_gradient(f, Node):
    theta, unused = Node([0.5, 0.5]), Node(1.0)
    result = call_without_mutation(f, theta * [1, 10], np.array([2.0, 3.0]), [theta, unused])
    theta_grad, unused_grad = require_gradient_list(result, [theta, unused])
    mistakes = {
        "The sign is wrong. This is gradient ascent, so do not negate it as for a loss.": [-2, -30],
        "This is the mean over the steps, and it should be their sum.": [1, 15],
        "The weights are missing.": [1, 10],
        "Every step has the sum of all the weights. Multiply first, and then sum.": [5, 50],
        DETACHED: [0, 0],
    }
    label = "For log π = [θ₀, 10 θ₁] and w = [2, 3], the gradient"
    assert_close(label, theta_grad, [2, 30], mistakes)
    assert_close("For an unused parameter, the gradient", unused_grad, 0)


def check_ascend(f, Node):
    first, second = Node([1.0, 2.0]), Node(5.0)
    f([first, second], [np.array([10.0, 20.0]), np.array(30.0)], 0.5)
    mistakes = {
        "The parameter is unchanged. Assign to the `.value` of each Node in `parameters`.": [1, 2],
        "This is gradient descent. To increase the return, add the gradient.": [-4, -8],
        "The learning rate α is missing.": [11, 22],
        "The old value is overwritten. Add the update to it.": [5, 10],
    }
    label = "For θ = [1, 2], a gradient of [10, 20] and α = 0.5, the new θ"
    assert_close(label, first.value, [6, 12], mistakes)
    mistakes = {"Only the first parameter was updated.": 5}
    assert_close("The second parameter", second.value, 20, mistakes)


def check_baseline_weights(f, Node):
    mistakes = {
        "The baseline has the wrong sign. That adds no bias, but it adds variance.": [4, 3.5, 3],
        "This is v̂ − G, and it should be G − v̂.": [-2, -0.5, 1],
        "The factor γᵗ is missing.": [2, 1, -4],
        "γᵗ must multiply v̂ too, so put G − v̂ in parentheses.": [2, -1, -7],
        "This subtracts v̂ from the reward, and it should be from G_t.": [0, -0.5, -1],
        "The baseline is missing.": [3, 2, 1],
    }
    actual = call_without_mutation(f, REWARDS.copy(), np.array([1.0, 3.0, 8.0]), 0.5)
    assert_close(f"{EPISODE_CONTEXT} with v̂ = [1, 3, 8], w", actual, [2, 0.5, -1], mistakes)
    _check_random_episodes(f, Node, reference.compute_baseline_weights, array_count=2)


def check_critic_gradient(f, Node):
    phi = Node([1.0, 1.0, 1.0])
    result = call_without_mutation(f, phi * [1, 2, 3], np.array([4.0, 11, 3]), [phi])
    (phi_grad,) = require_gradient_list(result, [phi])
    mistakes = {
        "The sign is wrong. `ascend` would move v̂ away from its targets.": [-1, -6, 0],
        "This is a squared error's gradient, so `ascend` would increase the error.": [-2, -12, 0],
        "This is too large by a factor of 2. A squared error needs a ½.": [2, 12, 0],
        SUM_NOT_MEAN: [3, 18, 0],
        "The gradient flows into the error target − v̂ too. Treat that factor as a constant.": AnyOf(
            [2 / 3, 14 / 3, -3], [2, 14, -9]
        ),
        "This is only the error. Multiply it by ∇v̂.": [1, 3, 0],
        DETACHED: [0, 0, 0],
    }
    label = "For v̂ = [φ₀, 2 φ₁, 3 φ₂] at φ = [1, 1, 1], and the targets [4, 11, 3], the gradient"
    assert_close(label, phi_grad, [1, 6, 0], mistakes)


def check_actor_critic_gradients(f, Node):
    def compute_gradients(batch_size, terminated=False, truncated=False):
        """Return f's gradients for three separate parameters: log π, v̂(S) = 2 and v̂(S′) = 8."""
        theta, v, v_next = (Node(np.full(batch_size, x)) for x in (-1.0, 2.0, 8.0))
        step = SimpleNamespace(
            rewards=np.ones(batch_size),
            terminated=np.full(batch_size, terminated),
            truncated=np.full(batch_size, truncated),
        )
        phi = [v, v_next]
        pair = call_without_mutation(f, theta + 0, v + 0, v_next + 0, step, 0.5, [theta], phi)
        assert_true(isinstance(pair, tuple | list) and len(pair) == 2, "Return a pair of lists.")
        assert_true(len(pair[0]) != 2, "Return the gradients for θ first, and those for φ second.")
        return *require_gradient_list(pair[0], [theta]), *require_gradient_list(pair[1], phi)

    context = "For R = 1, γ = 0.5, v̂(S) = 2 and v̂(S′) = 8,"
    theta_grad, v_grad, v_next_grad = compute_gradients(1)
    mistakes = {
        "The sign is wrong: δ = target − v̂(S), and these gradients are for gradient ascent.": [-3],
        "v̂(S′) is not discounted.": [7],
        "v̂(S) is not subtracted.": [5],
        "v̂(S′) is missing, though S′ is not terminal. Is your condition inverted?": [-1],
        "v̂(S) and v̂(S′) are swapped.": [-6],
        "γ should multiply only v̂(S′).": AnyOf([4], [2.5]),
    }
    assert_close(f"{context} the weight on ∇log π", theta_grad, [3], mistakes)
    assert_true(
        not np.any(v_next_grad),
        "The gradient flows into your TD target. The target is a constant, so detach it from the "
        "graph by using `.value`.",
    )
    mistakes = {
        "The critic's target is R + γ v̂(S′), and you passed δ.": [1],
        "The sign of the critic's gradient is wrong.": [-3],
    }
    assert_close(f"{context} the weight on ∇v̂(S)", v_grad, [3], mistakes)

    mistakes = {
        "The value of a terminal state is 0, and you used the critic's estimate for it.": [3],
        "When S′ is terminal, only v̂(S′) becomes 0. R is still part of the target.": [-2],
    }
    for delta in compute_gradients(1, terminated=True)[:2]:
        assert_close(f"{context} with S′ terminal, δ", delta, [-1], mistakes)
    mistakes = {
        "A time limit is not the end of the task. Only `terminated` makes v̂(S′) count as 0.": [-1]
    }
    for delta in compute_gradients(1, truncated=True)[:2]:
        assert_close(f"{context} with the episode truncated, δ", delta, [3], mistakes)
    gradients = compute_gradients(2, terminated=[False, True])[:2]
    for name, actual in zip(("∇log π", "∇v̂(S)"), gradients, strict=True):
        label = (
            f"{context} in two transitions, of which the second terminates, the weight on {name}"
        )
        assert_close(label, actual, [1.5, -0.5], {SUM_NOT_MEAN: [3, -1]})
