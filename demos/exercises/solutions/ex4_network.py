"""A neural network."""

import numpy as np
from ex1_node import Node, tanh
from ex3_arrays import matmul


def new_layer(n_in, n_out, rng):
    return Node(rng.normal(0, 1 / np.sqrt(n_in), (n_in, n_out))), Node(np.zeros(n_out))


def mlp(layers, x):
    """Compute x W + b for each layer, with a tanh activation after every layer but the last."""
    for W, b in layers[:-1]:
        x = tanh(matmul(x, W) + b)
    W, b = layers[-1]
    return matmul(x, W) + b
