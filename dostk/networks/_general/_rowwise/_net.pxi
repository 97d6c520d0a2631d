# One network on all rows. A "plane" is one int32 per row. Everything is an exact function of the
# weights, so nothing drifts. A single output counts as two classes with opposite weights.

cpdef enum:
    BLOCK = 64  # rows that share each load of a weight; planes are padded to a multiple of it
    LATENT = 127  # a filter's weights are stored as odd numbers up to this

cdef enum:
    FAR = 1 << 30  # beyond any margin


cdef struct Convolution:
    int n_filters, fan_in, has_bias, n_positions, n_pooled


cdef struct Net:
    Py_ssize_t n_rows, stride, n_vectors
    Py_ssize_t fan_in, n_units, n_outputs, n_classes
    bint has_bias
    const int32_t* labels
    int8_t* hidden  # (n_units, fan_in)
    int8_t* output  # (n_outputs, n_units + has_bias)
    int32_t* inputs  # (fan_in, stride), doubled: a flip adds or subtracts one of these planes
    int32_t* sums  # (n_units + has_bias, stride); the last is the outputs' constant input
    int32_t* scores  # (n_classes, stride)
    int32_t* margins  # a row is right if this is not negative
    int32_t* scratch  # two planes
    int32_t handicap  # 1 if the first of equal scores wins, 0 if ties are left to the hinge
    # The convolution, if it has filters.
    Convolution conv
    int8_t* filters  # (n_filters, conv.fan_in)
    float softness  # from 0 for weights of ±1, to 1 for any in between
    float pull  # the log weight that a filter's weight gains per unit of its latent size
    const float* pixels  # (padded pixels and the bias's input, stride)
    const int32_t* corners  # (n_positions, n_pooled): the first pixel of each patch
    const int32_t* offsets  # of a patch's pixels from its first
    Py_ssize_t bias_pixel
    float* taps  # one filter's real weights
    int32_t* changes  # (n_positions, stride)
    int32_t* saved  # the sums, scores and margins before a filter's move
    double* powers  # by filter: the sum of its squared activations
    double usual_power  # of all filters together


cdef inline int32_t outgoing(const Net* net, Py_ssize_t label, Py_ssize_t unit) noexcept nogil:
    if net.n_outputs == 1:
        return net.output[unit] * (2 * label - 1)
    return net.output[label * (net.n_units + net.has_bias) + unit]


cdef void add_to_class(
    const Net* net, Py_ssize_t label, Py_ssize_t unit, int32_t factor
) noexcept nogil:
    cdef int32_t* scores = net.scores + label * net.stride
    cdef const int32_t* sums = net.sums + unit * net.stride
    cdef Py_ssize_t at, k
    for k in range(net.n_vectors):
        at = k * LANES
        v_store(scores + at, v_add(
            v_load(scores + at), v_mul(v_max(v_load(sums + at), v_set(0)), v_set(factor))
        ))


cdef void add_unit(const Net* net, Py_ssize_t unit, int32_t factor) noexcept nogil:
    cdef Py_ssize_t label
    for label in range(net.n_classes):
        add_to_class(net, label, unit, factor * outgoing(net, label, unit))


cdef inline vmask is_label(vint labels, int32_t label) noexcept nogil:
    return v_less(v_xor(labels, v_set(label)), v_set(1))


cdef inline vint as_rival(const Net* net, vint score, vint labels, int32_t label) noexcept nogil:
    """Return what a row's own class must reach to beat this one."""
    cdef vint handicap = v_and(v_right(v_sub(v_set(label), labels), 31), v_set(net.handicap))
    return v_select(is_label(labels, label), v_set(-FAR), v_add(score, handicap))


cdef void find_margins(const Net* given) noexcept nogil:
    cdef Net net = given[0]  # a copy, because a vector store may change any memory
    cdef vint labels, own, best, score
    cdef Py_ssize_t at, k
    cdef int32_t label
    for k in range(net.n_vectors):
        at = k * LANES
        labels, own, best = v_load(net.labels + at), v_set(0), v_set(-FAR)
        for label in range(net.n_classes):
            score = v_load(net.scores + label * net.stride + at)
            own = v_select(is_label(labels, label), score, own)
            best = v_max(best, as_rival(&net, score, labels, label))
        v_store(net.margins + at, v_sub(own, best))


