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

cpdef enum:
    GROUP = 8  # rows whose costs are added before they are scaled down
    INT16_SHIFT = 14  # bits that 16-bit margins drop
    STEPS_PER_OCTAVE = 8
    STEPS_PER_ERROR = 160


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
    const int8_t* reference  # NULL unless the second axis is the distance from it
    bint perceptron  # two classes and no hidden layer: the sums are the margins
    bint stepwise  # the guides are those of `stepwise_pass`
    bint int16  # 16-bit sums, two rows to a lane
    const int32_t* int16_columns
    const int32_t* int16_offsets
    const int32_t* int16_doubts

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
# per error for [-1, 0], and a clipped hinge for a wider range. `mirror` (0 or -1) counts correct
# rows.
cdef struct Hinge:
    vint low, high, mirror, shift


cdef struct Flip:
    Py_ssize_t source  # the input whose weight flips
    vint change  # the new weight, or 0 in lanes that keep theirs


cdef inline Hinge error_hinge() noexcept nogil:
    cdef Hinge hinge
    hinge.low = v_set(-1)
    hinge.high = hinge.mirror = hinge.shift = v_set(0)
    return hinge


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


cdef const int32_t* data_of(const int32_t[::1] array, Py_ssize_t length) except NULL:
    expect(array is not None and 0 < length == len(array), "rows")
    return &array[0]


cdef void describe(Net* net, model) except *:
    """Point ``net`` at a SignModel's arrays, which must outlive it."""
    cdef const int32_t[:, ::1] columns = model.columns
    cdef const int8_t[::1] reference = model.reference
    network = model.network
    net.n_layers = len(network.sizes) - 1
    net.widest = max(network.sizes[1:])
    net.sizes = data_of(model.layout[0], net.n_layers + 1)
    net.first_unit = data_of(model.layout[1], net.n_layers + 1)
    net.first_weight = data_of(model.layout[2], net.n_layers + 1)
    net.stride = columns.shape[1]
    net.n_train = model.n_rows
    net.test_start = model.test_start
    net.test_stop = model.test_start + model.n_test_rows
    expect(len(columns) == net.sizes[0] and net.test_stop <= net.stride, "rows")
    expect(reference is None or len(reference) == model.n_sites, "a reference")
    net.columns = &columns[0, 0]
    net.offsets = data_of(model.offsets, net.stride)
    net.labels = data_of(model.labels, net.stride)
    net.reference = NULL
    if reference is not None:
        net.reference = &reference[0]
    net.perceptron = network.is_perceptron
    net.int16, net.stepwise = False, model.steering.pair_moves
    net.layer = -1


cdef void add_columns(
    int32_t* sums, const int32_t* offsets, const int32_t* columns, Py_ssize_t length,
    const int8_t* weights, Py_ssize_t n_inputs, bint int16,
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
                if int16:
                    v_store(sums + row * LANES, v_add16(v_load(sums + row * LANES), term))
                else:
                    v_store(sums + row * LANES, v_add(v_load(sums + row * LANES), term))


cdef void refresh(Net* net) noexcept nogil:
    cdef Py_ssize_t unit
    net.layer = -1
    if net.int16:
        add_columns(net.sums, net.int16_offsets, net.int16_columns, net.stride // 2,
                    net.weights, net.sizes[0], True)
        return
    for unit in range(net.sizes[1]):
        add_columns(sums_of(net, 0, unit), net.offsets, net.columns, net.stride,
                    net.weights + weight_index(net, 0, unit) * LANES, net.sizes[0], False)
    if not net.perceptron:
        refresh_upper_layers(net)


cdef inline vint cost_of_rows(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Hinge* hinge
) noexcept nogil:
    """Return the cost of these rows as the networks stand, with no flip pending."""
    cdef Flip none = no_flip()
    if net.stepwise:
        return stepwise_pass(net, start, stop, hinge[0], none, none)
    if net.perceptron:
        return perceptron_pass(net, start, stop, hinge, &none, &none, False)
    return margin_costs(net.margins, start, stop, hinge)


cdef inline vint try_flip(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Hinge* hinge, vint base,
    const Flip* pending, const Flip* trial,
) noexcept nogil:
    """Apply ``pending`` to these rows and return their cost if ``trial`` were made too.

    ``base`` comes from ``prepare``.
    """
    if net.stepwise:
        return stepwise_pass(net, start, stop, hinge[0], pending[0], trial[0])
    if net.perceptron:
        return perceptron_pass(net, start, stop, hinge, pending, trial, True)
    if net.layer == 0 < net.n_layers - 1:
        return v_add(base, first_layer_pass(net, start, stop, pending[0], trial[0]))
    if net.layer < net.n_layers - 1:
        return v_add(base, hidden_pass(net, start, stop, pending, trial, False))
    return output_pass(net, start, stop, hinge, pending, trial)


cdef inline void settle(Net* net, const Flip* pending) noexcept nogil:
    """Apply the last pending flip and bring the margins up to date."""
    if net.perceptron:
        settle_perceptron(net, pending)
    else:
        settle_layers(net, pending)
