"""Environments. This is the only subpackage that imports Gymnasium.

Read envs.py first: it is the interface that the trainers use. The other modules create and step
environments, and convert between an environment's units and a network's.
"""
