"""The pairwise maximum-entropy model."""

from dostk.ising._estimator import PairwiseIsing

__all__ = ["PairwiseIsing"]
