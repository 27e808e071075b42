"""Exercise 4: a neural network. Read section 5 of the tutorial first.

From here on you write no VJPs. Compute with Nodes, using + − * / and the functions imported below,
and your backward pass computes the gradient. NumPy's functions do not accept a Node.
"""

import numpy as np
from ex1_node import Node, tanh
from ex3_arrays import matmul


def new_layer(n_in, n_out, rng):
    """Return a layer's initial parameters: the Nodes (W, b), of shapes (n_in, n_out) and (n_out,).

    W is called the *weight matrix*, and b the *bias*. b is zeros. Sample W with `rng.normal`, with
    a mean of 0 and a standard deviation of 1/√n_in. With this *initialization*, the layer's outputs
    start at about the same scale as its inputs.
    """
    raise NotImplementedError


def mlp(layers, x):
    """Return the output of a multilayer perceptron (MLP), as a Node of shape (N, outputs).

    The Node x has shape (N, inputs), and `layers` is a list of one or more (W, b) pairs. Each layer
    computes x W + b. A nonlinear function between two layers is called an *activation function*.
    Here it is tanh. Apply it after every layer except the last.
    """
    raise NotImplementedError