cdef void find_scores(const Net* net) noexcept nogil:
    cdef Py_ssize_t unit
    memset(net.scores, 0, net.n_classes * net.stride * sizeof(int32_t))
    for unit in range(net.n_units + net.has_bias):
        add_unit(net, unit, 1)
    find_margins(net)


cdef void add_inputs(
    const Net* net, const int32_t* planes, Py_ssize_t first, Py_ssize_t count
) noexcept nogil:
    """Add to every unit's sums half of these planes, times its weights from ``first`` on."""
    cdef Py_ssize_t block, unit, index, stride = net.stride
    cdef const int32_t* source
    cdef const int8_t* weights
    cdef int32_t* sums
    cdef vint a, b, c, d
    cdef vsign sign
    for block in range(stride // BLOCK):
        for unit in range(net.n_units):
            a = b = c = d = v_set(0)
            source, weights = planes + block * BLOCK, net.hidden + unit * net.fan_in + first
            for index in range(count):
                sign = v_sign(v_set(weights[index]))
                a = v_add_signed(a, v_load(source), sign)
                b = v_add_signed(b, v_load(source + LANES), sign)
                c = v_add_signed(c, v_load(source + 2 * LANES), sign)
                d = v_add_signed(d, v_load(source + 3 * LANES), sign)
                source += stride
            sums = net.sums + unit * stride + block * BLOCK
            v_store(sums, v_add(v_load(sums), v_right(a, 1)))
            v_store(sums + LANES, v_add(v_load(sums + LANES), v_right(b, 1)))
            v_store(sums + 2 * LANES, v_add(v_load(sums + 2 * LANES), v_right(c, 1)))
            v_store(sums + 3 * LANES, v_add(v_load(sums + 3 * LANES), v_right(d, 1)))


cdef void convolve(const Net* given, Py_ssize_t channel) noexcept nogil:
    """Write to ``changes`` what the channel's planes lack to be those of its present filter."""
    cdef Net net = given[0]
    cdef const int8_t* latent = net.filters + channel * net.conv.fan_in
    cdef const int32_t* old = net.inputs + channel * net.conv.n_positions * net.stride
    cdef Py_ssize_t position, corner, tap, at, k, n_taps = net.conv.fan_in - net.conv.has_bias
    cdef const float* patch
    cdef vfloat best, total, squares, bias = f_set(0)
    cdef vint value
    for tap in range(net.conv.fan_in):
        net.taps[tap] = (1 - net.softness) if latent[tap] > 0 else (net.softness - 1)
        net.taps[tap] += net.softness * latent[tap] / <float>LATENT
    net.powers[channel] = 0
    for position in range(net.conv.n_positions):
        squares = f_set(0)
        for k in range(net.n_vectors):
            at, best = k * LANES, f_set(0)
            if net.conv.has_bias:
                bias = f_mul(f_load(net.pixels + net.bias_pixel * net.stride + at),
                             f_set(net.taps[n_taps]))
            for corner in range(position * net.conv.n_pooled, (position + 1) * net.conv.n_pooled):
                patch, total = net.pixels + net.corners[corner] * net.stride + at, bias
                for tap in range(n_taps):
                    total = f_add(total, f_mul(f_load(patch + net.offsets[tap] * net.stride),
                                               f_set(net.taps[tap])))
                best = f_max(best, total)
            squares = f_add(squares, f_mul(best, best))
            at += position * net.stride
            value = v_left(v_from_float(f_add(best, f_set(0.5))), 1)
            v_store(net.changes + at, v_sub(value, v_load(old + at)))
        net.powers[channel] += f_sum(squares)


cdef void keep_changes(const Net* net, Py_ssize_t channel) noexcept nogil:
    cdef Py_ssize_t k, size = net.conv.n_positions * net.stride
    cdef int32_t* planes = net.inputs + channel * size
    cdef const int32_t* changes = net.changes
    for k in range(size // LANES):
        v_store(planes + k * LANES, v_add(v_load(planes + k * LANES), v_load(changes + k * LANES)))


cdef void forward(const Net* net) noexcept nogil:
    cdef Py_ssize_t channel, first = 0, count
    for channel in range(net.conv.n_filters):
        convolve(net, channel)
        keep_changes(net, channel)
    memset(net.sums, 0, net.n_units * net.stride * sizeof(int32_t))
    while first < net.fan_in:  # in pieces that stay in the cache
        count = min(net.fan_in - first, 96)
        add_inputs(net, net.inputs + first * net.stride, first, count)
        first += count
    find_scores(net)
