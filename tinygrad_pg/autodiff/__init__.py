"""Reverse-mode automatic differentiation. This package depends only on NumPy.

Read core first, which has the whole algorithm. Then read operators, functions, tensor and grad.
"""
