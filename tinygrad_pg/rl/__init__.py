"""Rollouts, estimators and trainers. This package writes no files and prints nothing.

Read in this order: batch, rollouts, weights, reinforce, actor_critic.
"""
