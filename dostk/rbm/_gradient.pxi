# One update of the centred gradient (Melchior, Fischer and Wiskott).
#
# With centres m and l, a row with visible states v and hidden probabilities p has the term
# g = r (p - l), where r is the rate over the number of rows, negative for chains. With d = sum g:
#
#   dW = sum v g' - m d'
#   dc = sum r p - dW' m = d - sum (v . m) g + (m . m) d
#   db = sum r v - dW l  = sum (r - g . l) v + (d . l) m
#
# Centres of zero give the plain gradient.

cdef struct Update:
    const uint8_t* data  # (samples, width)
    Py_ssize_t width
    const int64_t* batch
    Py_ssize_t n_rows, n_chains
    float rate, sliding
    int n_gibbs_steps
    bint persistent


cdef void load_batch(const Rbm* rbm, const Worker* worker, const Update* update) noexcept nogil:
    cdef const Side* side = &rbm.visible
    cdef vfloat scale = f_set(<float>(1.0 / 255) if rbm.grey else 1)
    cdef Py_ssize_t tile, row, first = first_tile(side, worker.number, worker.count)
    cdef Py_ssize_t stop = first_tile(side, worker.number + 1, worker.count)
    cdef const int8_t* source
    cdef const uint8_t* coming
    cdef uint64_t word
    cdef vint value
    cdef int k
    for row in range(update.n_rows):
        source = <const int8_t*>update.data + update.batch[row] * update.width
        coming = update.data + update.batch[min(row + 4, update.n_rows - 1)] * update.width
        for tile in range(first, stop):
            prefetch(coming + tile * TILE, 0, 2)
            word = 0
            for k in range(vectors_in(side, tile)):
                value = v_and(v_load8(source + tile * TILE + k * LANES), v_set(255))
                word |= <uint64_t>m_bits(v_less(v_set(0), value)) << (k * LANES)
                f_store(values_at(rbm, side, tile, row) + k * LANES,
                        f_mul(f_from_int(value), scale))
            side.bits[tile * 2 * rbm.half + row] = word


cdef inline float rate_of(const Rbm* rbm, const Update* update, Py_ssize_t row) noexcept nogil:
    if row < rbm.half:
        return update.rate / update.n_rows if row < update.n_rows else 0
    return -update.rate / update.n_chains if row - rbm.half < update.n_chains else 0


cdef inline float sum_of_dots(const Rbm* rbm, const Side* side, Py_ssize_t row) noexcept nogil:
    cdef float total = 0
    cdef Py_ssize_t tile
    for tile in range(side.n_tiles):
        total += side.dots[tile * 2 * rbm.half + row]
    return total


cdef void finish_visible(const Rbm* rbm, const Worker* worker, const Update* update) noexcept nogil:
    """Take each row's product with the centres, and clear the rows that are not in use."""
    cdef const Side* side = &rbm.visible
    cdef Py_ssize_t tile, row, at
    for tile in range(first_tile(side, worker.number, worker.count),
                      first_tile(side, worker.number + 1, worker.count)):
        for row in range(2 * rbm.half):
            at = tile * 2 * rbm.half + row
            if rate_of(rbm, update, row) == 0:
                side.bits[at] = 0
            else:
                side.dots[at] = tile_dot(side.values + at * TILE, side.centres + tile * TILE)


cdef void round_block(const Rbm* rbm, Py_ssize_t tile, Py_ssize_t block) noexcept nogil:
    """Round the weights between a hidden tile and a visible one, for both sides."""
    cdef Py_ssize_t place = (tile * rbm.visible.n_tiles + block) * TILE
    round_weights(rbm.hidden.rounded + place * WORDS,
                  rbm.visible.rounded + (block * rbm.hidden.n_tiles + tile) * TILE * WORDS,
                  rbm.hidden.incoming + place * TILE)


