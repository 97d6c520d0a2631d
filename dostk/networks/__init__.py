"""Networks, their arithmetic and their kernels."""
