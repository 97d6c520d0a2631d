# Carrying a change of one unit's activations up to the outputs, a tile of rows at a time.

cdef struct Tile:
    vdouble a, b, c, d


cdef inline Tile tile_of(vdouble value) noexcept nogil:
    cdef Tile tile
    tile.a = tile.b = tile.c = tile.d = value
    return tile


cdef inline Tile load_tile(const double* at) noexcept nogil:
    cdef Tile tile
    tile.a, tile.b = d_load(at), d_load(at + HALF)
    tile.c, tile.d = d_load(at + 2 * HALF), d_load(at + 3 * HALF)
    return tile


cdef inline void store_tile(double* at, const Tile* tile) noexcept nogil:
    d_store(at, tile.a)
    d_store(at + HALF, tile.b)
    d_store(at + 2 * HALF, tile.c)
    d_store(at + 3 * HALF, tile.d)


cdef inline void store_activations(double* at, const Layer* layer, const Tile* sums) noexcept nogil:
    d_store(at, activate(layer, sums.a))
    d_store(at + HALF, activate(layer, sums.b))
    d_store(at + 2 * HALF, activate(layer, sums.c))
    d_store(at + 3 * HALF, activate(layer, sums.d))


cdef inline void add_term(
    Tile* sums, vdouble weight, const double* inputs, bint shared
) noexcept nogil:
    sums.a = d_fma(weight, input_at(inputs, 0, shared), sums.a)
    sums.b = d_fma(weight, input_at(inputs, 1, shared), sums.b)
    sums.c = d_fma(weight, input_at(inputs, 2, shared), sums.c)
    sums.d = d_fma(weight, input_at(inputs, 3, shared), sums.d)


