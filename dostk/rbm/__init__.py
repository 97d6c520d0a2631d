"""Deep belief networks."""

from dostk.rbm._estimator import StackedRBM

__all__ = ["StackedRBM"]
