# Passes over the rows for the two-class perceptron, whose labels are folded into the data.
# Rows come in whole groups; the padding has a large positive margin.

cdef inline vint group_cost(vint clipped, const Hinge* hinge) noexcept nogil:
    """Scale down a group's clipped margins, away from zero, so only a clean group costs 0."""
    cdef vint mirrored = v_add(v_xor(clipped, hinge.mirror), v_and(hinge.mirror, v_set(1 - GROUP)))
    return v_right_each(mirrored, hinge.shift)


cdef inline vint both_halves(vint a) noexcept nogil:
    return v_or(v_left(a, 16), v_and(a, v_set(0xffff)))


cdef inline vint int32_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Hinge* given,
    const Flip* pending, const Flip* trial, bint moving,
) noexcept nogil:
    cdef Hinge hinge = given[0]
    cdef vsign applied = v_sign(pending.change), tried = v_sign(trial.change)
    cdef const int32_t* old = net.columns + pending.source * net.stride + start
    cdef const int32_t* new = net.columns + trial.source * net.stride + start
    cdef int32_t* sums = net.sums + start * LANES
    cdef vint total = v_set(0), clipped, margin
    cdef Py_ssize_t _group, k
    for _group in range((stop - start + GROUP - 1) // GROUP):
        clipped = v_set(0)
        for k in range(GROUP):
            margin = v_load(sums + k * LANES)
            if moving:
                margin = v_add_signed(margin, v_set(old[k]), applied)
                v_store(sums + k * LANES, margin)
                margin = v_add_signed(margin, v_set(new[k]), tried)
            clipped = v_add(clipped, v_min(v_max(margin, hinge.low), hinge.high))
        total = v_sub(total, group_cost(clipped, &hinge))
        sums += GROUP * LANES
        old += GROUP
        new += GROUP
    return total


cdef inline vint int16_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Hinge* given,
    const Flip* pending, const Flip* trial, bint moving,
) noexcept nogil:
    cdef Hinge hinge = given[0]
    cdef vint low = both_halves(hinge.low), high = both_halves(hinge.high)
    cdef vint applied = both_halves(pending.change), tried = both_halves(trial.change)
    cdef const int32_t* old = net.int16_columns + ((pending.source * net.stride + start) >> 1)
    cdef const int32_t* new = net.int16_columns + ((trial.source * net.stride + start) >> 1)
    cdef int32_t* sums = net.sums + (start >> 1) * LANES
    cdef vint total = v_set(0), clipped, margin
    cdef Py_ssize_t _group, k
    for _group in range((stop - start + GROUP - 1) // GROUP):
        clipped = v_set(0)
        for k in range(GROUP // 2):
            margin = v_load(sums + k * LANES)
            if moving:
                margin = v_add16(margin, v_mul16(v_set(old[k]), applied))
                v_store(sums + k * LANES, margin)
                margin = v_add16(margin, v_mul16(v_set(new[k]), tried))
            clipped = v_add16(clipped, v_min16(v_max16(margin, low), high))
        total = v_sub(total, group_cost(v_pair_sum(clipped), &hinge))
        sums += GROUP // 2 * LANES
        old += GROUP // 2
        new += GROUP // 2
    return total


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
