# Eight networks of one architecture, one per lane of a vector of doubles, on the same rows.
#
# Weights, inputs and sums are integers (see arithmetic.py), so incremental updates never drift and
# ties stay ties. A "plane" holds one vector per row. A bias is a weight on a layer's last input.
# A row's margin is not negative when it is classified correctly.

cpdef enum:
    TILE = 4  # rows that share each load of a weight
    MOST_LAYERS = 16

cdef enum:
    TILE_SIZE = TILE * 8  # doubles

cdef extern from *:
    const double FAR "0x1p100"  # a margin that never decides


cdef struct Layer:
    Py_ssize_t n_units, n_inputs, fan_in, first_weight
    Py_ssize_t n_positions  # of a unit's outputs: 1, or the pixels of a pooled channel
    Py_ssize_t inputs, sums  # first planes. The rows stand for the first layer's inputs
    bint has_bias, is_conv, is_sign
    int channels, height, width, kernel_height, kernel_width, pad_height, pad_width
    int pool_height, pool_width, out_height, out_width
    # The activation is base + gain * rint(shrink * clip(sum, low, high)).
    double low, high, shrink, gain, base


cdef struct Net:
    const Layer* layers
    int n_layers
    Py_ssize_t n_outputs, n_classes
    Py_ssize_t n_train, n_rows, stride  # rows for training, in all, and allocated
    const double* columns  # (inputs, stride)
    const int32_t* labels
    const double* signs  # (stride, 2): the line from a single output to the margin
    const double* scales  # from a row's margin to the argument of its loss
    const double* row_weights
    bint plain, log_loss  # plain: every scale and weight is 1
    const int32_t* values  # that a weight can take, ascending
    Py_ssize_t n_values  # 0 for Gaussian weights

    int32_t* weights  # (weights, LANES), from this half's first lane
    double* planes
    double* margins  # a plane, followed by that of the log losses
    double* trial_margins
    double* tiles  # two scratch arrays of `widest` tiles
    Py_ssize_t widest
    # The unit in focus, if it is described by lines; see _lines.pxi.
    int layer
    Py_ssize_t unit, n_lines
    double* ceilings
    double* intercepts  # (stride, n_lines)
    double* slopes  # (classes or stride, n_lines)
    const int32_t* slope_rows
    const int32_t* row_numbers


# A layer's inputs: numbers that all lanes share, or planes.
cdef struct Source:
    const double* start
    Py_ssize_t step  # between two inputs, in doubles


cdef inline double* plane(const Net* net, Py_ssize_t index) noexcept nogil:
    return net.planes + index * net.stride * HALF


cdef inline Source source_of(const Net* net, int layer, Py_ssize_t row) noexcept nogil:
    cdef Source source
    if layer == 0:
        source.start, source.step = net.columns + row, net.stride
    else:
        source.start = plane(net, net.layers[layer].inputs) + row * HALF
        source.step = net.stride * HALF
    return source


cdef inline Source source_in(const double* tiles) noexcept nogil:
    cdef Source source
    source.start, source.step = tiles, TILE_SIZE
    return source


cdef inline vdouble input_at(const double* inputs, Py_ssize_t row, bint shared) noexcept nogil:
    return d_set(inputs[row]) if shared else d_load(inputs + row * HALF)


cdef inline const int32_t* weights_of(const Net* net, int layer, Py_ssize_t unit) noexcept nogil:
    return net.weights + (net.layers[layer].first_weight + unit * net.layers[layer].fan_in) * LANES


cdef inline vdouble clip(vdouble x, vdouble low, vdouble high) noexcept nogil:
    return d_min(d_max(x, low), high)


cdef inline vdouble level_of(const Layer* layer, vdouble total) noexcept nogil:
    """Return the activation before its gain and base."""
    cdef vdouble clipped = clip(total, d_set(layer.low), d_set(layer.high))
    return clipped if layer.shrink == 1 else d_rint(d_mul(clipped, d_set(layer.shrink)))


cdef inline vdouble activate(const Layer* layer, vdouble total) noexcept nogil:
    return d_fma(level_of(layer, total), d_set(layer.gain), d_set(layer.base))


