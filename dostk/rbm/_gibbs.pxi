# Half steps of Gibbs sampling. Threads share out the tiles of the side that is drawn, and each
# tile has its own random stream, so the result does not depend on their number.

cdef extern from "barrier.h" nogil:
    ctypedef struct Barrier:
        int aborted
    bint wait_for_all(Barrier*, int n_threads)
    void abort_barrier(Barrier*)


cdef struct Side:
    Py_ssize_t n_units, n_tiles
    float* incoming  # the weights, as (tile, unit of the other side, 64)
    int32_t* rounded  # or NULL. If given, only the hidden side's floats are kept up to date
    float* biases
    float* centres  # the offsets of the centred gradient
    float* values  # (tile, row, 64): inputs, and then probabilities or states
    float* dots  # (tile, row): partial products with the centres
    uint64_t* bits  # (tile, row)
    uint32_t* streams


cdef struct Rbm:
    Side visible, hidden
    Py_ssize_t n_chains
    Py_ssize_t half  # rows below this hold data, and as many again hold chains
    bint grey


cdef struct Worker:
    int number, count
    Barrier* barrier
    List* lists  # shared by all workers
    uint64_t* transposed
    float* sums  # (64, 64): one block of the gradient
    int32_t* terms  # (rows, 32): the rounded terms of one tile
    float* mixture  # (hidden unit, 64): the components from which jumps are proposed


cdef enum Keep:
    KEEP_NOTHING
    KEEP_STATES
    KEEP_PROBABILITIES


cdef inline Py_ssize_t first_tile(const Side* side, int number, int count) noexcept nogil:
    return (2 * side.n_tiles * number + count - 1) // (2 * count)


cdef inline int vectors_in(const Side* side, Py_ssize_t tile) noexcept nogil:
    return min(side.n_units - tile * TILE + LANES - 1, TILE) // LANES


cdef inline float* values_at(
    const Rbm* rbm, const Side* side, Py_ssize_t tile, Py_ssize_t row
) noexcept nogil:
    return side.values + (tile * 2 * rbm.half + row) * TILE


cdef inline bint is_grey(const Rbm* rbm, const Side* side, Py_ssize_t start) noexcept nogil:
    return rbm.grey and start < rbm.half and side == &rbm.visible


cdef bint list_together(
    const Worker* worker, const uint64_t* words, Py_ssize_t n_tiles, Py_ssize_t stride,
    Py_ssize_t n_samples, bint with_bases,
) noexcept nogil:
    """Wait for the other workers and share out the listing. Return False if they have given up."""
    cdef Py_ssize_t sample = worker.number
    if not wait_for_all(worker.barrier, worker.count):
        return False
    while sample < n_samples:
        list_sample(worker.lists, words, n_tiles, stride, n_samples, sample, with_bases)
        sample += worker.count
    return wait_for_all(worker.barrier, worker.count)


cdef bint list_inputs(
    const Rbm* rbm, const Side* side, const Side* other, const Worker* worker, Py_ssize_t start,
    Py_ssize_t n_rows,
) noexcept nogil:
    return list_together(worker, other.bits + start, other.n_tiles, 2 * rbm.half, n_rows,
                         side.n_units >= OUTPUTS_FOR_BASES and not is_grey(rbm, other, start))


cdef void sum_inputs(
    const Rbm* rbm, const Side* side, const Side* other, const Worker* worker, Py_ssize_t tile,
    Py_ssize_t start, Py_ssize_t n_rows,
) noexcept nogil:
    """Fill one tile with biases plus weighted inputs. The other side has been listed."""
    cdef float* out = values_at(rbm, side, tile, start)
    cdef float* biases = side.biases + tile * TILE
    cdef Factors factors = Factors(NULL, TILE, 2 * rbm.half * TILE, 1)
    cdef Py_ssize_t row
    if is_grey(rbm, other, start):
        factors.values = values_at(rbm, other, 0, start)
    for row in range(n_rows):
        memcpy(out + row * TILE, &NO_ROW[0] if worker.lists[row].back else biases,
               TILE * sizeof(float))
    if side.rounded != NULL and factors.values == NULL:
        add_rounded_product(out, side.rounded + tile * other.n_tiles * TILE * WORDS, worker.lists,
                            chunks_in(other.n_tiles), n_rows, n_rows, 1.0 / STEPS_PER_WEIGHT, NULL)
    else:
        add_product(out, side.incoming + tile * other.n_tiles * TILE * TILE, worker.lists,
                    chunks_in(other.n_tiles), n_rows, n_rows, factors, vectors_in(side, tile), NULL)
    for row in range(n_rows):
        add_base(out + row * TILE, worker.lists[row].back)


