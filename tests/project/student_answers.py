"""Answers that students give to the exercises: common mistakes, and alternative solutions."""

BACKWARD_LOOP_HEADER = (
    "for node in sorted(nodes_behind(y), key=lambda node: node.born, reverse=True):"
    "\n        for parent, parent_grad in apply_vjps(node, gradients[node]):"
)
ACCUMULATION = "gradients[parent] = gradients.get(parent, 0) + parent_grad"
# (function name, code in its solution, the student's replacement, part of the expected message)
MISTAKES = [
    ("subtract", "lambda g: -g", "lambda g: g", "The minus sign is missing"),
    ("subtract", "(a, lambda", "(a.value, lambda", "as the Node itself"),
    ("multiply", "g * b.value", "g * a.value", "you used the same one"),
    (
        "multiply",
        "g * b.value",
        "b.value",
        "The chain rule multiplies it by the upstream gradient g",
    ),
    ("multiply", "g * b.value", "g * b", "yours is a Node"),
    ("divide", "-g * out", "g * out", "The minus sign is missing"),
    ("divide", "-g * out / b.value", "-g / b.value ** 2", "the derivative of 1/b"),
    ("log", "g / x.value", "g / np.log(x.value)", "this is 1/out"),
    ("log", "np.log(x.value)", "np.log(x)", "NumPy does not accept a Node"),
    ("tanh", "out ** 2", "x.value ** 2", "it needs the output"),
    ("tanh", "g * (1 - out ** 2)", "g * 1 - out ** 2", "in parentheses"),
    ("nodes_behind", "return list(visited)", "return list(visited - {y})", "y itself is missing"),
    ("nodes_behind", "stack.append(parent)", "pass", "the parents' parents"),
    ("backward", ACCUMULATION, "gradients[parent] = parent_grad", "you kept only one of its terms"),
    ("backward", "np.ones(y.value.shape)", "y.value", "Start from ∂y/∂y = 1"),
    ("backward", "reverse=True", "reverse=False", "Check the order of the backward pass"),
    ("backward", "gradients[node]", "gradients[y]", "its own node's gradient"),
    (
        "backward",
        ACCUMULATION,
        "if parent in gradients: gradients[parent] += parent_grad\n"
        "            else: gradients[parent] = parent_grad",
        "+= modified both in place",
    ),
    (
        "backward",
        BACKWARD_LOOP_HEADER,
        "for node in (queue := [y]):"
        "\n        for parent, parent_grad in apply_vjps(node, gradients[node]):"
        "\n            queue += [parent] * (parent not in queue)",
        "before it was fully accumulated",
    ),
    (
        "backward",
        BACKWARD_LOOP_HEADER,
        "for node, g in (queue := [(y, gradients[y])]):"
        "\n        for parent, parent_grad in apply_vjps(node, g):"
        "\n            queue.append((parent, parent_grad))",
        "You follow every path",
    ),
    ("unbroadcast", "g.sum(axis=0)", "g.mean(axis=0)", "This is a mean"),
    ("unbroadcast", "while g.ndim", "if g.ndim", "more than one prepended axis"),
    ("unbroadcast", ", keepdims=True", "", "keepdims=True"),
    ("unbroadcast", "size == 1", "False", "was expanded, and you did not sum over it"),
    ("matmul", "B.value.T", "B.value", "B must be transposed"),
    ("matmul", "A.value.T @ g", "g @ A.value.T", "wrong order"),
    ("matmul", "A.value @ B.value", "A.value * B.value", "not a matrix product"),
    ("matmul", "g @ B.value.T", "g * B.value.T", "not a matrix product"),
    ("matmul", "A.value.T @ g", "g.T @ A.value", "the transpose of the answer"),
    ("multiply", "a.value * b.value", "a * b", "This is infinite recursion"),
    ("log", "np.log(x.value)", "log(x.value)", "for an array use NumPy's"),
    ("nodes_behind", "stack.pop()", "stack[-1]", "in an infinite loop"),
    ("backward", "key=lambda node: node.born, ", "", "Pass a sort key"),
    ("log_softmax", "max(axis=1, keepdims=True)", "max(axis=1)", "Give max keepdims=True"),
    (
        "log_softmax",
        "z - log(total(exp(z), ",
        "log(exp(z) / total(exp(z), ",
        "so small that it underflows to 0",
    ),
    ("gaussian_sample", "np.exp", "exp", "of ex6_gaussian.py raised"),
    ("rewards_to_go", "np.zeros(len(rewards))", "rewards.copy()", "G was rounded"),
    ("reinforce_weights", " ** np.arange(len(rewards))", "", "The exponent of γ is the step"),
    ("policy_gradient", "total(", "sum(", "`total` sums it"),
    ("actor_critic_gradients", "delta / len(delta), theta)", "delta, theta) / 2", "list of arrays"),
    ("new_layer", "1 / np.sqrt(n_in)", "1 / n_in", "not the variance"),
    ("new_layer", "rng.normal", "np.random.normal", "Sample from the `rng`"),
    ("new_layer", "Node(np.zeros(n_out))", "np.zeros(n_out)", "must be Nodes"),
    ("mlp", "return matmul(x, W) + b", "return tanh(matmul(x, W) + b)", "no tanh after the last"),
    ("mlp", "tanh(matmul(x, W) + b)", "matmul(x, W) + b", "only one linear layer"),
    ("mlp", "return matmul(x, W)", "return x @ W", "A Node has no @"),
    (
        "mlp",
        "tanh(matmul(x, W) + b)",
        "Node(np.tanh((matmul(x, W) + b).value))",
        "is detached from the computation graph",
    ),
    ("log_softmax", "z = z - z.value.max(axis=1, keepdims=True)", "pass", "exp has overflowed"),
    ("log_softmax", "max(axis=1, keepdims=True)", "max()", "each row's own maximum"),
    ("log_softmax", "exp(z), axis=1, keepdims=True", "exp(z), axis=1", "Use keepdims=True"),
    ("log_softmax", "exp(z), axis=1, keepdims=True", "exp(z)", "all the rows at once"),
    ("log_softmax", "exp(z)", "exp(z * 0 + z.value)", "is treated as a constant"),
    ("softmax_log_pi", "log_softmax(z)", "z", "the chosen logits"),
    ("softmax_log_pi", "axis=1", "axis=1, keepdims=True", "broadcast it to (N, N)"),
    ("gaussian_sample", "np.exp(log_sigma)", "log_sigma", "by log σ, and not by σ"),
    ("gaussian_sample", "size=mu.shape", "size=log_sigma.shape", "Every row has the same action"),
    ("gaussian_log_pi", " - log_sigma - ", " - ", "The term − log σ is missing"),
    ("gaussian_log_pi", " - log_sigma - ", " - log_sigma.value - ", "− log σ is a constant"),
    ("gaussian_log_pi", "-0.5 * z * z", "-z * z", "missing its ½"),
    ("gaussian_log_pi", "z * z", "z ** 2", "A Node has no **"),
    ("gaussian_log_pi", "axis=1", "axis=None", "sums over the batch axis too"),
    (
        "rewards_to_go",
        "G[t] = running_return",
        "G[t] = running_return - rewards[t]",
        "G without R_{t+1}",
    ),
    ("rewards_to_go", "gamma * running_return", "running_return", "not discounted"),
    ("rewards_to_go", "reversed(range(len(rewards)))", "range(len(rewards))", "before each step"),
    ("rewards_to_go", "np.zeros(len(rewards))", "rewards", "You modified an argument in place"),
    ("reinforce_weights", "gamma ** np.arange(len(rewards)) * ", "", "γᵗ is missing"),
    (
        "reinforce_weights",
        "np.arange(len(rewards))",
        "np.arange(1, len(rewards) + 1)",
        "t starts at 0",
    ),
    ("policy_gradient", "weights * log_pi", "-weights * log_pi", "The sign is wrong"),
    (
        "policy_gradient",
        "total(weights * log_pi)",
        "total(weights * total(log_pi))",
        "Multiply first",
    ),
    ("ascend", "parameter.value + alpha", "parameter.value - alpha", "This is gradient descent"),
    ("ascend", "parameter.value = parameter.value", "parameter = parameter", "is unchanged"),
    ("baseline_weights", " - values", " + values", "The baseline has the wrong sign"),
    ("baseline_weights", "rewards_to_go(rewards, gamma)", "rewards", "it should be from G_t"),
    ("critic_gradient", "targets - v.value", "v.value - targets", "away from its targets"),
    ("critic_gradient", " / len(errors)", "", "it should be the mean"),
    ("critic_gradient", "errors * v", "(targets - v) * v", "flows into the error"),
    ("critic_gradient", "errors * v", "(targets - v) * (targets - v)", "increase the error"),
    ("actor_critic_gradients", "step.terminated", "False", "The value of a terminal state is 0"),
    ("actor_critic_gradients", "terminated", "terminated | step.truncated", "A time limit is not"),
    ("actor_critic_gradients", "gamma * ", "", "v̂(S′) is not discounted"),
    ("actor_critic_gradients", "(v, targets, phi)", "(v, delta, phi)", "you passed δ"),
    (
        "actor_critic_gradients",
        "critic_gradient(v, targets, phi)",
        "grad(total(delta * (v - gamma * v_next)), phi)",
        "The gradient flows into your TD target",
    ),
]

