# While the weights of one unit are tried, the rest of the network is fixed. For an output, a unit
# of the last hidden layer, or any dense sign unit, each row's margin is then the least of a ceiling
# and a few lines in the unit's activation. A proposal costs one pass over that unit's sums.
#
# There is a line per rival class. Rivals with the same weight from the unit share a slope, so where
# weights have few values, only the lowest line of each slope is kept: one, for ±1 weights.

cdef inline bint has_lines(const Net* net, int index) noexcept nogil:
    cdef const Layer* layer = net.layers + index
    if layer.is_conv:
        return False
    return index >= net.n_layers - 2 or (layer.is_sign and not net.log_loss)


cdef void leave_unit(Net* net) noexcept nogil:
    """Tell the layers above what became of the unit in focus."""
    cdef const Layer* layer = net.layers + net.layer
    cdef Py_ssize_t row = 0
    cdef Tile sums
    while 0 <= net.layer < net.n_layers - 1 and row < net.n_rows:
        sums = load_tile(plane(net, layer.sums + net.unit) + row * HALF)
        store_activations(net.tiles, layer, &sums)
        push(net, net.layer + 1, net.unit, 1, row, True)
        row += TILE
    net.layer = -1


cdef void lines_of_deep_sign_unit(Net* net) noexcept nogil:
    """The unit is off or on, so one line runs through the two margins that those give."""
    cdef const Layer* layer = net.layers + net.layer
    cdef Py_ssize_t row = 0, at
    cdef Tile flipped
    cdef vdouble on, now, other, slope
    cdef double* sums = plane(net, layer.sums + net.unit)
    net.n_lines, net.slope_rows = 1, net.row_numbers
    while row < net.n_rows:
        flipped = load_tile(sums + row * HALF)
        flipped.a, flipped.b = d_sub(d_set(1), flipped.a), d_sub(d_set(1), flipped.b)
        flipped.c, flipped.d = d_sub(d_set(1), flipped.c), d_sub(d_set(1), flipped.d)
        store_activations(net.tiles, layer, &flipped)
        judge_tile(net, push(net, net.layer + 1, net.unit, 1, row, False), row, net.trial_margins)
        row += TILE
    for row in range(net.n_rows):
        at = row * HALF
        on, now = level_of(layer, d_load(sums + at)), d_load(net.margins + at)
        other = d_load(net.trial_margins + at)
        slope = d_mul(d_sub(now, other), d_fma(on, d_set(2), d_set(-1)))
        d_store(net.slopes + at, slope)
        d_store(net.intercepts + at, d_sub(now, d_mul(slope, on)))
        d_store(net.ceilings + at, d_set(FAR))


cdef inline vdouble far_unless_equal(vdouble a, vdouble b) noexcept nogil:
    """For integers: 0 where they are equal, else at least FAR."""
    cdef vdouble gap = d_sub(a, b)
    return d_mul(d_mul(gap, gap), d_set(FAR))


