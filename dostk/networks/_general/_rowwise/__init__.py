"""Annealing one large ±1 ReLU network at a time, with its rows along the vectors.

The network has one dense hidden layer, and at most one convolution before it.
"""