cdef inline void add_terms(
    Tile* sums, const int32_t* weights, Source source, Py_ssize_t count, bint shared
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(count):
        add_term(sums, d_load_int(weights + k * LANES), source.start + k * source.step, shared)


cdef inline Tile bias_term(
    const Net* net, int index, Py_ssize_t unit, Py_ssize_t row
) noexcept nogil:
    cdef const Layer* layer = net.layers + index
    cdef Source stored = source_of(net, index, row)
    cdef Tile sums = tile_of(d_set(0))
    if layer.has_bias:
        add_term(&sums, d_load_int(weights_of(net, index, unit) + (layer.fan_in - 1) * LANES),
                 stored.start + layer.n_inputs * stored.step, index == 0)
    return sums


cdef inline void add_window(
    Tile* sums, const Layer* layer, const int32_t* weights, Source source, int top, int left,
    bint shared,
) noexcept nogil:
    """Add the kernel's terms, with its corner on a pixel that may lie in the padding."""
    cdef int first = max(-left, 0), count = min(layer.kernel_width, layer.width - left) - first
    cdef Py_ssize_t channel, y, tap
    cdef Source line = source
    for channel in range(layer.channels):
        for y in range(max(-top, 0), min(layer.kernel_height, layer.height - top)):
            line.start = source.start + source.step * (
                (channel * layer.height + top + y) * layer.width + left + first
            )
            tap = (channel * layer.kernel_height + y) * layer.kernel_width + first
            add_terms(sums, weights + tap * LANES, line, count, shared)


cdef inline void convolve_from(
    const Net* net, int index, Py_ssize_t unit, Py_ssize_t row, Source source, double* out,
    bint shared,
) noexcept nogil:
    cdef Layer layer = net.layers[index]
    cdef const int32_t* weights = weights_of(net, index, unit)
    cdef Tile bias = bias_term(net, index, unit, row), sums, best
    cdef int y, x, down, across
    for y in range(layer.out_height):
        for x in range(layer.out_width):
            best = tile_of(d_set(-FAR))
            for down in range(y * layer.pool_height, (y + 1) * layer.pool_height):
                for across in range(x * layer.pool_width, (x + 1) * layer.pool_width):
                    sums = bias
                    add_window(&sums, &layer, weights, source, down - layer.pad_height,
                               across - layer.pad_width, shared)
                    best.a, best.b = d_max(best.a, sums.a), d_max(best.b, sums.b)
                    best.c, best.d = d_max(best.c, sums.c), d_max(best.d, sums.d)
            store_activations(out, &layer, &best)  # activations rise, so they commute with max
            out += TILE_SIZE


cdef void convolve(
    const Net* net, int index, Py_ssize_t unit, Py_ssize_t row, Source source, double* out
) noexcept nogil:
    """Write one channel's pooled activations."""
    if index == 0:
        convolve_from(net, index, unit, row, source, out, True)
    else:
        convolve_from(net, index, unit, row, source, out, False)


cdef const double* push(
    const Net* net, int index, Py_ssize_t first, Py_ssize_t count, Py_ssize_t row, bint keep
) noexcept nogil:
    """Return the outputs' tiles if some inputs of a layer took the values in ``net.tiles``.

    With ``keep``, they do take them. Dense layers add only the changes.
    """
    cdef double* fresh = net.tiles
    cdef double* other = net.tiles + net.widest * TILE_SIZE
    cdef double* stored
    cdef const Layer* layer
    cdef Py_ssize_t step = net.stride * HALF, k, unit
    cdef Tile now, before
    while index < net.n_layers:
        layer = net.layers + index
        stored = plane(net, layer.inputs) + row * HALF
        if layer.is_conv:
            for k in range(layer.n_inputs):
                if first <= k < first + count:
                    now = load_tile(fresh + (k - first) * TILE_SIZE)
                    if keep:
                        store_tile(stored + k * step, &now)
                else:
                    now = load_tile(stored + k * step)
                store_tile(other + k * TILE_SIZE, &now)
            for unit in range(layer.n_units):
                convolve(net, index, unit, row, source_in(other),
                         fresh + unit * layer.n_positions * TILE_SIZE)
        else:
            for k in range(count):
                now = load_tile(fresh + k * TILE_SIZE)
                before = load_tile(stored + (first + k) * step)
                if keep:
                    store_tile(stored + (first + k) * step, &now)
                now.a, now.b = d_sub(now.a, before.a), d_sub(now.b, before.b)
                now.c, now.d = d_sub(now.c, before.c), d_sub(now.d, before.d)
                store_tile(other + k * TILE_SIZE, &now)
            stored = plane(net, layer.sums) + row * HALF
            for unit in range(layer.n_units):
                now = load_tile(stored + unit * step)
                add_terms(&now, weights_of(net, index, unit) + first * LANES, source_in(other),
                          count, False)
                if keep:
                    store_tile(stored + unit * step, &now)
                store_activations(fresh + unit * TILE_SIZE, layer, &now)
        first, count, index = 0, layer.n_units * layer.n_positions, index + 1
    return fresh


cdef inline void judge_tile(
    const Net* net, const double* outputs, Py_ssize_t row, double* margins
) noexcept nogil:
    cdef Py_ssize_t k
    for k in range(TILE):
        judge_row(net, outputs + k * HALF, TILE_SIZE, row + k, margins)


cdef void push_unit(
    const Net* net, int index, Py_ssize_t unit, Py_ssize_t source, const int32_t* change, bint keep
) noexcept nogil:
    """Work out the margins after one weight changes: ``net.margins`` with ``keep``, else a trial's.

    A convolution's weight must already have its new value.
    """
    cdef const Layer* layer = net.layers + index
    cdef Py_ssize_t row = 0, count = layer.n_positions
    cdef Source inputs
    cdef Tile sums
    cdef double* stored
    while row < net.n_rows:
        inputs = source_of(net, index, row)
        if layer.is_conv:
            convolve(net, index, unit, row, inputs, net.tiles)
        else:
            stored = plane(net, layer.sums + unit) + row * HALF
            sums = load_tile(stored)
            if change != NULL:
                add_term(&sums, d_load_int(change), inputs.start + source * inputs.step, index == 0)
            if keep:
                store_tile(stored, &sums)
            store_activations(net.tiles, layer, &sums)
        judge_tile(net, push(net, index + 1, unit * count, count, row, keep), row,
                   net.margins if keep else net.trial_margins)
        row += TILE


cdef void forward(Net* net) noexcept nogil:
    """Compute everything from the weights and the biases' inputs."""
    cdef const Layer* bottom = net.layers
    cdef Py_ssize_t row = 0, unit
    cdef int index
    cdef Tile sums
    net.layer = -1
    for index in range(1, net.n_layers):
        memset(plane(net, net.layers[index].inputs), 0,
               net.layers[index].n_inputs * net.stride * HALF * sizeof(double))
    while row < net.n_rows:
        for index in range(1, net.n_layers):
            for unit in range(0 if net.layers[index].is_conv else net.layers[index].n_units):
                sums = bias_term(net, index, unit, row)
                store_tile(plane(net, net.layers[index].sums + unit) + row * HALF, &sums)
        for unit in range(bottom.n_units):
            if bottom.is_conv:
                convolve(net, 0, unit, row, source_of(net, 0, row),
                         net.tiles + unit * bottom.n_positions * TILE_SIZE)
            else:
                sums = tile_of(d_set(0))
                add_terms(&sums, weights_of(net, 0, unit), source_of(net, 0, row), bottom.fan_in,
                          True)
                store_tile(plane(net, bottom.sums + unit) + row * HALF, &sums)
                store_activations(net.tiles + unit * TILE_SIZE, bottom, &sums)
        judge_tile(net, push(net, 1, 0, bottom.n_units * bottom.n_positions, row, True), row,
                   net.margins)
        row += TILE
