"""The row-wise kernel, built once per instruction set."""

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport int8_t, int32_t, int64_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset
from vector cimport *

import numpy as np

from dostk._simd.arrays import aligned_zeros

include "_net.pxi"
include "_moves.pxi"


cdef int expect(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"A kernel was handed {what} of the wrong shape or range.")
    return 0


@cython.final
cdef class Chain:
    """One network, whose ``weights`` are updated in place. ``layout`` is a ``RowLayout``."""

    cdef Net net
    cdef bint hinge
    cdef object arrays  # that the kernel points into

    def __init__(self, layout, int8_t[::1] weights not None, bint hinge):
        cdef const int32_t[::1] labels = layout.labels
        cdef const int32_t[:, ::1] columns = layout.columns
        cdef Net* net = &self.net
        self.hinge, net.handicap, net.softness = hinge, not hinge, -1
        net.n_rows, net.stride = layout.n_rows, len(labels)
        net.n_vectors = (net.n_rows + LANES - 1) // LANES
        net.fan_in, net.n_units, net.n_outputs = layout.fan_in, layout.n_units, layout.n_outputs
        net.n_classes, net.has_bias, net.conv = max(net.n_outputs, 2), layout.has_bias, layout.conv
        cdef Py_ssize_t n_features = net.conv.n_filters * net.conv.n_positions
        cdef Py_ssize_t n_sums = net.n_units + net.has_bias
        expect(net.stride % BLOCK == 0 and 0 < net.n_rows <= net.stride, "rows")
        expect(columns.shape[1] == net.stride and len(columns) + n_features == net.fan_in, "rows")
        net.filters = &weights[0]
        net.hidden = net.filters + net.conv.n_filters * net.conv.fan_in
        net.output = net.hidden + net.n_units * net.fan_in
        expect(net.output + net.n_outputs * n_sums == net.filters + len(weights), "weights")

        first = n_sums + net.n_classes + 3
        for_filters = (net.fan_in + net.conv.n_positions + first) * (n_features > 0)
        planes = aligned_zeros((first + for_filters, net.stride), np.int32)
        cdef int32_t[:, ::1] memory = planes
        net.labels, net.sums = &labels[0], &memory[0, 0]
        net.scores = net.sums + n_sums * net.stride
        net.margins = net.scores + net.n_classes * net.stride
        net.scratch = net.margins + net.stride
        if net.has_bias:
            planes[net.n_units] = layout.columns[len(columns) - 1] // 2
        if n_features:
            net.inputs = net.scratch + 2 * net.stride
            net.changes = net.inputs + net.fan_in * net.stride
            net.saved = net.changes + net.conv.n_positions * net.stride
            planes[first + n_features : first + net.fan_in] = layout.columns
        else:
            net.inputs = <int32_t*>&columns[0, 0]
        self.arrays = layout, weights, planes, n_features and self.point_at_pixels(layout)

    cdef point_at_pixels(self, layout):
        cdef const float[:, ::1] pixels = layout.pixels
        cdef const int32_t[::1] corners = layout.corners, offsets = layout.offsets
        cdef float[::1] taps = np.empty(2 * self.net.conv.fan_in, np.float32)
        cdef double[::1] powers = np.zeros(self.net.conv.n_filters)
        cdef Net* net = &self.net
        expect(len(corners) == net.conv.n_positions * net.conv.n_pooled, "patches")
        expect(len(offsets) == net.conv.fan_in - net.conv.has_bias, "patches")
        expect(layout.corners.max() + layout.offsets.max() < len(pixels), "patches")
        expect(pixels.shape[1] == net.stride, "pixels")
        net.pixels, net.corners, net.offsets = &pixels[0, 0], &corners[0], &offsets[0]
        net.bias_pixel, net.taps = len(pixels) - 1, &taps[0]
        net.powers, net.usual_power = &powers[0], layout.usual_power
        return taps, powers

    def reload(self):
        """Take note that the weights were overwritten."""
        self.net.softness = -1

    def climb(
        self, uint32_t[:, ::1] seeds not None, gains, softnesses, float pull, int n_filter_moves,
        int32_t[::1] margins not None,
    ):
        """Make one sweep, which leads from the first gain and softness to the second.

        Return the work done and the final cost. ``margins`` takes the rows' margins, or 0 where
        the activations are so large that a score could have overflowed.
        """
        cdef double first = gains[0], last = gains[1], gain, work = 0, before
        cdef float old = softnesses[0], new = softnesses[1]
        cdef Py_ssize_t n_units = self.net.n_units, unit, row
        cdef Net* net = &self.net
        cdef Cost cost
        cdef Dice dice
        cdef int64_t[::1] reach = np.zeros(net.n_rows, np.int64)
        expect(seeds.shape[0] == 4 and seeds.shape[1] == LANES, "random streams")
        expect(len(margins) == net.n_rows, "margins")
        dice.stream, dice.used = load_stream(&seeds[0, 0]), LANES
        net.pull = pull
        with nogil:
            self.soften(old)
            before = total_cost(net, cost_at(net, self.hinge, first))
            self.soften(new)
            for unit in range(n_units):
                gain = last - (last - first) * (n_units - 1 - unit) / n_units
                work += total_cost(net, cost_at(net, self.hinge, gain)) - before
                for _ in range(unit * n_filter_moves // n_units,
                               (unit + 1) * n_filter_moves // n_units):
                    try_filter(net, self.hinge, gain, &dice)
                cost = cost_at(net, self.hinge, gain)
                try_outgoing(net, unit, cost, &dice)
                if net.has_bias and unit == 0:
                    try_outgoing(net, net.n_units, cost, &dice)
                visit_unit(net, unit, cost, &dice)
                before = total_cost(net, cost)
            for unit in range(net.n_units + net.has_bias):
                for row in range(net.n_rows):
                    reach[row] += max(net.sums[unit * net.stride + row], 0)
            for row in range(net.n_rows):
                margins[row] = net.margins[row] if reach[row] < FAR // 2 else 0
        store_stream(&seeds[0, 0], &dice.stream)
        return work, before

    cdef void soften(self, float softness) noexcept nogil:
        if self.net.softness != softness:
            self.net.softness = softness
            forward(&self.net)