cdef void update_hidden_tile(
    const Rbm* rbm, const Worker* worker, const Update* update, Py_ssize_t tile
) noexcept nogil:
    """Update the weights into one tile of hidden units, their transpose, and its biases."""
    cdef const Side* visible = &rbm.visible
    cdef const Side* hidden = &rbm.hidden
    cdef float* centres = hidden.centres + tile * TILE
    cdef float* biases = hidden.biases + tile * TILE
    cdef float* terms = values_at(rbm, hidden, tile, 0)
    cdef float[TILE] total, mean
    cdef float rate, square = 0
    cdef Py_ssize_t row, block, unit, k, n_rows = 2 * rbm.half
    cdef int n_vectors = vectors_in(hidden, tile)
    cdef float step = update.rate / update.n_rows / <int>STEPS_PER_TERM
    # With fewer rows than chains, the chains' terms would be too small for the rows' step.
    cdef bint rounding = hidden.rounded != NULL and not rbm.grey and step > 1e-30
    rounding &= update.n_rows == update.n_chains
    memset(total, 0, sizeof(total))
    memset(mean, 0, sizeof(mean))
    for row in range(update.n_rows):
        tile_add(mean, <float>1 / update.n_rows, terms + row * TILE)
    for k in range(min(TILE, hidden.n_units - tile * TILE)):
        centres[k] += update.sliding * (mean[k] - centres[k])
    for row in range(n_rows):
        rate = rate_of(rbm, update, row)
        if rate == 0:
            continue
        for k in range(TILE):
            terms[row * TILE + k] = rate * (terms[row * TILE + k] - centres[k])
        for k in range(hidden.n_units - tile * TILE, TILE):
            terms[row * TILE + k] = 0
        if rounding:
            round_row(worker.terms + row * WORDS, terms + row * TILE, 1 / step)
        hidden.dots[tile * n_rows + row] = tile_dot(terms + row * TILE, centres)
        tile_add(total, 1, terms + row * TILE)
        tile_add(biases, -sum_of_dots(rbm, visible, row), terms + row * TILE)
    for block in range(visible.n_tiles):
        square += tile_dot(visible.centres + block * TILE, visible.centres + block * TILE)
    tile_add(biases, 1 + square, total)

    cdef Factors factors = Factors(NULL, 1, TILE * TILE, TILE)
    cdef Py_ssize_t n_units, at
    cdef vfloat centre, change
    cdef float* weights
    cdef float* sums = worker.sums
    for block in range(visible.n_tiles):
        n_units = min(TILE, visible.n_units - block * TILE)
        weights = hidden.incoming + (tile * visible.n_tiles + block) * TILE * TILE
        if rbm.grey:
            factors.values = values_at(rbm, visible, block, 0)
        memset(sums, 0, TILE * TILE * sizeof(float))
        if rounding:
            add_rounded_product(sums, worker.terms, worker.lists + block * TILE, n_rows // CHUNK,
                                visible.n_tiles * TILE, n_units, step, weights)
        else:
            add_product(sums, terms, worker.lists + block * TILE, n_rows // CHUNK,
                        visible.n_tiles * TILE, n_units, factors, n_vectors, weights)
        for unit in range(n_units):
            add_base(sums + unit * TILE, worker.lists[block * TILE + unit].back)
            centre = f_set(visible.centres[block * TILE + unit])
            for k in range(VECTORS):
                at = unit * TILE + k * LANES
                change = f_sub(f_load(sums + at), f_mul(centre, f_load(total + k * LANES)))
                f_store(weights + at, f_add(f_load(weights + at), change))
        if hidden.rounded != NULL:
            round_block(rbm, tile, block)
            continue
        for unit in range(vectors_in(visible, block)):
            for k in range(n_vectors):
                transpose_square(
                    visible.incoming + ((block * hidden.n_tiles + tile) * TILE + k * LANES) * TILE
                    + unit * LANES,
                    TILE,
                    weights + unit * LANES * TILE + k * LANES,
                    TILE,
                )


cdef void update_visible_biases(
    const Rbm* rbm, const Worker* worker, const Update* update
) noexcept nogil:
    cdef const Side* side = &rbm.visible
    cdef Py_ssize_t tile, row, first = first_tile(side, worker.number, worker.count)
    cdef Py_ssize_t stop = first_tile(side, worker.number + 1, worker.count)
    cdef float rate, dot, total = 0
    for row in range(2 * rbm.half):
        rate = rate_of(rbm, update, row)
        if rate != 0:
            dot = sum_of_dots(rbm, &rbm.hidden, row)
            total += dot
            for tile in range(first, stop):
                tile_add(side.biases + tile * TILE, rate - dot, values_at(rbm, side, tile, row))
    for tile in range(first, stop):
        tile_add(side.biases + tile * TILE, total, side.centres + tile * TILE)
    if stop == side.n_tiles and first < stop:
        for row in range(side.n_units, stop * TILE):
            side.biases[row] = 0


cdef bint learn(const Rbm* rbm, const Worker* worker, const Update* update) noexcept nogil:
    """Make one update together with the other workers. Return False if they have given up."""
    cdef const Side* visible = &rbm.visible
    cdef const Side* hidden = &rbm.hidden
    cdef Py_ssize_t tile, word, half = rbm.half, n_units = visible.n_tiles * TILE
    cdef Py_ssize_t first = first_tile(hidden, worker.number, worker.count)
    cdef Py_ssize_t stop = first_tile(hidden, worker.number + 1, worker.count)
    cdef int step, last = update.n_gibbs_steps - 1

    load_batch(rbm, worker, update)
    if not half_step(rbm, hidden, visible, worker, 0, update.n_rows, KEEP_PROBABILITIES):
        return False
    if not update.persistent:
        for tile in range(first, stop):
            memcpy(hidden.bits + (2 * tile + 1) * half, hidden.bits + 2 * tile * half, 8 * half)
    for step in range(last + 1):
        if not half_step(rbm, visible, hidden, worker, half, update.n_chains,
                         KEEP_STATES if step == last else KEEP_NOTHING):
            return False
        if step == last:
            finish_visible(rbm, worker, update)
        if not half_step(rbm, hidden, visible, worker, half, update.n_chains,
                         KEEP_PROBABILITIES if step == last else KEEP_NOTHING):
            return False

    # For the gradient, visible units take the place of samples, and rows that of inputs.
    for tile in range(visible.n_tiles):
        for word in range(2 * half // TILE):
            transpose_bits(worker.transposed + word * n_units + tile * TILE,
                           visible.bits + tile * 2 * half + word * TILE)
    if not list_together(worker, worker.transposed, 2 * half // TILE, n_units, n_units,
                         hidden.n_units >= OUTPUTS_FOR_BASES and not rbm.grey):
        return False
    for tile in range(first, stop):
        update_hidden_tile(rbm, worker, update, tile)
    if not wait_for_all(worker.barrier, worker.count):
        return False
    update_visible_biases(rbm, worker, update)
    return True
