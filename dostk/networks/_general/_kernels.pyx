"""The vector kernels of general networks, built once per instruction set."""

cimport cython
from doubles cimport *
from libc.math cimport sqrt
from libc.string cimport memset

from dostk._simd.arrays import aligned_zeros

include "_interface.pxi"
include "_net.pxi"
include "_push.pxi"
include "_lines.pxi"
include "_moves.pxi"
include "_walk.pxi"
include "_stand_in.pxi"


@cython.final
cdef class Walkers(BaseWalkers):
    """Sixteen networks, with the inputs and the sums of their layers."""

    cdef object arrays  # that the kernel points into

    def __init__(self, model, int32_t[:, ::1] weights):
        super().__init__(model, weights, model.variables.table)
        cdef const double[:, ::1] clips = model.clips
        cdef const int32_t[::1] reference = model.data.reference
        cdef Model* own = &self.model
        expect(0 < len(model.layout.layers) <= MOST_LAYERS, "layers")
        expect(len(clips) == len(self.variables) and clips.shape[1] == 4, "clips")
        expect(reference is None or len(reference) == len(weights), "a reference")
        for index, layer in enumerate(model.layout.layers):
            own.layers[index] = layer
        own.clips, own.top = &clips[0, 0], model.largest_cost
        own.weights, own.n_weights = &weights[0, 0], len(weights)
        own.reference = NULL
        if reference is not None:
            own.reference = &reference[0]
        own.sigma, own.least_log_step, own.log_step_span = model.gaussian_steps
        own.typical_weight = model.typical_weight
        self.arrays = model, self.set_up(0, model.layout), self.set_up(1, model.layout)
        with nogil:
            model_refresh(own)

    cdef int sweep(
        self, const Walk* walk, Stream* stream, const int32_t* plan, vint* second, vint* n_moves,
        const float* beta,
    ) except -1 nogil:
        if not has_stand_in(self.model.halves, plan):
            return BaseWalkers.sweep(self, walk, stream, plan, second, n_moves, beta)
        stand_in_sweep(&self.model, walk, stream, plan, second, n_moves, beta)
        return 0

    cdef set_up(self, int half, layout):
        cdef const double[:, ::1] columns = layout.columns, signs = layout.signs
        cdef const double[::1] scales = layout.scales, row_weights = layout.row_weights
        cdef const int32_t[::1] labels = layout.labels, numbers = layout.row_numbers
        cdef const int32_t[::1] values = layout.values
        cdef Net* net = self.model.halves + half
        net.layers, net.n_layers = self.model.layers, len(layout.layers)
        net.n_outputs = net.layers[net.n_layers - 1].n_units
        net.n_classes = max(net.n_outputs, 2)
        net.n_train, net.n_rows, net.stride = layout.n_train, layout.n_rows, columns.shape[1]
        expect(len(columns) == net.layers[0].n_inputs + net.layers[0].has_bias, "rows")
        expect(net.n_train <= net.n_rows <= net.stride and net.stride % TILE == 0, "rows")
        expect(len(labels) == len(numbers) == len(signs) == net.stride, "rows")
        expect(len(scales) == len(row_weights) == net.stride and signs.shape[1] == 2, "rows")
        net.columns, net.signs, net.labels = &columns[0, 0], &signs[0, 0], &labels[0]
        net.scales, net.row_weights, net.row_numbers = &scales[0], &row_weights[0], &numbers[0]
        net.values, net.n_values = &values[0], len(values)
        net.plain, net.log_loss, net.widest = layout.plain, layout.log_loss, layout.widest
        net.weights = self.model.weights + half * HALF

        planes = aligned_zeros((layout.n_planes + 4 + net.n_classes, net.stride, HALF), np.float64)
        for index, inputs in layout.bias_inputs:
            planes[index] = inputs[:, None]
        n_slopes = max(net.n_classes * net.n_classes, net.stride)
        cdef double[:, :, ::1] memory = planes
        cdef double[::1] extra = aligned_zeros(
            (2 * net.widest * TILE_SIZE + n_slopes * HALF,), np.float64
        )
        net.planes, net.tiles = &memory[0, 0, 0], &extra[0]
        net.slopes = net.tiles + 2 * net.widest * TILE_SIZE
        net.margins = plane(net, layout.n_planes)
        net.trial_margins = plane(net, layout.n_planes + 2)
        net.ceilings = plane(net, layout.n_planes + 4)
        net.intercepts = plane(net, layout.n_planes + 5)
        return memory, extra

    def enumerate(self, const int32_t[:, ::1] digits not None, double[:, ::1] totals not None):
        """Run a reflected Gray code through some weights, which start at their lowest value.

        A row of ``digits`` is a plan of one weight, the fastest first. Row t of ``totals`` takes
        the sums over the rows at step t.
        """
        cdef Model* model = &self.model
        cdef const int32_t* values = model.halves[0].values
        cdef int32_t radix = model.halves[0].n_values
        cdef int32_t[::1] places = np.zeros(len(digits) + 1, np.int32)
        cdef int32_t[::1] directions = np.ones(len(digits) + 1, np.int32)
        cdef Variable energy = variable_number(&self.variables[0, 0], 0)
        cdef Cursor cursor = Cursor(0, 0, 0, 0, False)
        cdef Py_ssize_t step, digit, last = 0, site
        expect(len(totals) == int(radix) ** int(len(digits)) and totals.shape[1] == LANES, "totals")
        expect(digits.shape[1] == 4, "digits")
        for digit in range(len(digits)):
            expect(0 <= digits[digit, 0] < model.n_weights, "digits")
        with nogil:
            model_cost(model, &energy.guide)
            if digits.shape[0]:
                model_begin(model, &cursor, &digits[0, 0], &energy.guide)
            for step in range(totals.shape[0]):
                if step:
                    digit = 0
                    while not 0 <= places[digit] + directions[digit] < radix:
                        directions[digit] = -directions[digit]
                        digit += 1
                    if digits[digit, 2] != digits[last, 2] or digits[digit, 3] != digits[last, 3]:
                        model_end(model, &cursor)
                        model_begin(model, &cursor, &digits[digit, 0], &energy.guide)
                    last, site = digit, digits[digit, 0]
                    places[digit] += directions[digit]
                    v_store(model.trial, v_sub(
                        v_set(values[places[digit]]), v_load(model.weights + site * LANES)
                    ))
                    try_trial(model, &cursor, site)
                    model_commit(model, &cursor, site, v_less(v_set(0), v_set(1)))
                d_store(&totals[step, 0], d_load(model.totals))
                d_store(&totals[step, HALF], d_load(model.totals + HALF))
            if digits.shape[0]:
                model_end(model, &cursor)
