# Vectors of doubles, which hold half of the lanes.

from libc.stdint cimport int32_t
from vector cimport vfloat

cdef extern from "doubles.h" nogil:
    enum: HALF

    ctypedef struct vdouble:
        pass

    vdouble d_set(double)
    vdouble d_load(const double*)
    vdouble d_load_int(const int32_t*)
    void d_store(double*, vdouble)
    void d_store_int(int32_t*, vdouble)  # toward zero; the value must fit
    vdouble d_add(vdouble, vdouble)
    vdouble d_sub(vdouble, vdouble)
    vdouble d_mul(vdouble, vdouble)
    vdouble d_div(vdouble, vdouble)
    vdouble d_min(vdouble, vdouble)
    vdouble d_max(vdouble, vdouble)
    # a * b + c. Only where the product is exact do all instruction sets give the same bits.
    vdouble d_fma(vdouble a, vdouble b, vdouble c)
    vdouble d_rint(vdouble)  # for values below 2^51
    vfloat d_to_floats(vdouble)
    vdouble d_from_floats(vfloat)