cdef inline void draw_tile(
    const Rbm* rbm, const Side* side, Py_ssize_t tile, Py_ssize_t start, Py_ssize_t n_rows,
    Keep keep,
) noexcept nogil:
    """Draw the bits of one tile from the sigmoid of its inputs."""
    cdef Stream stream = load_stream(side.streams + tile * 4 * LANES)
    cdef float* values = values_at(rbm, side, tile, start)
    cdef uint64_t* bits = side.bits + tile * 2 * rbm.half + start
    cdef uint64_t word, valid = ~0ULL >> max((tile + 1) * TILE - side.n_units, 0)
    cdef int k, n_vectors = vectors_in(side, tile)
    cdef Py_ssize_t row
    cdef vfloat odds_against, one = f_set(1)
    cdef vmask on
    for row in range(n_rows):
        word = 0
        for k in range(n_vectors):
            # The bound keeps products of small probabilities from turning subnormal and slow.
            odds_against = f_exp(f_min(f_sub(f_set(0), f_load(values + k * LANES)), f_set(30)))
            on = f_less(f_mul(random_uniform(&stream), f_add(one, odds_against)), one)
            word |= <uint64_t>m_bits(on) << (k * LANES)
            if keep == KEEP_STATES:
                f_store(values + k * LANES, f_select(on, one, f_set(0)))
            elif keep == KEEP_PROBABILITIES:
                f_store(values + k * LANES, f_div(one, f_add(one, odds_against)))
        bits[row] = word & valid
        values += TILE
    store_stream(side.streams + tile * 4 * LANES, &stream)


cdef bint half_step(
    const Rbm* rbm, const Side* side, const Side* other, const Worker* worker, Py_ssize_t start,
    Py_ssize_t n_rows, Keep keep,
) noexcept nogil:
    """Draw this worker's tiles of one side, given the other. False means giving up."""
    cdef Py_ssize_t tile
    if not list_inputs(rbm, side, other, worker, start, n_rows):
        return False
    for tile in range(first_tile(side, worker.number, worker.count),
                      first_tile(side, worker.number + 1, worker.count)):
        sum_inputs(rbm, side, other, worker, tile, start, n_rows)
        draw_tile(rbm, side, tile, start, n_rows, keep)
    return True


cdef inline vfloat f_softplus(vfloat x) noexcept nogil:
    return f_add(f_max(x, f_set(0)), f_log(f_add(f_set(1), f_exp(f_sub(f_set(0), f_abs(x))))))


cdef void annealing_step(
    const Rbm* rbm, const Worker* worker, const float* base, float before, float beta,
    double* log_weights,
) noexcept nogil:
    """Reweight the chains' visible states from ``before`` to ``beta``, and make a Gibbs step there.

    At beta = 0 the visible units are independent with biases ``base``, and the hidden ones free.
    """
    cdef const Side* visible = &rbm.visible
    cdef const Side* hidden = &rbm.hidden
    cdef Py_ssize_t tile, row, n = rbm.n_chains, start = rbm.half
    cdef float* values
    cdef const float* origin
    cdef float[TILE] tilt
    cdef vfloat change, x
    cdef int k
    for tile in range(visible.n_tiles):
        for k in range(TILE):
            tilt[k] = (beta - before) * (visible.biases[tile * TILE + k] - base[tile * TILE + k])
        for row in range(n):
            log_weights[row] += tile_dot(values_at(rbm, visible, tile, start + row), tilt)
    list_inputs(rbm, hidden, visible, worker, start, n)
    for tile in range(hidden.n_tiles):
        sum_inputs(rbm, hidden, visible, worker, tile, start, n)
        for row in range(n):
            values, change = values_at(rbm, hidden, tile, start + row), f_set(0)
            for k in range(vectors_in(hidden, tile)):
                x = f_load(values + k * LANES)
                f_store(values + k * LANES, f_mul(x, f_set(beta)))
                change = f_add(change, f_sub(f_softplus(f_mul(x, f_set(beta))),
                                             f_softplus(f_mul(x, f_set(before)))))
            log_weights[row] += f_sum(change)
        draw_tile(rbm, hidden, tile, start, n, KEEP_NOTHING)
    list_inputs(rbm, visible, hidden, worker, start, n)
    for tile in range(visible.n_tiles):
        sum_inputs(rbm, visible, hidden, worker, tile, start, n)
        origin = base + tile * TILE
        for row in range(n):
            values = values_at(rbm, visible, tile, start + row)
            for k in range(TILE):
                values[k] = origin[k] + beta * (values[k] - origin[k])
        draw_tile(rbm, visible, tile, start, n, KEEP_STATES)
