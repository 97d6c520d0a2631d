"""The vector kernels of sign networks, built once per instruction set."""

cimport cython
from libc.math cimport exp, fabs
from libc.string cimport memset

from dostk._simd.arrays import aligned_zeros

include "_interface.pxi"
include "_sums.pxi"
include "_perceptron.pxi"
include "_layers.pxi"
include "_moves.pxi"
include "_walk.pxi"


@cython.final
cdef class Walkers(BaseWalkers):
    """Sixteen networks and their sums. With ``int16``, a perceptron steers by rounded margins."""

    cdef object arrays  # that the kernel points into

    def __init__(self, model, int8_t[:, ::1] weights, bint int16=False):
        super().__init__(model, weights, model.int16_table if int16 else model.variables.table)
        cdef Net* net = &self.model
        describe(net, model)
        cdef Py_ssize_t n_units = net.first_unit[net.n_layers], plane = net.stride * LANES
        cdef Py_ssize_t n_planes = n_units + (0 if net.perceptron else 5)
        cdef int32_t[::1] memory = aligned_zeros(
            (n_planes * plane + 3 * net.widest * LANES,), np.int32
        )
        # Threads may each compute this cached property, and only one result stays on the model.
        rounded = model.int16 if int16 else None
        self.arrays = model, memory, rounded
        net.weights = &weights[0, 0]
        net.sums = net.margins = &memory[0]
        net.scratch = net.sums + n_planes * plane
        if not net.perceptron:
            net.margins = net.sums + n_units * plane
            net.if_on = net.margins + plane
            net.if_off = net.if_on + plane
            net.work = net.if_off + plane
        if int16:
            net.int16 = True
            columns = rounded.columns.reshape(-1).view(np.int32)
            net.int16_columns = data_of(columns, net.sizes[0] * net.stride // 2)
            net.int16_offsets = data_of(rounded.offsets.view(np.int32), net.stride // 2)
            net.int16_doubts = data_of(rounded.doubts.view(np.int32), net.stride // 2)
        with nogil:
            refresh(net)


include "_enumerate.pxi"
include "_classic.pxi"
