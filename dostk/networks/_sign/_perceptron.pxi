# Passes over the rows for the two-class perceptron, whose labels are folded into the data.
# Rows come in whole groups; the padding has a large positive margin.

cdef extern from "passes.h" nogil:
    ctypedef struct Pass:
        int32_t* margins
        const int32_t* applied_column  # of the pending flip, which the pass applies
        const int32_t* tried_column
        vint applied, tried  # as Flip.change
        Py_ssize_t n_groups
        bint moving  # if not, the margins are taken as they stand

    vint clipped_sum16(Pass, vint low, vint high)
    vint clipped_sum32(Pass, vint low, vint high, vint mirror, vint shift)


cdef inline vint both_halves(vint a) noexcept nogil:
    return v_or(v_left(a, 16), v_and(a, v_set(0xffff)))


cdef inline vint perceptron_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Hinge* hinge,
    const Flip* pending, const Flip* trial, bint moving,
) noexcept nogil:
    """Sums are scaled down away from zero, so only a network without errors costs 0."""
    cdef const int32_t* columns = net.int16_columns if net.int16 else net.columns
    cdef Pass rows
    cdef vint total
    rows.margins = net.sums + (start >> net.int16) * LANES
    rows.applied_column = columns + ((pending.source * net.stride + start) >> net.int16)
    rows.tried_column = columns + ((trial.source * net.stride + start) >> net.int16)
    rows.applied, rows.tried, rows.moving = pending.change, trial.change, moving
    rows.n_groups = (stop - start + GROUP - 1) // GROUP
    if not net.int16:
        return v_negate(clipped_sum32(rows, hinge.low, hinge.high, hinge.mirror, hinge.shift))
    total = v_xor(clipped_sum16(rows, hinge.low, hinge.high), hinge.mirror)
    total = v_add(total, v_and(hinge.mirror, v_set(1 - GROUP * rows.n_groups)))
    return v_negate(v_right_each(total, hinge.shift))


cdef vint stepwise_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, Hinge hinge, Flip pending, Flip trial
) noexcept nogil:
    """Return the errors; or for a guide, the errors refined by how far the nearest is from mended.

    A guide has ``shift`` 1, and its ``high`` is the number of the step that is farthest away.
    """
    cdef vsign applied = v_sign(pending.change), tried = v_sign(trial.change)
    cdef const int32_t* old = net.columns + pending.source * net.stride
    cdef const int32_t* new = net.columns + trial.source * net.stride
    cdef int32_t* sums = net.sums
    cdef vint zero = v_set(0), errors = zero, nearest = v_set(-FAR), margin, steps
    cdef Py_ssize_t row
    for row in range(start, stop):
        margin = v_add_signed(v_load(sums + row * LANES), v_set(old[row]), applied)
        v_store(sums + row * LANES, margin)
        margin = v_xor(v_add_signed(margin, v_set(new[row]), tried), hinge.mirror)
        errors = v_sub(errors, v_right(margin, 31))
        nearest = v_select(v_less(margin, zero), v_max(nearest, margin), nearest)
    steps = v_from_float(f_mul(
        f_log(f_from_int(v_negate(nearest))), f_set(<float>(1.44269504 * <int>STEPS_PER_OCTAVE))
    ))
    steps = v_max(v_min(v_sub(steps, hinge.high), zero), v_set(1 - <int>STEPS_PER_ERROR))
    steps = v_add(v_mul(errors, v_set(STEPS_PER_ERROR)), steps)
    return v_select(v_less(zero, hinge.shift), v_max(steps, zero), errors)


cdef inline void settle_perceptron(const Net* net, const Flip* pending) noexcept nogil:
    cdef Py_ssize_t row, length = net.stride >> net.int16
    cdef int32_t* sums = net.sums
    cdef const int32_t* column
    cdef vsign sign
    cdef vint change
    if net.int16:
        change = both_halves(pending.change)
        column = net.int16_columns + pending.source * length
        for row in range(length):
            v_store(sums + row * LANES,
                    v_add16(v_load(sums + row * LANES), v_mul16(v_set(column[row]), change)))
    else:
        sign = v_sign(pending.change)
        column = net.columns + pending.source * length
        for row in range(length):
            v_store(sums + row * LANES,
                    v_add_signed(v_load(sums + row * LANES), v_set(column[row]), sign))


cdef vint hidden_errors(const Net* net, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    """Return the true number of errors minus the number that the 16-bit margins show.

    Only a margin within its row's rounding error of zero can have the wrong sign. Those rows are
    computed again in 32 bits.
    """
    cdef vint missed = v_set(0), zero = v_set(0), pair, size, first, second, on
    cdef Py_ssize_t index, row, i
    cdef const int32_t* entry
    for index in range(start >> 1, (stop + 1) >> 1):
        pair = v_load(net.sums + index * LANES)
        size = v_max16(pair, v_xor(pair, v_set(-1)))
        size = v_and(v_add16(size, v_set(net.int16_doubts[index])), v_set(<int32_t>0x80008000U))
        if not m_bits(m_or(v_less(size, zero), v_less(zero, size))):
            continue
        row = 2 * index
        first, second = v_set(net.offsets[row]), v_set(net.offsets[row + 1])
        entry = net.columns + row
        for i in range(net.sizes[0]):
            on = v_right(v_negate(v_load8(net.weights + i * LANES)), 31)
            first = v_add(first, v_and(v_set(entry[0]), on))
            second = v_add(second, v_and(v_set(entry[1]), on))
            entry += net.stride
        missed = v_add(missed, v_add(v_right(pair, 31), v_right(v_left(pair, 16), 31)))
        missed = v_sub(missed, v_add(v_right(first, 31), v_right(second, 31)))
    return missed
