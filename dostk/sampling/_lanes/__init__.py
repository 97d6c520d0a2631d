"""Sixteen walkers, one per lane of a vector, and the template from which kernels are built."""
