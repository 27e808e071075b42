"""Checks of exercises 4 to 6. Each takes the student's function f, and their class Node."""

import numpy as np

import tinygrad_pg as tg

from . import reference
from .assertions import (
    DETACHED,
    AnyOf,
    assert_close,
    assert_true,
    call_without_mutation,
    compute_gradient,
    format_array,
    require_node,
)

SUMMED_OVER_BATCH = "This sums over the batch axis too. Keep one value for each row, with axis=1."
MISSING_LOG = "This is π, and not log π."


def _diagnose_std(std, mistakes, rtol):
    """Return the diagnosis whose standard deviation is within `rtol` of `std`, or ""."""
    return next((text for text, wrong in mistakes.items() if abs(std / wrong - 1) < rtol), "")


def check_new_layer(f, Node):
    layer = f(400, 100, np.random.default_rng(0))
    assert_true(isinstance(layer, tuple | list) and len(layer) == 2, "Return the pair (W, b).")
    assert_true(
        all(isinstance(x, Node) for x in layer), "W and b must be Nodes, to have gradients."
    )
    W, b = (x.value for x in layer)
    context = "For n_in = 400 and n_out = 100,"
    assert_true(W.shape == (400, 100), f"{context} W should be (400, 100), but yours is {W.shape}.")
    assert_true(b.shape == (100,), f"{context} b should be (100,), but yours is {b.shape}.")
    assert_true(not b.any(), "b should be initialized to zeros.")
    assert_true(
        W.std(axis=1).all(),
        "The columns of W are identical, so every hidden unit would get the same gradient.",
    )
    mistakes = {
        "W is not scaled, so a wide layer has very large outputs.": 1,
        "This is 1/n_in. `rng.normal` takes the standard deviation, and not the variance.": 1 / 400,
        "This is 1/√n_out, and it should be 1/√n_in.": 0.1,
    }
    mean, std = W.mean(), W.std()
    assert_true(
        abs(std - 0.05) < 0.002,
        f"{_diagnose_std(std, mistakes, rtol=0.05)} {context} W should have a standard deviation "
        f"of 0.05, but yours has {std:.2g}.",
    )
    assert_true(abs(mean) < 0.002, f"W should have a mean of 0, but yours has {mean:.2g}.")
    same_seed_W, _ = f(400, 100, np.random.default_rng(0))
    assert_true(
        np.array_equal(W, same_seed_W.value),
        "Sample from the `rng` argument, so that the same seed gives the same W.",
    )


def check_mlp(f, Node):
    def build_layers(*pairs):
        return [(Node([[W]]), Node([b])) for W, b in pairs]

    x = Node([[0.5]])
    out = require_node(f(build_layers((2, 1)), x))
    mistakes = {
        "There should be no tanh after the last layer: it limits outputs to ±1.": np.tanh([[2]]),
        "The bias b is missing.": [[1]],
    }
    label = "For x = 0.5 and one layer with W = 2 and b = 1, the output"
    assert_close(label, out.value, [[2]], mistakes)

    layers = build_layers((2, 1), (3, 0))
    out = require_node(f(layers, x))
    mistakes = {
        "There is no tanh between the layers, so together they are only one linear layer.": [[6]],
        "Each layer must take the output of the previous layer, and not x again.": [[1.5]],
        "The bias b must be added before the tanh.": 3 * (np.tanh([[1]]) + 1),
        "The first layer's bias is missing.": 3 * np.tanh([[1]]),
    }
    label = "For x = 0.5 and layers (W, b) = (2, 1) and (3, 0), the output"
    assert_close(label, out.value, 3 * np.tanh([[2]]), mistakes)
    assert_true(len(layers) == 2, "You removed an item from `layers`. Do not modify that list.")

    rng = np.random.default_rng(0)
    network, x = tg.MLP([3, 4, 3, 2], rng, output_gain=1), rng.normal(size=(2, 3))
    nodes = [Node(parameter.data) for parameter in network.parameters()]
    out = require_node(f(list(zip(nodes[::2], nodes[1::2], strict=True)), Node(x)))
    assert_close("For a network of three layers, the output", out.value, network(x).data)
    expected_gradients = tg.grad(network(x).sum(), network.parameters())
    for index, (node, expected) in enumerate(zip(nodes, expected_gradients, strict=True)):
        label = f"The gradient for {'Wb'[index % 2]} of layer {index // 2 + 1}"
        assert_close(label, compute_gradient(out, node), expected, {DETACHED: 0 * expected})