cdef void lines_of_upper_unit(Net* net) noexcept nogil:
    cdef const Layer* layer = net.layers + net.layer
    cdef bint is_output = net.layer == net.n_layers - 1
    cdef Py_ssize_t n_classes = net.n_classes, step = net.stride * HALF, label, rival, line, row
    cdef Py_ssize_t n_values = 2 if is_output else net.n_values
    cdef bint grouped = 0 < n_values < n_classes and not net.log_loss
    cdef Py_ssize_t n_lines = n_values - 1 if grouped else n_classes - 1
    # Each class's gain per step of the unit's level, and its output in one row without the unit.
    cdef double* gains = net.tiles
    cdef double* rests = gains + n_classes * HALF
    cdef const double* outputs = plane(net, net.layers[net.n_layers - 1].sums)
    cdef const double* sums = plane(net, layer.sums + net.unit)
    cdef const double* slopes
    cdef vdouble own, lower, upper, level, least, other
    net.n_lines, net.slope_rows = n_lines, net.labels

    d_store(gains, d_set(0))
    for rival in range(net.n_outputs):
        own = d_set(rival == net.unit)
        if not is_output:
            own = d_load_int(weights_of(net, net.layer + 1, rival) + net.unit * LANES)
        d_store(gains + (rival + n_classes - net.n_outputs) * HALF, d_mul(own, d_set(layer.gain)))
    for label in range(n_classes):
        own = d_load(gains + label * HALF)
        for line in range(n_lines):
            if grouped:
                # The line-th of the values other than the label's own.
                lower = d_set(layer.gain * (0 if is_output else net.values[line]))
                upper = d_set(layer.gain * (1 if is_output else net.values[line + 1]))
                other = d_max(lower, d_min(upper, d_fma(d_sub(lower, own), d_set(FAR), upper)))
            else:
                other = d_load(gains + (line + (line >= label)) * HALF)
            d_store(net.slopes + (label * n_lines + line) * HALF, d_sub(own, other))

    for row in range(net.n_rows):
        label, level = net.labels[row], d_sub(d_set(0), level_of(layer, d_load(sums + row * HALF)))
        for rival in range(n_classes):
            other = class_value(net, outputs + row * HALF, step, rival)
            other = d_fma(d_load(gains + rival * HALF), level, other)
            d_store(rests + rival * HALF, d_add(other, d_set(handicap(net, label, rival))))
        own = d_load(rests + label * HALF)
        if not grouped:
            d_store(net.ceilings + row * HALF, d_set(FAR))
            for line in range(n_lines):
                d_store(net.intercepts + (row * n_lines + line) * HALF,
                        d_sub(own, d_load(rests + (line + (line >= label)) * HALF)))
            continue
        d_store(rests + label * HALF, d_set(-FAR))
        slopes = net.slopes + label * n_lines * HALF
        for line in range(-1, n_lines):
            upper, least = d_load(gains + label * HALF), d_set(FAR)
            if line >= 0:
                upper = d_sub(upper, d_load(slopes + line * HALF))
            for rival in range(n_classes):
                other = far_unless_equal(d_load(gains + rival * HALF), upper)
                least = d_min(least, d_sub(other, d_load(rests + rival * HALF)))
            d_store(
                net.ceilings + row * HALF if line < 0
                else net.intercepts + (row * n_lines + line) * HALF,
                d_add(own, least),
            )


cdef inline void focus(Net* net, int index, Py_ssize_t unit) noexcept nogil:
    """Turn to another unit. No change may be pending."""
    if net.layer == index and net.unit == unit:
        return
    leave_unit(net)
    if has_lines(net, index):
        net.layer, net.unit = index, unit
        if index >= net.n_layers - 2:
            lines_of_upper_unit(net)
        else:
            lines_of_deep_sign_unit(net)


cdef struct Change:
    Py_ssize_t source
    const int32_t* amounts  # by lane


# What a pass may take for granted, so that the compiler can leave the rest out of its loop.
cdef enum Shape:
    ANY
    ONE_LINE  # and plain rows, no log loss and no shrinking
    RELU  # and the unit is a ReLU
    OPEN_RELU  # and there are two classes, so no ceiling
    PERCEPTRON  # one line, and the unit is the only output


