"""Dense networks of ±1 weights and sign units, in 32-bit integers: the fastest kernels."""
