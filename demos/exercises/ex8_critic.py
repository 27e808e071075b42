"""Exercise 8: a baseline, and actor-critic. Read sections 10 and 11 of the tutorial first.

A second network, called the *critic*, learns the *value function* v̂(s): an estimate of the expected
return from the state s. The critic's parameters are φ. The policy is also called the *actor*.
"""

import numpy as np
from ex2_sweep import grad
from ex3_arrays import total
from ex7_reinforce import policy_gradient, rewards_to_go


def baseline_weights(rewards, values, gamma):
    """Return w_t = γᵗ (G_t − v̂(S_t)), for one episode. All of the arrays have shape (T,).

    Here v̂(S_t) is the *baseline*. G_t − v̂(S_t) estimates the *advantage* of the action A_t, which
    is how much better it is than the policy's average action in that state.
    """
    raise NotImplementedError


def critic_gradient(v, targets, parameters):
    """Return the mean of (target − v̂(S)) ∇v̂(S) over N states, as one array per parameter.

    The Node v and the NumPy array `targets` are both (N,), and the result is a list. `ascend` will
    follow this gradient, which moves v̂ towards the targets. The mean of a Node is its `total`,
    divided by N.
    """
    raise NotImplementedError


def actor_critic_gradients(log_pi, v, v_next, step, gamma, theta, phi):
    """Return the pair (gradients for θ, gradients for φ), from a batch of N transitions.

    A *transition* is the record of one step: the state S, the action A, the reward R and the next
    state S′. If the episode terminated at that step, then S′ is called *terminal*.

        target = R + γ v̂(S′)            where v̂(S′) counts as 0 if S′ is terminal
        δ = target − v̂(S)
        for the policy's θ:             the mean of δ ∇log π(A|S)
        for the critic's φ:             the mean of δ ∇v̂(S)

    δ is the *temporal-difference (TD) error*, and the target is the *TD target*. Using the critic's
    own estimate v̂(S′) in its target is called *bootstrapping*. As in most code, there is no γᵗ.

    log_pi, v and v_next are Nodes of shape (N,), for log π(A|S), v̂(S) and v̂(S′). `theta` and `phi`
    are lists of Nodes. `step.rewards` is an array, and so are `step.terminated` (True if the task
    ended) and `step.truncated` (True if the episode only reached its time limit).
    """
    raise NotImplementedError
