# Sixteen networks of one architecture, one per vector lane, on the same rows.
#
# A unit's "sum" is floor((w . x - 1) / 2) up to a shift that keeps its sign: the unit is on when
# its sum is not negative, and flipping weight i moves the sum by x_i. A row's "margin" is not
# negative when the row is classified correctly.
#
# All lanes try the same weight. An accepted flip is left pending and applied by the next pass
# over the rows, so that a step reads and writes each sum once.

cdef enum:
    FAR = 1 << 30  # a margin that never decides
    GROUP = 8  # rows whose costs are added before they are scaled down
    NARROW_SHIFT = 14  # bits that 16-bit margins drop


cdef struct Net:
    int n_layers  # of weights
    const int32_t* sizes  # inputs, hidden widths, outputs
    const int32_t* first_unit  # of each layer
    const int32_t* first_weight
    Py_ssize_t stride  # rows allocated
    Py_ssize_t n_train, test_start, test_stop
    const int32_t* columns  # (features, stride)
    const int32_t* offsets  # the sums when every weight is -1
    const int32_t* labels
    bint perceptron  # two classes and no hidden layer: the sums are the margins
    bint narrow  # 16-bit sums, two rows to a lane
    const int32_t* narrow_columns
    const int32_t* narrow_offsets
    const int32_t* narrow_doubts

    int8_t* weights  # (weights, LANES)
    int32_t* sums  # (units, stride, LANES)
    int32_t* margins  # (stride, LANES), as are the next three
    int32_t* if_on  # what the rest of the network makes of the unit in focus
    int32_t* if_off
    int32_t* work  # two planes: a hidden unit's costs, and its sums when it came into focus
    int32_t* scratch  # (3, widest layer, LANES)
    Py_ssize_t widest
    int layer, unit  # in focus; layer is -1 when none is


# The cost of a row is its margin, clipped to [low, high] and scaled down by 2^shift. That is one
# per error for [-1, 0], and a ramp for a wider range. `mirror` (0 or -1) counts correct rows.
cdef struct Ramp:
    vint low, high, mirror, shift


cdef struct Flip:
    Py_ssize_t source  # the input whose weight flips
    vint change  # the new weight, or 0 in lanes that keep theirs


cdef inline Ramp error_ramp() noexcept nogil:
    cdef Ramp ramp
    ramp.low = v_set(-1)
    ramp.high = ramp.mirror = ramp.shift = v_set(0)
    return ramp


cdef inline Flip no_flip() noexcept nogil:
    cdef Flip flip
    flip.source = 0
    flip.change = v_set(0)
    return flip


cdef inline vint v_negate(vint a) noexcept nogil:
    return v_sub(v_set(0), a)


cdef inline vint activation(vint total) noexcept nogil:
    return v_or(v_right(total, 31), v_set(1))


cdef inline int32_t* sums_of(const Net* net, int layer, Py_ssize_t unit) noexcept nogil:
    return net.sums + (net.first_unit[layer] + unit) * net.stride * LANES


cdef inline Py_ssize_t weight_index(const Net* net, int layer, Py_ssize_t unit) noexcept nogil:
    return net.first_weight[layer] + unit * net.sizes[layer]


cdef const int32_t* data_of(const int32_t[::1] array):
    return &array[0]


cdef void describe(Net* net, problem) except *:
    """Point ``net`` at a Problem's arrays, which must outlive it."""
    network = problem.network
    net.n_layers = len(network.sizes) - 1
    net.widest = max(network.sizes[1:])
    net.sizes = data_of(problem.layout[0])
    net.first_unit = data_of(problem.layout[1])
    net.first_weight = data_of(problem.layout[2])
    net.stride = problem.columns.shape[1]
    net.n_train = problem.n_rows
    net.test_start = problem.test_start
    net.test_stop = problem.test_start + problem.n_test_rows
    net.columns = data_of(problem.columns[0])
    net.offsets = data_of(problem.offsets)
    net.labels = data_of(problem.labels)
    net.perceptron = network.is_perceptron
    net.narrow = False
    net.layer = -1


