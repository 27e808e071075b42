"""Solve Pendulum with REINFORCE, REINFORCE with a baseline, and actor-critic."""

from showcase import showcase

showcase("Pendulum-v1", __doc__)
