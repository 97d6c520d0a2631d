"""Theory to compare with: replica curves, and the workings of expectation propagation."""

from dostk.theory._replica import replica_entropy

__all__ = ["replica_entropy"]