@cython.final
cdef class Lanes:
    """Sixteen networks and their sums.

    ``weights`` has shape (n_weights, 16) and is updated in place. Nothing else may change it.
    """

    cdef Net net
    cdef object arrays

    def __init__(self, problem, int8_t[:, ::1] weights, bint narrow=False):
        cdef Net* net = &self.net
        describe(net, problem)
        cdef Py_ssize_t n_units = net.first_unit[net.n_layers], plane = net.stride * LANES
        cdef Py_ssize_t n_planes = n_units + (0 if net.perceptron else 5)
        cdef int32_t[::1] memory = aligned_zeros(
            (n_planes * plane + 3 * net.widest * LANES,), np.int32
        )
        # Threads may each compute this cached property, and only one result stays on the problem.
        rounded = problem.narrow if narrow else None
        self.arrays = problem, weights, memory, rounded
        net.weights = &weights[0, 0]
        net.sums = net.margins = &memory[0]
        net.scratch = net.sums + n_planes * plane
        if not net.perceptron:
            net.margins = net.sums + n_units * plane
            net.if_on = net.margins + plane
            net.if_off = net.if_on + plane
            net.work = net.if_off + plane
        if narrow:
            net.narrow = True
            net.narrow_columns = data_of(rounded.columns[0].view(np.int32))
            net.narrow_offsets = data_of(rounded.offsets.view(np.int32))
            net.narrow_doubts = data_of(rounded.doubts.view(np.int32))
        with nogil:
            refresh(net)

    def count_errors(self):
        """Return each network's errors on the training rows."""
        cdef int32_t[::1] errors = np.empty(LANES, np.int32)
        cdef Ramp ramp = error_ramp()
        cdef vint total = cost_of_rows(&self.net, 0, self.net.n_train, &ramp)
        if self.net.narrow:
            total = v_add(total, hidden_errors(&self.net, 0, self.net.n_train))
        v_store(&errors[0], total)
        return np.asarray(errors)


cdef void add_columns(
    int32_t* sums, const int32_t* offsets, const int32_t* columns, Py_ssize_t length,
    const int8_t* weights, Py_ssize_t n_inputs, bint narrow,
) noexcept nogil:
    """Compute a first-layer unit's sums from nothing, in slabs of rows that stay in the cache."""
    cdef Py_ssize_t i, row, slab, start, stop
    cdef vint on, term
    for slab in range((length + 255) // 256):
        start = 256 * slab
        stop = min(start + 256, length)
        for row in range(start, stop):
            v_store(sums + row * LANES, v_set(offsets[row]))
        for i in range(n_inputs):
            on = v_right(v_negate(v_load8(weights + i * LANES)), 31)
            for row in range(start, stop):
                term = v_and(v_set(columns[i * length + row]), on)
                if narrow:
                    v_store(sums + row * LANES, v_add16(v_load(sums + row * LANES), term))
                else:
                    v_store(sums + row * LANES, v_add(v_load(sums + row * LANES), term))


cdef void refresh(Net* net) noexcept nogil:
    cdef Py_ssize_t unit
    net.layer = -1
    if net.narrow:
        add_columns(net.sums, net.narrow_offsets, net.narrow_columns, net.stride // 2,
                    net.weights, net.sizes[0], True)
        return
    for unit in range(net.sizes[1]):
        add_columns(sums_of(net, 0, unit), net.offsets, net.columns, net.stride,
                    net.weights + weight_index(net, 0, unit) * LANES, net.sizes[0], False)
    if not net.perceptron:
        refresh_upper_layers(net)


cdef inline vint cost_of_rows(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Ramp* ramp
) noexcept nogil:
    """Return the cost of these rows as the networks stand, with no flip pending."""
    cdef Flip none = no_flip()
    if net.narrow:
        return narrow_pass(net, start, stop, ramp, &none, &none, False)
    if net.perceptron:
        return wide_pass(net, start, stop, ramp, &none, &none, False)
    return margin_costs(net.margins, start, stop, ramp)


cdef inline vint try_flip(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Ramp* ramp, vint base,
    const Flip* pending, const Flip* trial,
) noexcept nogil:
    """Apply ``pending`` to these rows and return their cost if ``trial`` were made too.

    ``base`` comes from ``prepare``.
    """
    if net.narrow:
        return narrow_pass(net, start, stop, ramp, pending, trial, True)
    if net.perceptron:
        return wide_pass(net, start, stop, ramp, pending, trial, True)
    if net.layer < net.n_layers - 1:
        return v_add(base, hidden_pass(net, start, stop, pending, trial))
    return output_pass(net, start, stop, ramp, pending, trial)


cdef inline void settle(Net* net, const Flip* pending) noexcept nogil:
    """Apply the last pending flip and bring the margins up to date."""
    if net.perceptron:
        settle_perceptron(net, pending)
    else:
        settle_layers(net, pending)