def check_log_softmax(f, Node):
    z, pi = np.log([[1.0, 3.0]]), np.array([[0.25, 0.75]])
    mistakes = {
        MISSING_LOG: pi,
        "The term − log Σ exp z is missing.": AnyOf(z, z - z.max()),
        "This subtracts Σ exp z, and it should subtract the log of that.": AnyOf(
            z - 4, z - z.max() - 4 / 3
        ),
        "This sums over the batch axis. Sum over the actions, with axis=1.": [[0, 0]],
        "You subtracted the maximum from z in only one of the two terms.": AnyOf(
            np.log(pi * 3), np.log(pi / 3)
        ),
    }
    context, logits = "For the logits [[log 1, log 3]],", Node(z)
    out = require_node(call_without_mutation(f, logits))
    assert_close(f"{context} log π", out.value, np.log(pi), mistakes)
    mistakes = {
        "log Σ exp z is treated as a constant, but it depends on z. Use Nodes for it.": [[1, 0]],
        DETACHED: [[0, 0]],
    }
    actual = compute_gradient(out, logits, np.array([1, 0]))
    assert_close(f"{context} the gradient of log π(0)", actual, [[0.75, -0.75]], mistakes)

    z = np.log([[1.0, 3.0], [1.0, 1.0]])
    wrongly_shifted, shifted = z - z.max(1), z - z.max(1)[:, None]
    mistakes = {
        "Each row's maximum was broadcast to a column. Give max keepdims=True.": AnyOf(
            tg.log_softmax(wrongly_shifted),
            wrongly_shifted - np.log(np.exp(wrongly_shifted).sum(1)),
        ),
        "This sums over all the rows at once. Sum each row separately, with axis=1.": AnyOf(
            z - np.log(6), shifted - np.log(10 / 3)
        ),
        "Each row's sum was broadcast to a column. Use keepdims=True.": AnyOf(
            z - np.log([4, 2]), shifted - np.log([4 / 3, 2])
        ),
    }
    label = "For the logits log [[1, 3], [1, 1]], log π"
    assert_close(label, require_node(f(Node(z))).value, tg.log_softmax(z), mistakes)

    for z in [[1000.0, 0]], [[0, 0], [-1000.0, -1000]]:
        actual = require_node(f(Node(z))).value
        diagnosis = "exp has overflowed" if z[0][0] else "exp has underflowed to 0 in a whole row"
        diagnosis += ". Subtract each row's own maximum logit first."
        if np.array_equal(actual, [[0, -np.inf]]):
            diagnosis = "π is so small that it underflows to 0. Compute z − log Σ exp z, never π."
        assert_true(
            np.isfinite(actual).all(),
            f"For the logits {format_array(z)}, you return {format_array(actual)}. {diagnosis}",
        )

    logits, g = Node(np.arange(6).reshape(2, 3) ** 2 / 10), np.arange(6).reshape(2, 3)
    expected, out = reference.log_softmax(Node, logits), require_node(f(logits))
    assert_close("For two rows of three logits, log π", out.value, expected.value)
    assert_close(
        "For two rows of three logits, the gradient",
        compute_gradient(out, logits, g),
        compute_gradient(expected, logits, g),
    )


def check_softmax_log_pi(f, Node):
    pi = np.array([[0.25, 0.25, 0.5], [0.1, 0.6, 0.3]])
    z, one_hot, expected = Node(np.log(pi) + 1), np.eye(3)[[2, 0]], np.log([0.5, 0.1])
    mistakes = {
        MISSING_LOG: np.exp(expected),
        "These are the chosen logits. Apply log_softmax first.": expected + 1,
        SUMMED_OVER_BATCH: expected.sum(),
        "Remove the summed axis, or N weights will broadcast it to (N, N).": expected[:, None],
        "The mask has selected the actions. Now sum each row.": np.log(pi) * one_hot,
    }
    context = f"For π = {format_array(pi)} and the actions [2, 0],"
    out = require_node(call_without_mutation(f, z, np.array([2, 0])))
    assert_close(f"{context} log π", out.value, expected, mistakes)
    label = f"{context} the gradient for z"
    assert_close(label, compute_gradient(out, z), one_hot - pi, {DETACHED: 0 * pi})