cdef inline vdouble pass_over(
    const Net* given, Py_ssize_t start, Py_ssize_t stop, vdouble low, vdouble high,
    Change pending, Change trial, bint shared, Shape shape, bint training, bint keep,
) noexcept nogil:
    """Apply ``pending`` to these rows; return their total if ``trial`` were made too.

    With ``keep`` there is no trial, and the margins are stored.
    """
    # Copies, because the compiler must assume that a vector store changes any memory.
    cdef Net net = given[0]
    cdef Layer layer = net.layers[net.layer]
    cdef Source inputs = source_of(&net, net.layer, 0)
    cdef const double* old = inputs.start + pending.source * inputs.step
    cdef const double* new = inputs.start + trial.source * inputs.step
    cdef double* sums = plane(&net, layer.sums + net.unit)
    cdef vdouble applied = d_load_int(pending.amounts), tried = d_load_int(trial.amounts)
    cdef vdouble total = d_set(0), value, margin
    cdef Py_ssize_t row, line, n_lines = net.n_lines if shape == ANY else 1
    cdef const double* slopes
    cdef const double* intercepts
    cdef LogLoss loss
    if shape != ANY:
        layer.shrink = 1
    for row in range(start, stop):
        value = d_fma(applied, input_at(old, row, shared), d_load(sums + row * HALF))
        d_store(sums + row * HALF, value)
        if not keep:
            value = d_fma(tried, input_at(new, row, shared), value)
        if shape == PERCEPTRON:
            margin = d_fma(value, d_set(net.signs[2 * row]), d_set(net.signs[2 * row + 1]))
        else:
            if shape == RELU or shape == OPEN_RELU:
                value = d_max(value, d_set(0))
            else:
                value = level_of(&layer, value)
            slopes = net.slopes + net.slope_rows[row] * n_lines * HALF
            intercepts = net.intercepts + row * n_lines * HALF
            margin = d_fma(d_load(slopes), value, d_load(intercepts))
            if shape != OPEN_RELU:
                margin = d_min(margin, d_load(net.ceilings + row * HALF))
            for line in range(1, n_lines):
                margin = d_min(margin, d_fma(
                    d_load(slopes + line * HALF), value, d_load(intercepts + line * HALF)
                ))
        if keep:
            d_store(net.margins + row * HALF, margin)
        if shape == ANY and training and net.log_loss:
            loss = start_log_loss(margin, net.scales[row])
            for line in range(n_lines):
                add_rival(&loss, d_fma(
                    d_load(slopes + line * HALF), value, d_load(intercepts + line * HALF)
                ))
            value = end_log_loss(&loss)
            if keep:
                d_store(net.margins + (net.stride + row) * HALF, value)
            total = d_add(total, d_mul(value, d_set(net.row_weights[row])))
        else:
            total = d_add(total, row_term(
                &net, row, margin, low, high, shape != ANY or not training or net.plain
            ))
    return total


cdef inline vdouble shaped_pass(
    const Net* net, Py_ssize_t start, Py_ssize_t stop, vdouble low, vdouble high,
    Change pending, Change trial, bint training, bint keep,
) noexcept nogil:
    cdef bint simple = net.n_lines == 1 and net.layers[net.layer].shrink == 1
    if not simple or (training and not net.plain):
        if net.layer == 0:
            return pass_over(net, start, stop, low, high, pending, trial, True, ANY, training, keep)
        return pass_over(net, start, stop, low, high, pending, trial, False, ANY, training, keep)
    if net.n_layers == 1 and net.n_outputs == 1:
        return pass_over(net, start, stop, low, high, pending, trial, True, PERCEPTRON, True, keep)
    if net.layer == 0 and net.layers[0].low == 0 and not net.layers[0].is_sign:
        if net.n_classes == 2:
            return pass_over(
                net, start, stop, low, high, pending, trial, True, OPEN_RELU, True, keep
            )
        return pass_over(net, start, stop, low, high, pending, trial, True, RELU, True, keep)
    if net.layer == 0:
        return pass_over(net, start, stop, low, high, pending, trial, True, ONE_LINE, True, keep)
    return pass_over(net, start, stop, low, high, pending, trial, False, ONE_LINE, True, keep)


cdef void try_change(
    const Net* net, const Clip* ends, Change pending, Change trial, double* total, double* errors
) noexcept nogil:
    d_store(total, shaped_pass(
        net, 0, net.n_train, d_load(ends.low), d_load(ends.high), pending, trial, True, False
    ))
    if net.n_rows > net.n_train:
        d_store(errors, d_sub(d_set(0), shaped_pass(
            net, net.n_train, net.n_rows, d_set(-1), d_set(0), pending, trial, False, False
        )))


cdef void settle(const Net* net, Change pending) noexcept nogil:
    """Apply the last change, and bring the margins up to date."""
    shaped_pass(net, 0, net.n_rows, d_set(0), d_set(0), pending, pending, True, True)