ALTERNATIVE_SOLUTIONS = """
def divide(a, b):
    def compute_b_grad(g):
        return -g * a.value / b.value**2
    return Node(a.value / b.value, ((b, compute_b_grad), (a, lambda g: g * b.value**-1)))

def tanh(x):
    return Node(np.tanh(x.value), [[x, lambda g: g / np.cosh(x.value) ** 2]])

def nodes_behind(y, visited=None):
    visited = set() if visited is None else visited
    if y not in visited:
        visited.add(y)
        for parent, vjp in y.parents:
            nodes_behind(parent, visited)
    return visited

def backward(y):
    order = sorted(nodes_behind(y), key=lambda node: -node.born)
    gradients = {node: np.zeros_like(node.value) for node in order}
    gradients[y] += 1
    for node in order:
        for parent, parent_grad in apply_vjps(node, gradients[node]):
            gradients[parent] += parent_grad
    return gradients

def backward(y):
    order = []
    def visit_node(node):
        if node not in order:
            for parent, _ in node.parents:
                visit_node(parent)
            order.append(node)
    visit_node(y)
    grad_terms = {node: [] for node in order} | {y: [np.ones(())]}
    for node in order[::-1]:
        for parent, parent_grad in apply_vjps(node, sum(grad_terms[node])):
            grad_terms[parent].append(parent_grad)
    return {node: sum(grad_terms[node]) for node in order}

def unbroadcast(g, shape):
    padded_shape = (1,) * (g.ndim - len(shape)) + shape
    return g.sum(tuple(i for i, n in enumerate(padded_shape) if n == 1)).reshape(shape)

def matmul(A, B):
    a, b = A.value, B.value
    vjps = lambda g: np.einsum("ik,jk->ij", g, b), lambda g: np.dot(a.transpose(), g)
    return Node(np.dot(a, b), list(zip((A, B), vjps)))

def new_layer(n_in, n_out, rng):
    return [Node(rng.standard_normal((n_out, n_in)).T / n_in**0.5), Node([0] * n_out)]

def mlp(layers, x):
    for i, (W, b) in enumerate(layers):
        x = b + matmul(tanh(x) if i else x, W)
    return x

def log_softmax(z):
    row_max = np.max(z.value, -1)[:, None]
    return z - (row_max + log(total(exp(z - row_max), -1, True)))

def gaussian_sample(mu, log_sigma, rng):
    return rng.normal(mu, np.exp(log_sigma))

def gaussian_log_pi(mu, log_sigma, actions):
    squares = total((mu - actions) * (mu - actions) * exp(-2 * log_sigma), 1)
    return -squares / 2 - total(log_sigma) - actions.shape[1] * np.log(np.sqrt(2 * np.pi))

def rewards_to_go(rewards, gamma):
    return [sum(gamma**k * R for k, R in enumerate(rewards[t:])) for t in range(len(rewards))]

def reinforce_weights(rewards, gamma):
    return np.cumsum((rewards * gamma ** np.arange(len(rewards)))[::-1])[::-1]

def ascend(parameters, gradients, alpha):
    for i in range(len(parameters)):
        parameters[i].value += alpha * gradients[i]

def critic_gradient(v, targets, parameters):
    return grad(-0.5 * total((targets - v) * (targets - v)) / len(targets), parameters)

def actor_critic_gradients(log_pi, v, v_next, step, gamma, theta, phi):
    delta = step.rewards + gamma * (1 - step.terminated) * v_next.value - v.value
    return [grad(total(x * delta) / delta.size, p) for x, p in [(log_pi, theta), (v, phi)]]
""".strip().split("\n\n")
