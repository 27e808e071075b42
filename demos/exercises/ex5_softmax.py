"""Exercise 5: log π for a discrete action. Read section 6 of the tutorial first.

An action is *discrete* if it is one of K choices. A network outputs a number z_a, called a *logit*,
for each action a. The *softmax* turns the logits into probabilities, and log π(a) is called the
action's *log-probability*. We compute it for a *batch* of N states, with one row of logits each.

    π(a) = exp z_a / Σ_k exp z_k            log π(a) = z_a − log Σ_k exp z_k
"""

import numpy as np
from ex1_node import exp, log
from ex3_arrays import total


def log_softmax(z):
    """Return log π(a) for every row and every action. The Node z and the result are both (N, K).

    exp overflows above about 709. So first subtract the maximum logit of each row, which leaves π
    unchanged. Since it has no effect on π, treat it as a constant, and compute it from `z.value`.
    """
    raise NotImplementedError


def softmax_log_pi(z, actions):
    """Return log π of the action that was taken in each row, as a Node of shape (N,).

    `actions` is an array of N integers. A Node cannot be indexed, so multiply by a *one-hot* mask,
    which is 1 at the chosen action and 0 elsewhere, and then sum. With K = `z.value.shape[1]`, the
    array `np.eye(K)[actions]` is such a mask.
    """
    raise NotImplementedError


def softmax_sample(z, rng):
    """Sample an action from π for each row of the NumPy array z. This is given.

    After Gumbel noise is added, the logit of action a is the maximum with probability π(a). This
    way of sampling is called the *Gumbel-max trick*.
    """
    return (z + rng.gumbel(size=z.shape)).argmax(axis=1)
