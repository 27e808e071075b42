"""Policy gradients on a small, readable autodiff engine. Use it as `import tinygrad_pg as tg`."""

from .autodiff.functions import (
    clip,
    concatenate,
    cos,
    exp,
    log_softmax,
    logsumexp,
    maximum,
    minimum,
    relu,
    sigmoid,
    sin,
    softmax,
    softplus,
    sqrt,
    stack,
    tanh,
)
from .autodiff.grad import grad
from .autodiff.grad_mode import no_grad
from .autodiff.gradcheck import finite_differences, gradcheck
from .autodiff.operators import absolute as abs
from .autodiff.operators import detach, log, where
from .autodiff.tensor import Tensor, primitive
from .comparison import Comparison, compare
from .diagnostics.audit import all_actions, audit
from .diagnostics.explain import explain
from .envs.agent import Agent
from .envs.envs import Envs, Step
from .envs.mdp import MDP, short_corridor, tiny_mdp
from .envs.spaces import Spaces
from .experiments.build import Setup
from .experiments.explain_run import explain_update
from .experiments.run import Run, load
from .experiments.settings import Settings
from .experiments.train import TrainingError, train
from .nn.distributions import Categorical, Gaussian
from .nn.features import radial_features
from .nn.layers import MLP, Linear, LinearFeatures
from .nn.module import Module
from .nn.optimizers import SGD, SOAP, Adam, Optimizer, flatten, unflatten
from .nn.policies import GaussianPolicy, SoftmaxPolicy, ValueFunction
from .plotting.learning_curves import plot
from .plotting.play import play
from .plotting.policy_plots import plot_policy
from .rl import weights
from .rl.actor_critic import actor_critic
from .rl.batch import Batch, Update
from .rl.evaluation import Score, evaluate
from .rl.gradients import critic_step, fit_critic, policy_gradient, with_values
from .rl.reinforce import reinforce, reinforce_stepwise
from .rl.rollouts import collect
from .text import configure_stdout_encoding

configure_stdout_encoding()

__all__ = [
    "MDP",
    "MLP",
    "SGD",
    "SOAP",
    "Adam",
    "Agent",
    "Batch",
    "Categorical",
    "Comparison",
    "Envs",
    "Gaussian",
    "GaussianPolicy",
    "Linear",
    "LinearFeatures",
    "Module",
    "Optimizer",
    "Run",
    "Score",
    "Settings",
    "Setup",
    "SoftmaxPolicy",
    "Spaces",
    "Step",
    "Tensor",
    "TrainingError",
    "Update",
    "ValueFunction",
    "abs",
    "actor_critic",
    "all_actions",
    "audit",
    "clip",
    "collect",
    "compare",
    "concatenate",
    "cos",
    "critic_step",
    "detach",
    "evaluate",
    "exp",
    "explain",
    "explain_update",
    "finite_differences",
    "fit_critic",
    "flatten",
    "grad",
    "gradcheck",
    "load",
    "log",
    "log_softmax",
    "logsumexp",
    "maximum",
    "minimum",
    "no_grad",
    "play",
    "plot",
    "plot_policy",
    "policy_gradient",
    "primitive",
    "radial_features",
    "reinforce",
    "reinforce_stepwise",
    "relu",
    "short_corridor",
    "sigmoid",
    "sin",
    "softmax",
    "softplus",
    "sqrt",
    "stack",
    "tanh",
    "tiny_mdp",
    "train",
    "unflatten",
    "weights",
    "where",
    "with_values",
]
