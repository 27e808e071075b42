"""Networks, distributions, policies and optimizers. This package knows no environment.

Read in this order: module, layers, distributions, policies, optimizers.
"""
