"""The vector kernels of the restricted Boltzmann machine, built once per instruction set."""

cimport cython
from libc.math cimport log
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from vector cimport *

import numpy as np

from dostk._simd.arrays import aligned_zeros

include "_lists.pxi"
include "_products.pxi"
include "_rounded.pxi"
include "_gibbs.pxi"
include "_gradient.pxi"
include "_jump.pxi"
include "_machine.pxi"
