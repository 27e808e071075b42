"""Reference implementations of the exercises' functions, which call tinygrad_pg.

Each takes the student's class Node, and then the arguments of the function that it replaces.
"""

import numpy as np

import tinygrad_pg as tg


def _convert_to_tensors(y):
    """Return {Node: Tensor} for y and its ancestors, in a graph that uses the Nodes' VJPs."""
    tensors = {}

    def convert_node(node):
        if node not in tensors:
            vjps = [lambda g, *_, vjp=vjp: vjp(np.array(g)) for _, vjp in node.parents]
            operation = tg.primitive("node", lambda *_: node.value, *vjps)
            parents = [convert_node(parent) for parent, _ in node.parents]
            tensors[node] = operation(*parents) if parents else tg.Tensor(node.value)
        return tensors[node]

    convert_node(y)
    return tensors


def compute_gradients(out, g):
    """Return {Node: gradient of Σ g · out}, for the Node `out` and each of its ancestors."""
    tensors = _convert_to_tensors(out)
    return dict(zip(tensors, tg.grad((tensors[out] * g).sum(), tensors.values()), strict=True))


def _wrap_tensor_function(f):
    """Return the function f of Tensors as a single operation on Nodes."""

    def apply_operation(Node, *args):
        inputs = [tg.Tensor(arg.value) if isinstance(arg, Node) else arg for arg in args]
        out = f(*inputs)
        pairs = zip(args, inputs, strict=True)
        parents = [(arg, _build_vjp(out, x)) for arg, x in pairs if isinstance(arg, Node)]
        return Node(out.data, parents)

    return apply_operation


def _build_vjp(out, x):
    """Return g ↦ g · ∂out/∂x. It may run in another backward pass, so precompute the Jacobian."""
    jacobian = np.array([tg.grad(out[index], [x])[0] for index in np.ndindex(out.shape)])
    return lambda g: np.tensordot(np.ravel(g), jacobian, 1)


matmul = _wrap_tensor_function(tg.Tensor.__matmul__)
log_softmax = _wrap_tensor_function(tg.log_softmax)
compute_softmax_log_prob = _wrap_tensor_function(
    lambda z, actions: tg.Categorical(z).log_prob(actions)
)
compute_gaussian_log_prob = _wrap_tensor_function(
    lambda mu, log_sigma, actions: tg.Gaussian(mu, log_sigma).log_prob(actions)
)


def list_graph_nodes(Node, y):
    return list(_convert_to_tensors(y))


def run_backward(Node, y):
    return compute_gradients(y, 1.0)


def unbroadcast(Node, g, shape):
    if g.shape == shape:
        return g  # a copy would hide a backward pass that modifies a shared array in place
    x = tg.Tensor(np.zeros(shape))
    return tg.grad((x * g).sum(), [x])[0]


def _build_episode_batch(rewards):
    """Return one terminated episode as a Batch, with placeholders for the states and actions."""
    t = np.arange(len(rewards))
    return tg.Batch(
        states=t,
        actions=t,
        rewards=np.asarray(rewards),
        next_states=t,
        terminated=t == t[-1],
        truncated=np.zeros(len(t), bool),
        t=t,
        values=np.zeros(len(t)),
        next_values=np.zeros(len(t)),
    )


def compute_rewards_to_go(Node, rewards, gamma):
    return tg.weights.reward_to_go(_build_episode_batch(rewards), gamma)


def compute_reinforce_weights(Node, rewards, gamma):
    return compute_baseline_weights(Node, rewards, 0, gamma)


def compute_baseline_weights(Node, rewards, values, gamma):
    return tg.weights.textbook(_build_episode_batch(rewards)._replace(values=values), gamma)


def compute_policy_gradient(Node, log_pi, weights, parameters):
    gradients = compute_gradients(log_pi, weights)
    return [gradients.get(parameter, np.zeros(parameter.value.shape)) for parameter in parameters]


def compute_critic_gradient(Node, v, targets, parameters):
    return compute_policy_gradient(Node, v, (targets - v.value) / len(targets), parameters)


# By the name of the student's function. No later exercise calls a function that is absent here.
REFERENCE_IMPLEMENTATIONS = {
    "subtract": _wrap_tensor_function(tg.Tensor.__sub__),
    "multiply": _wrap_tensor_function(tg.Tensor.__mul__),
    "divide": _wrap_tensor_function(tg.Tensor.__truediv__),
    "log": _wrap_tensor_function(tg.log),
    "tanh": _wrap_tensor_function(tg.tanh),
    "nodes_behind": list_graph_nodes,
    "backward": run_backward,
    "unbroadcast": unbroadcast,
    "matmul": matmul,
    "log_softmax": log_softmax,
    "softmax_log_pi": compute_softmax_log_prob,
    "gaussian_log_pi": compute_gaussian_log_prob,
    "rewards_to_go": compute_rewards_to_go,
    "reinforce_weights": compute_reinforce_weights,
    "policy_gradient": compute_policy_gradient,
    "baseline_weights": compute_baseline_weights,
    "critic_gradient": compute_critic_gradient,
}