def check_gaussian_sample(f, Node):
    mu, log_sigma = np.tile([5.0, 0.0], (20_000, 1)), np.log([3.0, 1.0])
    actions = call_without_mutation(f, mu, log_sigma, np.random.default_rng(0))
    assert_true(
        isinstance(actions, np.ndarray),
        "Return a NumPy array. A sampled action is not part of the computation graph.",
    )
    assert_true(
        actions.shape == mu.shape,
        f"For μ of shape {mu.shape}, your actions have shape {actions.shape}.",
    )
    assert_true(
        np.ptp(actions[:, 0]), "Every row has the same action. Sample an ε for each element of μ."
    )
    mistakes = {
        "You multiply ε by log σ, and not by σ.": np.log(3),
        "You multiply ε by σ², and not by σ.": 9,
        "You have not multiplied ε by σ.": 1,
    }
    mean, std = actions[:, 0].mean(), actions[:, 0].std()
    context = "For μ = 5 and σ = 3,"
    assert_true(
        abs(std - 3) < 0.1,
        f"{_diagnose_std(std, mistakes, rtol=0.04)} {context} the actions should have a standard "
        f"deviation of 3, but yours have {std:.2g}.",
    )
    assert_true(
        abs(mean - 5) < 0.1,
        f"{context} the actions should have a mean of 5, but yours have {mean:.2g}.",
    )
    assert_true(
        abs(np.corrcoef(actions.T)[0, 1]) < 0.05,
        "The action dimensions share one ε. Each needs an independent sample.",
    )


def check_gaussian_log_pi(f, Node):
    mu, log_sigma, actions = Node([[1.0]]), Node(np.log([3.0])), np.array([[7.0]])
    out = require_node(call_without_mutation(f, mu, log_sigma, actions))
    log_pi = reference.compute_gaussian_log_prob(Node, mu, log_sigma, actions).value
    quadratic_term, log_3, half_log_2pi = 2, np.log(3), np.log(2 * np.pi) / 2
    mistakes = {
        "The term − log σ is missing, so a larger σ would always raise log π.": log_pi + log_3,
        "The term − log σ has the wrong sign.": log_pi + 2 * log_3,
        "The term − ½ log 2π is missing, though it changes no gradient.": log_pi + half_log_2pi,
        "The squared term is missing its ½.": log_pi - quadratic_term,
        "(a − μ)² is divided by σ, and it should be by σ².": log_pi + quadratic_term - 6,
        "You divide by log σ. σ is exp(log σ).": log_pi + quadratic_term - 18 / log_3**2,
        "The squared term has the wrong sign.": log_pi + 2 * quadratic_term,
        MISSING_LOG: np.exp(log_pi),
        SUMMED_OVER_BATCH: log_pi[0],
        "Sum over the action dimensions, with axis=1 and without keepdims.": log_pi[None],
    }
    context = "For μ = 1, σ = 3 and a = 7,"
    assert_close(f"{context} log π", out.value, log_pi, mistakes)
    assert_close(f"{context} ∂log π/∂μ", compute_gradient(out, mu), [[2 / 3]], {DETACHED: [[0]]})
    mistakes = {
        "The σ in the squared term is a constant. Apply the `exp` of exercise 1 to the Node.": [-1],
        "The term − log σ is a constant. Use the Node, and not its `.value`.": [4],
        DETACHED: [0],
    }
    assert_close(f"{context} ∂log π/∂log σ", compute_gradient(out, log_sigma), [3], mistakes)

    mu, log_sigma, actions = Node([[0.0, 1], [2, 3], [1, 1]]), Node([0.0, 1]), np.ones((3, 2))
    out = require_node(f(mu, log_sigma, actions))
    expected = reference.compute_gaussian_log_prob(Node, mu, log_sigma, actions)
    mean_not_sum = "This is the mean over the action dimensions. Densities multiply, so logs add."
    single_constant = (
        "Each of the P action dimensions has a term − ½ log 2π, and you have only one."
    )
    mistakes = {mean_not_sum: expected.value / 2, single_constant: expected.value + half_log_2pi}
    context = "For three actions of two dimensions each,"
    assert_close(f"{context} log π", out.value, expected.value, mistakes)
    for name, x in (("μ", mu), ("log σ", log_sigma)):
        label = f"{context} the gradient for {name}"
        assert_close(label, compute_gradient(out, x), compute_gradient(expected, x))
