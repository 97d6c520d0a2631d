# What a model's kernel builds on. It includes this file, defines the types `state_t`, `Model` and
# `Cursor` and the functions below, includes _walk.pxi, and derives its class from `BaseWalkers`.
#
#   void model_begin(Model*, Cursor*, const int32_t* plan, const Guide*)
#       Start a partial sweep. `plan` is a row of Sweep.plans.
#   vint model_propose(Model*, Cursor*, Py_ssize_t site, const Guide*, Proposal*)
#       Think of a new value for this site in every lane, and return the cost after it.
#   void model_commit(Model*, Cursor*, Py_ssize_t site, vmask accepted)
#   int model_end(Model*, Cursor*) except -1
#   int model_refresh(Model*) except -1
#       Work out anew whatever is derived from the states, which have been overwritten.
#   vint model_cost(Model*, const Guide*)
#       The cost as the states stand, between partial sweeps.
#   vint model_second(Model*)
#       The value on the second axis, or 0.
#   vint model_exact(Model*, vint cost, vint* second)
#       Correct the cost of the energy, and the second value, if they only approximate.
#
# A cost is an integer function of the state alone. The Cursor lives for one partial sweep, in
# registers; it may hold an accepted move until the next proposal applies it.

from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy
from vector cimport *

import numpy as np

include "_constants.pyx"


# The parameters of the collective variable that each lane steers by.
cdef struct Guide:
    vint[<int>N_PARAMETERS] parameters


cdef struct Proposal:
    Stream* stream  # for moves that need random numbers
    vint value  # out: of the site after the move
    vint second  # in: the value on the second axis; out: the value after the move
    vfloat log_ratio  # out: of the volumes after and before, if they differ


cdef int expect(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"A kernel was handed {what} of the wrong shape or range.")
    return 0
