# Jumps of the persistent chains between clusters, which Gibbs steps would never make.
#
# A chain proposes the hidden state of a row of the batch. The batch is shuffled, so the proposal's
# density is the mixture q(h) of p(h | v) over its rows, and the Metropolis rule compares
# p(h) / q(h) of the old state and the new. Chains and rows are paired 64 at a time.

cdef enum:
    # The proposal's logits are clipped here, so that q(h) is not tiny a few flips from a row.
    LARGEST_LOGIT = 5


cdef void tabulate_mixture(
    const Rbm* rbm, float* table, float* offsets, Py_ssize_t first, Py_ssize_t n_rows
) noexcept nogil:
    """Clip the rows' inputs, and fill in ln p(h | row) - c . h = h . table + offsets, by row."""
    cdef const Side* hidden = &rbm.hidden
    cdef Py_ssize_t tile, row, k
    cdef float* logits
    cdef vfloat x, total
    for row in range(TILE):
        offsets[row] = 0 if row < n_rows else -1e30
    for tile in range(hidden.n_tiles):
        for row in range(n_rows):
            logits, total = values_at(rbm, hidden, tile, first + row), f_set(0)
            for k in range(vectors_in(hidden, tile)):
                x = f_min(f_max(f_load(logits + k * LANES), f_set(-<int>LARGEST_LOGIT)),
                          f_set(LARGEST_LOGIT))
                f_store(logits + k * LANES, x)
                total = f_add(total, f_softplus(x))
            offsets[row] -= f_sum(total)
            for k in range(min(TILE, hidden.n_units - tile * TILE)):
                table[(tile * TILE + k) * TILE + row] = logits[k] - hidden.biases[tile * TILE + k]


cdef inline double log_sum_exp(const float* terms) noexcept nogil:
    cdef float top = terms[0]
    cdef vfloat total = f_set(0)
    cdef int k
    for k in range(TILE):
        top = max(top, terms[k])
    for k in range(VECTORS):
        total = f_add(total, f_exp(f_sub(f_load(terms + k * LANES), f_set(top))))
    return top + log(f_sum(total))


cdef void weigh_states(
    const Rbm* rbm, const Worker* worker, const float* offsets, Py_ssize_t start,
    Py_ssize_t n_rows, double* log_weights,
) noexcept nogil:
    """Give ln p(h) - ln q(h), up to a constant, for the hidden states from ``start`` on."""
    cdef const Side* visible = &rbm.visible
    cdef Py_ssize_t tile, row, k
    cdef float* inputs
    cdef vfloat total
    list_inputs(rbm, visible, &rbm.hidden, worker, start, n_rows)
    for row in range(n_rows):
        memcpy(worker.sums + row * TILE, &NO_ROW[0] if worker.lists[row].back else offsets,
               TILE * sizeof(float))
    add_product(worker.sums, worker.mixture, worker.lists, chunks_in(rbm.hidden.n_tiles), n_rows,
                n_rows, Factors(NULL, 0, 0, 0), VECTORS, NULL)
    for row in range(n_rows):
        add_base(worker.sums + row * TILE, worker.lists[row].back)
        log_weights[row] = -log_sum_exp(worker.sums + row * TILE)
    for tile in range(visible.n_tiles):
        sum_inputs(rbm, visible, &rbm.hidden, worker, tile, start, n_rows)
        for row in range(n_rows):
            inputs, total = values_at(rbm, visible, tile, start + row), f_set(0)
            for k in range(vectors_in(visible, tile)):
                total = f_add(total, f_softplus(f_load(inputs + k * LANES)))
            log_weights[row] += f_sum(total)


cdef void jump(const Rbm* rbm, const Worker* worker, const Update* update) noexcept nogil:
    """Offer a jump to as many chains as the batch has rows. One worker does it alone."""
    cdef const Side* hidden = &rbm.hidden
    cdef Py_ssize_t group, first, n_rows, tile, row
    cdef float[TILE] offsets, log_uniforms
    cdef double[TILE] before, after
    cdef uint64_t* bits
    cdef Stream stream
    load_batch(rbm, worker, update)
    list_inputs(rbm, hidden, &rbm.visible, worker, 0, update.n_rows)
    for tile in range(hidden.n_tiles):
        sum_inputs(rbm, hidden, &rbm.visible, worker, tile, 0, update.n_rows)
    for group in range((update.n_rows + TILE - 1) // TILE):
        first, n_rows = group * TILE, min(update.n_rows - group * TILE, TILE)
        tabulate_mixture(rbm, worker.mixture, offsets, first, n_rows)
        for tile in range(hidden.n_tiles):
            draw_tile(rbm, hidden, tile, first, n_rows, KEEP_NOTHING)
        weigh_states(rbm, worker, offsets, first, n_rows, after)
        weigh_states(rbm, worker, offsets, rbm.half + first, n_rows, before)
        stream = load_stream(hidden.streams)
        for row in range(VECTORS):
            f_store(log_uniforms + row * LANES, f_log(random_uniform(&stream)))
        store_stream(hidden.streams, &stream)
        for tile in range(hidden.n_tiles):
            bits = hidden.bits + tile * 2 * rbm.half + first
            for row in range(n_rows):
                if log_uniforms[row] < after[row] - before[row]:
                    bits[rbm.half + row] = bits[row]


cdef bint jump_together(const Rbm* rbm, const Worker* worker, const Update* update) noexcept nogil:
    """Let the first worker jump while the others wait. Return False if they have given up."""
    cdef Worker alone = worker[0]
    alone.count = 1
    if not wait_for_all(worker.barrier, worker.count):
        return False
    if worker.number == 0:
        jump(rbm, &alone, update)
    return wait_for_all(worker.barrier, worker.count)
