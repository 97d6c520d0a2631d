"""The vector kernels of the density of states, built once per instruction set."""

cimport cython
from libc.math cimport exp, fabs
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t
from libc.string cimport memcpy, memset
from vector cimport *

import numpy as np

from dostk._core.simd import aligned_zeros

include "_lanes.pxi"
include "_perceptron.pxi"
include "_layers.pxi"
include "_walk.pxi"
include "_enumerate.pxi"
include "_classic.pxi"