cdef inline double handicap(const Net* net, Py_ssize_t label, Py_ssize_t rival) noexcept nogil:
    """Return 1 if the rival class wins a tie."""
    return rival < label


cdef inline vdouble class_value(
    const Net* net, const double* outputs, Py_ssize_t step, Py_ssize_t number
) noexcept nogil:
    """With a single output, that is the second class's, and the first has 0."""
    if net.n_outputs == 1:
        return d_load(outputs) if number else d_set(0)
    return d_load(outputs + number * step)


cdef inline vdouble lead(
    const Net* net, const double* outputs, Py_ssize_t step, Py_ssize_t label, Py_ssize_t rival
) noexcept nogil:
    """Return the margin of a row against one rival class."""
    return d_sub(
        d_sub(class_value(net, outputs, step, label), d_set(handicap(net, label, rival))),
        class_value(net, outputs, step, rival),
    )


# ln(1 + sum of exp(-scale * lead)) over the rivals, with the largest term taken out.
cdef struct LogLoss:
    vdouble top, minus_scale
    vfloat total


cdef inline LogLoss start_log_loss(vdouble margin, double scale) noexcept nogil:
    cdef LogLoss loss
    loss.minus_scale = d_set(-scale)
    loss.top = d_max(d_mul(margin, loss.minus_scale), d_set(0))
    loss.total = f_exp(d_to_floats(d_max(d_sub(d_set(0), loss.top), d_set(-100))))
    return loss


cdef inline void add_rival(LogLoss* loss, vdouble ahead) noexcept nogil:
    cdef vdouble exponent = d_max(d_sub(d_mul(ahead, loss.minus_scale), loss.top), d_set(-100))
    loss.total = f_add(loss.total, f_exp(d_to_floats(exponent)))


cdef inline vdouble end_log_loss(const LogLoss* loss) noexcept nogil:
    return d_add(loss.top, d_from_floats(f_log(loss.total)))


cdef void judge_row(
    const Net* net, const double* outputs, Py_ssize_t step, Py_ssize_t row, double* margins
) noexcept nogil:
    """Write a row's margin, and its log loss if that is the energy."""
    cdef Py_ssize_t rival, label = net.labels[row]
    cdef vdouble margin = d_set(FAR)
    cdef LogLoss loss
    for rival in range(net.n_classes):
        if rival != label:
            margin = d_min(margin, lead(net, outputs, step, label, rival))
    d_store(margins + row * HALF, margin)
    if net.log_loss:
        loss = start_log_loss(margin, net.scales[row])
        for rival in range(net.n_classes):
            if rival != label:
                add_rival(&loss, lead(net, outputs, step, label, rival))
        d_store(margins + (net.stride + row) * HALF, end_log_loss(&loss))


# A cost is offset + factor * (the weighted sum of the rows' scaled margins, each clipped).
cdef struct Clip:
    double[8] low, high, factor, offset


cdef inline vdouble row_term(
    const Net* net, Py_ssize_t row, vdouble margin, vdouble low, vdouble high, bint plain
) noexcept nogil:
    if plain:
        return clip(margin, low, high)
    return d_mul(
        clip(d_mul(margin, d_set(net.scales[row])), low, high), d_set(net.row_weights[row])
    )


cdef vdouble training_total(const Net* net, const double* margins, const Clip* ends) noexcept nogil:
    cdef vdouble low = d_load(ends.low), high = d_load(ends.high), total = d_set(0), value
    cdef Py_ssize_t row
    if net.log_loss:
        for row in range(net.n_train):
            value = d_load(margins + (net.stride + row) * HALF)
            total = d_add(total, d_mul(value, d_set(net.row_weights[row])))
    elif net.plain:
        for row in range(net.n_train):
            total = d_add(total, clip(d_load(margins + row * HALF), low, high))
    else:
        for row in range(net.n_train):
            total = d_add(total, row_term(net, row, d_load(margins + row * HALF), low, high, False))
    return total


cdef inline vdouble test_errors(const Net* net, const double* margins) noexcept nogil:
    cdef vdouble total = d_set(0)
    cdef Py_ssize_t row
    for row in range(net.n_train, net.n_rows):
        total = d_sub(total, clip(d_load(margins + row * HALF), d_set(-1), d_set(0)))
    return total
