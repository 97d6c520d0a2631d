# Networks with hidden layers or more than two classes.
#
# Weights are visited unit by unit. While one unit is in focus, the rest of the network is fixed,
# so its effect is worked out once per row:
#
#   a hidden unit    margin = if_on where the unit is on, else if_off
#   an output unit   margin = min(if_on, if_off ± the unit's sum)
#
# A flip then costs one pass over that unit's sums, whatever the depth and width.

cdef inline Py_ssize_t n_rows_used(const Net* net) noexcept nogil:
    return net.test_stop if net.test_stop > net.test_start else net.n_train


cdef inline vint margin_of(
    const int32_t* outputs, Py_ssize_t step, Py_ssize_t n_outputs, int32_t label,
    Py_ssize_t left_out,
) noexcept nogil:
    """Return the margin of one row. The first of the largest outputs wins."""
    cdef vint rival = v_set(-FAR)
    cdef Py_ssize_t other
    if n_outputs == 1:
        return v_xor(v_load(outputs), v_set(label - 1))
    for other in range(label):
        if other != left_out:
            rival = v_max(rival, v_load(outputs + other * step))
    rival = v_add(rival, v_set(1))
    for other in range(label + 1, n_outputs):
        if other != left_out:
            rival = v_max(rival, v_load(outputs + other * step))
    return v_sub(v_load(outputs + label * step), rival)


cdef inline vint row_cost(vint margin, const Hinge* hinge) noexcept nogil:
    """Return minus the cost of one row."""
    cdef vint clipped = v_min(v_max(margin, hinge.low), hinge.high)
    return v_right_each(v_xor(clipped, hinge.mirror), hinge.shift)


cdef inline vint margin_costs(
    const int32_t* margins, Py_ssize_t start, Py_ssize_t stop, const Hinge* given
) noexcept nogil:
    cdef Hinge hinge = given[0]
    cdef vint total = v_set(0)
    cdef Py_ssize_t row
    for row in range(start, stop):
        total = v_sub(total, row_cost(v_load(margins + row * LANES), &hinge))
    return total


