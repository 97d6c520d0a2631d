"""Which instruction sets this processor and its operating system can run."""

cdef extern from "sets.h":
    bint HAS_AVX2
    bint HAS_AVX512


def runnable():
    """Return the names of the usable instruction sets, the fastest first."""
    sets = {"avx512": HAS_AVX512, "avx2": HAS_AVX2, "baseline": True}
    return [name for name, usable in sets.items() if usable]