cdef void refresh_upper_layers(Net* net) noexcept nogil:
    cdef Py_ssize_t unit, source, row, n_rows = n_rows_used(net)
    cdef int layer
    cdef int32_t* sums
    cdef const int32_t* below
    cdef vint weight, agrees
    for layer in range(1, net.n_layers):
        for unit in range(net.sizes[layer + 1]):
            sums = sums_of(net, layer, unit)
            for row in range(n_rows):
                v_store(sums + row * LANES, v_set(-(net.sizes[layer] // 2) - 1))
            for source in range(net.sizes[layer]):
                weight = v_load8(net.weights + (weight_index(net, layer, unit) + source) * LANES)
                weight = v_negate(weight)
                below = sums_of(net, layer - 1, source)
                for row in range(n_rows):
                    agrees = v_right(v_xor(v_load(below + row * LANES), weight), 31)
                    v_store(sums + row * LANES, v_sub(v_load(sums + row * LANES), agrees))
    sums = sums_of(net, net.n_layers - 1, 0)
    for row in range(n_rows):
        v_store(net.margins + row * LANES, margin_of(
            sums + row * LANES, net.stride * LANES, net.sizes[net.n_layers], net.labels[row], -1
        ))


cdef inline const int32_t* push_up(
    const Net* net, Py_ssize_t row, vint change, bint keep
) noexcept nogil:
    """Carry a switch of the unit in focus to the outputs of one row, and return their sums.

    ``change`` is the unit's new activation, or 0 in lanes where it stays. With ``keep``, the
    sums along the way are overwritten.
    """
    cdef Py_ssize_t plane = net.stride * LANES, unit, source, width
    cdef int layer = net.layer + 1
    cdef const int32_t* outgoing = net.scratch + 2 * net.widest * LANES
    cdef int32_t* fresh = net.scratch
    cdef int32_t* above = net.scratch + net.widest * LANES
    cdef int32_t* stored = sums_of(net, layer, 0) + row * LANES
    cdef int32_t* stored_above
    cdef const int8_t* weight
    cdef vsign sign = v_sign(change)
    cdef vint now
    cdef vmask switched
    for unit in range(net.sizes[layer + 1]):
        v_store(fresh + unit * LANES,
                v_add_signed(v_load(stored + unit * plane), v_load(outgoing + unit * LANES), sign))
    while True:
        width = net.sizes[layer + 1]
        if layer + 1 < net.n_layers:
            stored_above = stored + width * plane
            for unit in range(net.sizes[layer + 2]):
                v_store(above + unit * LANES, v_load(stored_above + unit * plane))
            for source in range(width):
                now = v_load(fresh + source * LANES)
                switched = v_less(v_xor(now, v_load(stored + source * plane)), v_set(0))
                if not m_bits(switched):
                    continue
                sign = v_sign(v_select(switched, activation(now), v_set(0)))
                weight = net.weights + (net.first_weight[layer + 1] + source) * LANES
                for unit in range(net.sizes[layer + 2]):
                    v_store(above + unit * LANES, v_add_signed(
                        v_load(above + unit * LANES), v_load8(weight + unit * width * LANES), sign
                    ))
        if keep:
            for unit in range(width):
                v_store(stored + unit * plane, v_load(fresh + unit * LANES))
        layer += 1
        if layer == net.n_layers:
            return fresh
        fresh, above = above, fresh
        stored += width * plane


cdef void leave_hidden_unit(Net* net) noexcept nogil:
    """Tell the layers above what became of the unit in focus."""
    cdef const int32_t* sums = sums_of(net, net.layer, net.unit)
    cdef const int32_t* before = net.work + net.stride * LANES
    cdef Py_ssize_t row
    cdef vint now
    cdef vmask switched
    for row in range(n_rows_used(net)):
        now = v_load(sums + row * LANES)
        switched = v_less(v_xor(now, v_load(before + row * LANES)), v_set(0))
        if m_bits(switched):
            push_up(net, row, v_select(switched, activation(now), v_set(0)), True)


cdef void focus_on_hidden_unit(Net* net) noexcept nogil:
    cdef const int32_t* sums = sums_of(net, net.layer, net.unit)
    cdef Py_ssize_t row, unit, n_outputs = net.sizes[net.n_layers]
    cdef vint now, margin, other
    cdef vmask off
    for unit in range(net.sizes[net.layer + 2]):
        v_store(net.scratch + (2 * net.widest + unit) * LANES, v_load8(
            net.weights + (weight_index(net, net.layer + 1, unit) + net.unit) * LANES
        ))
    for row in range(n_rows_used(net)):
        now = v_load(sums + row * LANES)
        v_store(net.work + (net.stride + row) * LANES, now)
        margin = v_load(net.margins + row * LANES)
        other = margin_of(push_up(net, row, v_negate(activation(now)), False), LANES, n_outputs,
                          net.labels[row], -1)
        off = v_less(now, v_set(0))
        v_store(net.if_on + row * LANES, v_select(off, other, margin))
        v_store(net.if_off + row * LANES, v_select(off, margin, other))


cdef inline int32_t opposes(const Net* net, Py_ssize_t row) noexcept nogil:
    """Return -1 if a larger sum of the output in focus lowers the row's margin, else 0."""
    return -(net.labels[row] != (1 if net.sizes[net.n_layers] == 1 else net.unit))


cdef void focus_on_output(Net* net) noexcept nogil:
    cdef Py_ssize_t row, plane = net.stride * LANES, n_outputs = net.sizes[net.n_layers]
    cdef const int32_t* outputs
    cdef int32_t label
    cdef vint ceiling, shift
    for row in range(n_rows_used(net)):
        outputs = sums_of(net, net.layer, 0) + row * LANES
        label = net.labels[row]
        ceiling, shift = v_set(FAR), v_set(0)
        if n_outputs > 1 and label == net.unit:
            shift = v_sub(v_load(net.margins + row * LANES), v_load(outputs + label * plane))
        elif n_outputs > 1:
            ceiling = margin_of(outputs, plane, n_outputs, label, net.unit)
            shift = v_add(v_load(outputs + label * plane), v_set(net.unit > label))
        v_store(net.if_on + row * LANES, ceiling)
        v_store(net.if_off + row * LANES, shift)


cdef inline void focus(Net* net, int layer, int unit) noexcept nogil:
    """Turn to another unit. No flip may be pending."""
    if net.perceptron or (net.layer == layer and net.unit == unit):
        return
    if 0 <= net.layer < net.n_layers - 1:
        leave_hidden_unit(net)
    net.layer, net.unit = layer, unit
    if layer < net.n_layers - 1:
        focus_on_hidden_unit(net)
    else:
        focus_on_output(net)


cdef inline vint prepare(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Hinge* given
) noexcept nogil:
    """Tabulate what switching the hidden unit off costs in each row; return the cost if all on."""
    cdef Hinge hinge = given[0]
    cdef vint base = v_set(0), on
    cdef const int32_t* if_on = net.if_on
    cdef const int32_t* if_off = net.if_off
    cdef int32_t* work = net.work
    cdef Py_ssize_t row
    if net.layer < net.n_layers - 1 and not net.perceptron:
        for row in range(start, stop):
            on = row_cost(v_load(if_on + row * LANES), &hinge)
            base = v_sub(base, on)
            v_store(work + row * LANES, v_sub(on, row_cost(v_load(if_off + row * LANES), &hinge)))
    return base


cdef inline const int32_t* inputs_of(const Net* net, Py_ssize_t source) noexcept nogil:
    if net.layer == 0:
        return net.columns + source * net.stride
    return sums_of(net, net.layer - 1, source)


cdef inline vint input_at(const int32_t* inputs, Py_ssize_t row, bint is_data) noexcept nogil:
    if is_data:
        return v_set(inputs[row])
    return activation(v_load(inputs + row * LANES))


cdef inline vint hidden_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, const Flip* pending, const Flip* trial,
    bint is_data,
) noexcept nogil:
    cdef vsign applied = v_sign(pending.change), tried = v_sign(trial.change)
    cdef const int32_t* old = inputs_of(net, pending.source)
    cdef const int32_t* new = inputs_of(net, trial.source)
    cdef const int32_t* costs = net.work
    cdef int32_t* sums = sums_of(net, net.layer, net.unit)
    cdef vint total = v_set(0), value
    cdef Py_ssize_t row
    for row in range(start, stop):
        value = v_add_signed(v_load(sums + row * LANES), input_at(old, row, is_data), applied)
        v_store(sums + row * LANES, value)
        value = v_add_signed(value, input_at(new, row, is_data), tried)
        total = v_add(total, v_and(v_right(value, 31), v_load(costs + row * LANES)))
    return total


cdef vint first_layer_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, Flip pending, Flip trial
) noexcept nogil:
    """The commonest pass, compiled apart so that its loop has no branch."""
    return hidden_pass(net, start, stop, &pending, &trial, True)


cdef inline vint output_margin(const Net* net, Py_ssize_t row, vint total) noexcept nogil:
    cdef vint contest = v_xor(total, v_set(opposes(net, row)))
    return v_min(v_load(net.if_on + row * LANES), v_add(v_load(net.if_off + row * LANES), contest))


cdef inline vint output_pass(
    const Net* given, Py_ssize_t start, Py_ssize_t stop, const Hinge* given_hinge,
    const Flip* pending, const Flip* trial,
) noexcept nogil:
    # Copies, because the compiler must assume that a vector store changes any memory.
    cdef Net net = given[0]
    cdef Hinge hinge = given_hinge[0]
    cdef vsign applied = v_sign(pending.change), tried = v_sign(trial.change)
    cdef const int32_t* old = inputs_of(&net, pending.source)
    cdef const int32_t* new = inputs_of(&net, trial.source)
    cdef int32_t* sums = sums_of(&net, net.layer, net.unit)
    cdef bint is_data = net.layer == 0
    cdef vint total = v_set(0), value
    cdef Py_ssize_t row
    for row in range(start, stop):
        value = v_add_signed(v_load(sums + row * LANES), input_at(old, row, is_data), applied)
        v_store(sums + row * LANES, value)
        value = v_add_signed(value, input_at(new, row, is_data), tried)
        total = v_sub(total, row_cost(output_margin(&net, row, value), &hinge))
    return total


cdef void settle_layers(const Net* given, const Flip* pending) noexcept nogil:
    cdef Net net = given[0]
    cdef vsign applied = v_sign(pending.change)
    cdef const int32_t* old = inputs_of(&net, pending.source)
    cdef int32_t* sums = sums_of(&net, net.layer, net.unit)
    cdef bint is_data = net.layer == 0, is_output = net.layer == net.n_layers - 1
    cdef vint value, margin
    cdef Py_ssize_t row
    for row in range(n_rows_used(&net)):
        value = v_add_signed(v_load(sums + row * LANES), input_at(old, row, is_data), applied)
        v_store(sums + row * LANES, value)
        if is_output:
            margin = output_margin(&net, row, value)
        else:
            margin = v_select(v_less(value, v_set(0)), v_load(net.if_off + row * LANES),
                              v_load(net.if_on + row * LANES))
        v_store(net.margins + row * LANES, margin)
